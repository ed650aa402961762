import copy
import pickle
import subprocess
import sys

import pytest
import torch
from torch import nn
from torch._dynamo.backends.debugging import aot_eager

from implicitmotion import ImplicitLayer, fixed_point
from implicitmotion.backward import IFT, JFB, Neumann
from implicitmotion.solvers import GMRES, Anderson, Broyden, FixedPoint, Stop
from tests.solvers.problems import Cell, assert_near, each_nonlinear_solver, each_solver, problem, unroll

each_backward = pytest.mark.parametrize("backward", [IFT(), Neumann(12)], ids=["ift", "neumann"])


def weight_gradient(state, cell):
    return torch.autograd.grad(state.float().sin().sum(), cell.linear.weight)[0]


def test_budgets_for_training_inference_and_one_call():
    cell, start, x = problem()
    train, infer, once = (Stop(0.0, max_steps=steps, strict=False) for steps in (2, 4, 3))
    layer = ImplicitLayer(cell, stop=train, eval_stop=infer)
    assert layer(start, x).steps.max() == 2
    assert layer.eval()(start, x).steps.max() == 4
    assert layer(start, x, stop=once).steps.max() == 3


@pytest.mark.parametrize("backward", [IFT(GMRES()), JFB(), Neumann(2)], ids=repr)
def test_copies_pickles_and_state_dicts_give_the_same_layer(backward):
    cell, start, x = problem()
    layer = ImplicitLayer(cell, solver=Broyden(), backward=backward)
    expected = layer(start, x).value
    loaded = ImplicitLayer(Cell(), solver=Broyden(), backward=backward)
    loaded.load_state_dict(layer.state_dict())
    for twin in (copy.deepcopy(layer), pickle.loads(pickle.dumps(layer)), loaded):
        assert torch.equal(twin(start, x).value, expected)


@each_solver
@each_backward
def test_autocast_converges_by_default_and_keeps_every_gradient(solver, backward):
    cell, start, x = problem(batch=16, width=32, dtype=torch.float32)
    f = lambda z, x: cell(z, x.bfloat16()) if torch.is_autocast_enabled("cpu") else cell(z, x)  # noqa: E731
    with torch.autocast("cpu", torch.bfloat16):
        solution = fixed_point(f, start, x, solver=solver, backward=backward)
    assert solution.value.dtype == solution.residual.dtype == torch.float32
    assert_near(weight_gradient(solution.value, cell), weight_gradient(unroll(f, start, x), cell), 0.05)


@each_nonlinear_solver
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_a_half_precision_state_keeps_its_dtype(solver, dtype):
    cell, start, x = problem(dtype=torch.float32)
    expected = unroll(cell, start, x)
    solution = fixed_point(cell.to(dtype), start.to(dtype), x.to(dtype), solver=solver)
    assert solution.value.dtype == weight_gradient(solution.value, cell).dtype == dtype
    assert_near(solution.value, expected, 0.03)


@each_solver
@torch.no_grad()
def test_the_cell_always_gets_the_same_kind_of_tensor(solver):
    seen, x = set(), torch.randn(4, 3, 5) * torch.logspace(-1, 1, 4)[:, None, None]

    def f(state):
        seen.add(tuple((leaf.stride(), leaf.dtype, leaf.requires_grad) for leaf in state))
        return (state[0].mT.contiguous() / 2 + x.mT).tanh().mT, state[0].mean(dim=(1, 2)).bfloat16()

    fixed_point(f, (torch.zeros(1).expand(4, 3, 5), torch.zeros(4)), solver=solver)
    assert len(seen) == 1


def test_a_compiled_cell_inside_a_compiled_model():
    cell, start, x = problem(dtype=torch.float32)
    graphs = []

    def backend(graph, inputs):
        graphs.append(graph)
        return aot_eager(graph, inputs)

    def halved(z, x):
        return cell(z, x) / 2  # The backward pass needs an intermediate, which it would like to overwrite.

    layer = ImplicitLayer(torch.compile(halved, backend=backend))
    model = torch.compile(lambda x: 2 * layer(start, x + 1).value, backend="eager")
    expected = weight_gradient(2 * unroll(halved, start, x + 1), cell)
    # Neumann goes first: its backward pass may free buffers that IFT's repeated ones need.
    for layer.backward in (Neumann(12), IFT(), IFT()):
        assert_near(weight_gradient(model(x), cell), expected, 1e-3)
    assert 0 < len(graphs) <= 4


