"""A solve stays adaptive in a graph and under vmap: each test runs inputs harder than those traced."""

import copy
import io

import pytest
import torch
from torch import func, nn

from implicitmotion import ImplicitLayer, fixed_point
from implicitmotion.backward import IFT, Neumann, Reversible, Unrolled
from implicitmotion.layers import Dropout, spectral_norm, weight_norm
from implicitmotion.solvers import GMRES, Anderson, Broyden, ConvergenceError, FixedPoint, Run, Solver, Stop
from tests.solvers.problems import Cell, HeavyBall, assert_near, problem, unroll


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


class Model(nn.Module):
    def __init__(self, cell=None, record=(), **options):
        super().__init__()
        self.layer, self.record = ImplicitLayer(cell or Cell(8, 0.95, torch.float32), **options), record

    def forward(self, x):
        return self.layer(torch.zeros_like(x), x, record=self.record)


def easy_and_hard(batch=3):
    return 9 + torch.rand(3, 8), torch.randn(batch, 8) * torch.logspace(-2, 1, batch)[:, None]


def assert_same_solve(found, expected):
    assert torch.equal(found.status, expected.status)
    assert torch.equal(found.steps, expected.steps)
    assert found.steps.max() > 5
    assert_near(found.value, expected.value, 1e-5)


def whole(model, backend="aot_eager"):
    return torch.compile(model, fullgraph=True, backend=backend)


@torch.no_grad()
def test_export_with_default_settings_and_a_dynamic_batch():
    model, (easy, hard) = Model(weight_norm(Cell(8, 0.95, torch.float32))), easy_and_hard(batch=7)
    program = torch.export.export(model, (easy,), dynamic_shapes=({0: torch.export.Dim("batch")},))
    saved = io.BytesIO()
    torch.export.save(program, saved)
    exported = torch.export.load(saved).module()
    assert_same_solve(exported(hard), model(hard))
    with pytest.raises(RuntimeError, match="found no fixed point"):
        exported(hard * torch.nan)


@torch.no_grad()
def test_onnx_stays_adaptive_and_marks_a_strict_failure():
    onnxruntime = pytest.importorskip(
        "onnxruntime", reason="the onnx extra has no onnxruntime for this Python"
    )
    model, (easy, hard) = Model().eval(), easy_and_hard(batch=5)
    program = torch.onnx.export(model, (easy,), dynamic_shapes=({0: "batch"},), verbose=False, optimize=False)
    session = onnxruntime.InferenceSession(program.model_proto.SerializeToString())
    expected = model(hard)
    value, status, steps, _ = session.run(None, {"x": torch.cat([hard, hard[:1] * torch.nan]).numpy()})
    assert_near(torch.tensor(value[:5]), expected.value, 1e-5)
    assert (status.tolist(), steps[:5].tolist()) == ([0, 0, 0, 0, 0, 2], expected.steps.tolist())


@pytest.mark.parametrize(
    "solver", [Broyden(3), GMRES(4), HeavyBall(), Anderson(2, delay=3, period=1)], ids=repr
)
@torch.no_grad()
def test_other_solvers_compile_whole_with_records_and_compaction(solver):
    model = Model(solver=solver, record=[4], compact=True, stop=Stop(1e-4, max_steps=12, strict=False))
    compiled, (easy, hard) = whole(model, "eager"), easy_and_hard()
    compiled(easy)
    expected = model(hard)
    with torch.compiler.set_stance("fail_on_recompile"):
        found = compiled(hard)
    assert_same_solve(found, expected)
    assert_near(found.iterates[0], expected.iterates[0], 1e-5)


class Graphs(nn.Module):
    """Segments, a keyword, an auxiliary output and a complex state, all at once."""

    def __init__(self, **options):
        super().__init__()
        self.gain, self.options = nn.Parameter(torch.tensor(0.6)), options

    def cell(self, z, x, *, phase):
        return self.gain * phase * z.conj() / (1 + x.abs()) + x, z.abs()

    def forward(self, x, ids):
        start, kwargs = torch.complex(0 * x, 0 * x), {"phase": torch.complex(x.cos(), x.sin())}
        return fixed_point(self.cell, start, x, segments=ids, kwargs=kwargs, has_aux=True, **self.options)


@pytest.mark.parametrize("backward", [IFT(FixedPoint()), Unrolled()], ids=["ift", "unrolled"])
def test_real_cells_on_graphs_compile_whole_for_training(backward):
    model = Graphs(solver=FixedPoint(), backward=backward, stop=Stop(1e-2, max_steps=8, strict=False))
    (_, x), ids, results = easy_and_hard(batch=5), torch.tensor([0, 0, 2, 2, 3]), []
    for run in (model, whole(model, "eager")):
        solution = run(x, ids)
        results.append((solution.steps, solution.aux, *torch.autograd.grad(solution.aux.sum(), model.gain)))
    torch.testing.assert_close(*results)