@each_backward
@pytest.mark.parametrize("compact", [False, True])
def test_an_empty_batch(backward, compact):
    cell, start, x = problem(batch=0)
    solution = fixed_point(cell, start, x, backward=backward, record=[1], compact=compact)
    (solution.value.sum() + solution.residual_loss.sum()).backward()
    assert solution.value.shape == solution.iterates[0].shape == x.grad.shape == (0, 6)
    assert solution.converged.shape == (0,)


def test_a_scalar_state_and_a_start_of_lower_precision():
    x = torch.tensor(1.0, dtype=torch.float64, requires_grad=True)
    solution = fixed_point(lambda z: z.double() / 2 + x, torch.tensor(0.0), batched=False, stop=Stop(1e-12))
    assert solution.value.dtype == torch.float64
    assert torch.autograd.grad(solution.value, x)[0].item() == pytest.approx(2, rel=1e-10)


def test_batch_norm_as_one_sample():
    norm, (cell, start, x) = nn.BatchNorm1d(6).double(), problem(batch=16)
    f = lambda z: norm(cell(z / 2, x))  # noqa: E731
    state = fixed_point(f, start, batched=False, stop=Stop(1e-9)).value
    assert_near(weight_gradient(state, cell), weight_gradient(unroll(f, start), cell), 1e-5)


def test_nested_solves():
    x = torch.ones(2, 1, requires_grad=True)
    outer = fixed_point(lambda y: fixed_point(lambda z: z / 2 + y / 4 + x, 0 * y).value, torch.zeros(2, 1))
    assert_near(torch.autograd.grad(outer.value.sum(), x)[0], torch.full((2, 1), 4.0), 1e-3)


Z = torch.zeros(2, 3)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: fixed_point(torch.cos, Z, max_iter=3), TypeError, "max_iter"),
        (lambda: Anderson(memroy=3), TypeError, "memroy"),
        (lambda: ImplicitLayer(torch.cos)(Z, recrod=[1]), TypeError, "recrod"),
        (lambda: ImplicitLayer(torch.cos, solver="anderson"), TypeError, r"such as Anderson\(\)"),
        (lambda: fixed_point(torch.cos, Z, backward=IFT), TypeError, r"such as IFT\(\)"),
        (lambda: IFT(solver="gmres"), TypeError, "GMRES"),
        (lambda: Stop(max_steps=0), ValueError, "max_steps"),
        (lambda: Stop(rtol=float("nan")), ValueError, "rtol"),
        (lambda: FixedPoint(damping=0), ValueError, "damping"),
        (lambda: Neumann(-1), ValueError, "at least 0"),
        (lambda: fixed_point(torch.cos, Z, record=[0]), ValueError, "record"),
        (lambda: fixed_point(torch.cos, Z.long()), ValueError, "int64"),
        (lambda: fixed_point(torch.cos, ()), ValueError, "no tensor"),
        (lambda: fixed_point(lambda z: z, (Z, Z.T)), ValueError, "batched=False"),
        (lambda: fixed_point(lambda z: z[:, :1], Z), ValueError, r"\[2, 3\].*\[2, 1\]"),
        (lambda: fixed_point(lambda z: {"b": Z}, {"a": Z}), ValueError, "structure"),
        (lambda: fixed_point(lambda z: z.add_(1), Z.clone()), ValueError, "in place"),
        (lambda: fixed_point(torch.matmul, Z, torch.eye(3), compact=True), ValueError, "close over"),
    ],
)
def test_mistakes_are_named(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_a_training_step_loads_no_heavy_library():
    script = (
        "import sys, torch; from implicitmotion import fixed_point; x = torch.ones(1, requires_grad=True);"
        "fixed_point(lambda z: z / 2 + x, torch.zeros(1)).value.backward();"
        "print({'e3nn', 'torchdeq', 'scipy', 'matplotlib', 'torch._dynamo'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"