@torch.no_grad()
def test_the_reversible_iteration_exports_with_segments():
    class Inference(Model):
        def forward(self, x, ids):
            return self.layer(torch.zeros_like(x), x, segments=ids)

    model, (easy, hard) = Inference(backward=Reversible(), stop=Stop(1e-2)), easy_and_hard()
    exported, ids = (
        torch.export.export(model, (easy, torch.tensor([0, 1, 2]))).module(),
        torch.tensor([1, 0, 1]),
    )
    assert_same_solve(exported(hard, ids), model(hard, ids))


def test_a_run_that_counts_in_python_is_refused():
    class Counting(Run, Solver):
        count = 0

        def start(self, first):
            return Counting()

        def propose(self, evaluation):
            self.count += 1
            return evaluation.z + evaluation.residual / self.count

    with torch.no_grad(), pytest.raises(Exception, match="counts in Python"):
        whole(Model(solver=Counting()), "eager")(torch.ones(2, 8))


class Regularised(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = weight_norm(nn.Linear(8, 8)), spectral_norm(nn.Linear(8, 8), bound=0.9)
        self.dropout = Dropout(0.2)

    def forward(self, z, x):
        return torch.tanh(self.second(self.dropout(z)) + 0.1 * self.dropout(self.first(z)) + x)


@pytest.mark.parametrize("backward", [IFT(FixedPoint()), Neumann(2)], ids=["ift", "neumann"])
def test_training_compiles_whole_with_dropout_and_normalisation(backward):
    model, (_, hard) = Model(Regularised(), solver=FixedPoint(), backward=backward), easy_and_hard()
    twin, results = copy.deepcopy(model), []
    for run, owner in ((model, model), (whole(twin), twin)):
        torch.manual_seed(1)
        solution = run(hard)
        (solution.value.sin().sum() + solution.residual_loss.sum()).backward()
        results.append((solution, torch.cat([weight.grad.flatten() for weight in owner.parameters()])))
    assert_same_solve(results[1][0], results[0][0])
    assert_near(results[1][1], results[0][1], 1e-3)


@pytest.mark.parametrize("solver", [Anderson(), Broyden()], ids=repr)
@pytest.mark.parametrize("batched", [True, False])
def test_vmap_gives_each_instance_its_own_solve_and_gradient(solver, batched):
    cell, start, x = problem(batch=6)
    stop, weight, stacked = Stop(1e-9), cell.linear.weight, x.detach().view(3, 2, 6)

    def solve(x):
        return fixed_point(cell, start[:2], x, solver=solver, stop=stop, batched=batched)

    mapped = func.vmap(solve, in_dims=1)(stacked.transpose(0, 1))
    assert torch.equal(mapped.steps, torch.stack([solve(x).steps for x in stacked]))
    unrolled = unroll(cell, start, x)
    expected = torch.autograd.grad(unrolled.sin().sum(), (weight, x))
    assert_near(torch.autograd.grad(mapped.value.sin().sum(), weight)[0], expected[0], 1e-7)
    each = func.vmap(func.grad(lambda x: solve(x).value.sin().sum()))(stacked)
    assert_near(each.flatten(0, 1), expected[1], 1e-7)


def test_vmap_nests_with_itself_and_with_jacobians():
    cell, start, x = problem(batch=4, width=3)
    x = x.detach().view(2, 2, 3) / 5

    def implicit(x):
        return fixed_point(cell, start[0], x, batched=False, stop=Stop(1e-10)).value

    for nest in (
        lambda f: func.vmap(func.vmap(func.jacrev(f))),
        lambda f: func.jacrev(func.vmap(func.vmap(f, in_dims=0), in_dims=1)),
        lambda f: func.vmap(func.jacfwd(func.vmap(f))),
    ):
        assert_near(nest(implicit)(x), nest(lambda x: unroll(cell, start[0], x, steps=70))(x), 1e-7)


def test_vmap_draws_a_mask_for_each_instance_and_raises_on_failure():
    dropout = Dropout(0.5)
    solve = func.vmap(
        lambda x: fixed_point(lambda z: dropout(z / 4 + x), 0 * x).value, randomness="different"
    )
    value = solve(torch.ones(2, 1, 50))
    assert value.round().unique().tolist() == [0, 4]
    assert not torch.equal(*value)
    with pytest.raises(ConvergenceError, match="1 of 2 samples"):
        func.vmap(lambda a: fixed_point(lambda z: a * z + 1, torch.zeros(1)).value)(torch.tensor([0.5, 1.0]))
