import pickle

import pytest
import torch

from benchmarks.measure import peak_memory
from implicitmotion import fixed_point
from implicitmotion.backward import IFT
from implicitmotion.solvers import (
    GMRES,
    Anderson,
    Broyden,
    ConvergenceError,
    FixedPoint,
    Status,
    Stop,
)
from tests.solvers.problems import (
    HeavyBall,
    assert_near,
    each_nonlinear_solver,
    each_solver,
    problem,
    residual,
    unroll,
)

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
both_ways = pytest.mark.parametrize("compact", [False, True])


@each_solver
@both_ways
def test_the_reported_residual_is_the_values_own(solver, compact):
    cell, start, x = problem()
    solution = fixed_point(cell, start, x, solver=solver, compact=compact, trace=True)
    assert solution.residual.max() <= 1e-4
    assert solution.trace.shape == (5, solution.steps.max())
    torch.testing.assert_close(solution.residual, residual(cell, solution.value, x))
    torch.testing.assert_close(solution.trace[:, -1], solution.residual)


@pytest.mark.parametrize("solver", [FixedPoint(), Anderson()], ids=repr)
@both_ways
@torch.no_grad()
def test_advance_returns_the_image_of_the_verified_point(solver, compact):
    cell, start, x = problem()
    verified, advanced = (
        fixed_point(cell, start, x, solver=solver, compact=compact, stop=Stop(1e-2, advance=advance))
        for advance in (False, True)
    )
    assert torch.equal(advanced.steps, verified.steps)
    assert_near(advanced.value, cell(verified.value, x), 1e-12)


def test_damping_does_not_shrink_the_reported_residual():
    cell, start, x = problem()
    solution = fixed_point(cell, start, x, solver=FixedPoint(0.1), stop=Stop(max_steps=20, strict=False))
    assert_near(solution.residual, residual(cell, solution.value, x), 0.15)


@each_solver
@pytest.mark.parametrize("scale", [1e-25, 1e-6, 1e6, 1e25])
def test_scale_changes_nothing(solver, scale):
    cell, start, x = problem(dtype=torch.float32)
    usual = fixed_point(cell, start, x, solver=solver)
    scaled = fixed_point(lambda z: scale * cell(z / scale, x), start, solver=solver)
    assert (scaled.steps - usual.steps).abs().max() <= 1
    assert_near(scaled.value / scale, usual.value, 3e-4)


@each_solver
def test_a_rank_deficient_history_is_harmless(solver):
    c = torch.tensor([[1.0], [1e4]])
    solution = fixed_point(lambda z: c * (z / c).cos(), torch.zeros(2, 8), solver=solver)
    assert_near(solution.value / c, torch.full((2, 8), 0.739085), 2e-4)


@each_solver
def test_zero_is_reached_and_a_small_fixed_point_is_not_mistaken_for_it(solver):
    b = torch.tensor([[0.0], [1e-6]], dtype=torch.float64)
    solution = fixed_point(lambda z: z / 2 + b, torch.ones(2, 3, dtype=torch.float64), solver=solver)
    assert solution.value[0].abs().max() < 1e-7
    assert solution.residual.max() <= 1e-4
    assert_near(solution.value[1], 2 * b[1].expand(3), 1e-3)


def test_an_absolute_tolerance_is_honoured():
    solution = fixed_point(lambda z: z / 2 + 1, torch.zeros(1), solver=FixedPoint(), stop=Stop(0.0, atol=0.1))
    assert solution.steps == 5  # The residuals are 1, 1/2, ... 1/16.


@each_solver
@both_ways
def test_each_sample_is_solved_as_if_alone_even_beside_nan(solver, compact):
    cell, start, x = problem()
    x = x.detach().index_fill(0, torch.tensor(1), torch.nan)
    together = fixed_point(cell, start, x, solver=solver, compact=compact, stop=Stop(strict=False))
    assert (together.status[1], together.steps[1]) == (Status.NON_FINITE, 1)
    assert together.value[1].isnan().all()
    for row in (0, 2, 3, 4):
        alone = fixed_point(cell, start[row, None], x[row, None], solver=solver)
        assert alone.steps == together.steps[row]
        assert_near(together.value[row], alone.value[0], 1e-10)


@each_solver
@torch.no_grad()
def test_finished_samples_cost_nothing_when_compacted(solver):
    cell, start, x = problem(batch=16)
    sizes = []
    cell.register_forward_pre_hook(lambda _, arguments: sizes.append(len(arguments[0])))
    solution = fixed_point(cell, start, x, solver=solver, compact=True, stop=Stop(1e-8))
    assert solution.steps.min() < solution.steps.max()
    assert sum(sizes) == solution.steps.sum() + 2  # Two rows are checked for independence.


@each_solver
@torch.no_grad()
def test_compacting_large_buffers_in_place_leaves_the_answer_and_the_inputs(solver):
    gains, x = torch.rand(12, 1) * torch.rand(12, 9000) * 0.8, torch.randn(12, 9000)
    given = {"gains": gains.clone(), "more": (x.clone(), None)}
    f = lambda z, inputs: inputs["gains"] * z + inputs["more"][0]  # noqa: E731
    assert_near(fixed_point(f, 0 * x, given, solver=solver, compact=True).value, x / (1 - gains), 1e-3)
    assert torch.equal(given["gains"], gains)


@each_solver
@both_ways
@pytest.mark.parametrize("couple", [lambda z: z.mean(0), lambda z: z.roll(1, 0), lambda z: z.cumsum(0) / 4])
def test_coupled_rows_are_right_or_reported(solver, compact, couple):
    x = torch.randn(4, 3, dtype=torch.float64)
    x[0] = 0  # This row looks converged at the first step.
    f = lambda z, x: couple(z) / 2 + x  # noqa: E731
    solution = fixed_point(f, 0 * x, x, solver=solver, compact=compact, stop=Stop(strict=False))
    if solution.converged.all():
        assert_near(solution.value, unroll(f, 0 * x, x), 1e-3)
    else:
        assert not isinstance(solver, FixedPoint)


@each_nonlinear_solver
def test_failure_raises_with_the_solution_and_advice(solver):
    gains, stop = torch.tensor([0.0, 1.0]), Stop(max_steps=12)
    with pytest.raises(ConvergenceError, match=r"1 of 2 samples \(first: row 1\).*strict=False") as caught:
        fixed_point(lambda z: gains * z + gains, torch.zeros(2), solver=solver, stop=stop)
    solution = pickle.loads(pickle.dumps(caught.value)).solution
    assert solution.status.tolist() == [Status.CONVERGED, Status.MAX_STEPS]
    assert solution.steps.tolist() == [1, 12]


@each_solver
@pytest.mark.parametrize("wobble", [0.0, 0.3])
def test_running_far_away_does_not_pass_for_convergence(solver, wobble):
    x = torch.rand(20, 3) + 0.5
    solution = fixed_point(lambda z: z + x + wobble * z.sin(), 0 * x, solver=solver, stop=Stop(strict=False))
    assert not solution.converged.any()


@each_solver
@pytest.mark.parametrize("budget", [1, 2, 3])
@torch.no_grad()
def test_a_tiny_budget_makes_progress_and_is_not_overspent(solver, budget):
    cell, start, x = problem()
    calls = []
    cell.register_forward_pre_hook(lambda *_: calls.append(None))
    solution = fixed_point(cell, start, x, solver=solver, stop=Stop(max_steps=budget, strict=False))
    assert len(calls) == budget
    assert residual(cell, solution.value, x).max() < 0.7**budget


@pytest.mark.parametrize("batched", [True, False])
@pytest.mark.parametrize(("last", "status"), [(50.0, Status.MAX_STEPS), (torch.inf, Status.NON_FINITE)])
@torch.no_grad()
def test_the_best_iterate_survives_a_later_divergence(batched, last, status):
    path = iter([1.0, 1.5, 1.51, 9.0, last])
    stop = Stop(max_steps=5, strict=False)
    solution = fixed_point(
        lambda z: 0 * z + next(path), torch.zeros(2, 1), solver=FixedPoint(), stop=stop, batched=batched
    )
    assert solution.value.tolist() == [[1.5], [1.5]]
    assert (solution.status == status).all()
    assert solution.residual[0] == pytest.approx(0.01 / 1.51, rel=1e-4)


@each_solver
def test_a_warm_start_takes_two_steps_and_is_not_aliased(solver):
    cell, start, x = problem()
    with torch.no_grad():
        warm = fixed_point(cell, start, x).value
        solution = fixed_point(cell, warm, x, solver=solver)
    assert solution.steps.tolist() == [2] * 5
    assert solution.value.data_ptr() != warm.data_ptr()


@each_solver
@both_ways
def test_no_tensor_is_built_on_the_default_device(solver, compact):
    cell, start, x = problem()
    expected = torch.autograd.grad(unroll(cell, start, x).sum(), x)[0]
    with torch.device("meta"):
        solution = fixed_point(
            cell, start, x, solver=solver, backward=IFT(solver), compact=compact, trace=True
        )
        assert_near(torch.autograd.grad(solution.value.sum(), x)[0], expected, 1e-3)
    assert all(t.is_cpu for t in (solution.status, solution.steps, solution.residual, solution.trace))


@pytest.mark.parametrize("solver", [FixedPoint(), Anderson(), Broyden(), GMRES()], ids=repr)
def test_training_memory_does_not_grow_with_the_budget(solver):
    gains, x = torch.linspace(0, 0.9999, 2000), torch.randn(4, 2000, requires_grad=True)

    def train(steps):
        stop = Stop(rtol=0.0, max_steps=steps, strict=False)
        solution = fixed_point(
            lambda z: gains * z + x, 0 * x, solver=solver, backward=IFT(solver, stop), stop=stop
        )
        torch.autograd.grad(solution.value.sum(), x)

    assert peak_memory(lambda: train(300)) <= 1.1 * peak_memory(lambda: train(30))


def test_a_users_solver_gets_compaction_and_gradients():
    cell, start, x = problem()
    value = fixed_point(cell, start, x, solver=HeavyBall(), backward=IFT(HeavyBall()), compact=True).value
    gradient, expected = (torch.autograd.grad(z.sum(), x)[0] for z in (value, unroll(cell, start, x)))
    assert_near(gradient, expected, 1e-3)


@each_solver
@both_ways
@torch.no_grad()
def test_sparse_checks_stop_each_sample_at_its_next_check(solver, compact):
    cell, start, x = problem()
    stop = Stop(check_every=4)
    together = fixed_point(cell, start, x, solver=solver, compact=compact, stop=stop, trace=True)
    assert residual(cell, together.value, x).max() <= 1e-4
    assert (together.steps % 4 == 2).all()
    assert together.trace.shape == (5, together.steps.max())
    for row in range(5):
        alone = fixed_point(cell, start[row, None], x[row, None], solver=solver, stop=stop)
        assert alone.steps == together.steps[row]
        assert_near(together.value[row], alone.value[0], 1e-10)


@pytest.mark.parametrize("damping", [1.0, 0.7])
@torch.no_grad()
def test_sparse_checks_do_not_change_the_points_that_anderson_proposes(damping):
    cell, start, x = problem()

    def f(state):
        image = cell(torch.cat(state, dim=1), x)
        return image[:, :3], image[:, 3:]

    solver, halves = Anderson(period=4, damping=damping), (start[:, :3], start[:, 3:])
    stops = (Stop(0.0, max_steps=11, strict=False, check_every=every) for every in (1, 4))
    always, sparse = (torch.cat(fixed_point(f, halves, solver=solver, stop=stop).value, 1) for stop in stops)
    assert_near(sparse, always, 1e-10)


@pytest.mark.parametrize("slope", [-3.0, 0.999])
def test_anderson_solves_hard_maps_between_sparse_checks(slope):
    x, stop = torch.rand(3, 4, dtype=torch.float64), Stop(1e-8, check_every=6)
    solution = fixed_point(lambda z: slope * z + x, torch.zeros_like(x), solver=Anderson(period=6), stop=stop)
    assert_near(solution.value, x / (1 - slope), 1e-4)


@torch.no_grad()
def test_sparse_checks_keep_the_budget_the_record_and_the_best_point():
    path = iter([1.0, 1.5, 1.51, 9.0, 20.0, 50.0, torch.nan])
    stop = Stop(max_steps=7, strict=False, check_every=3)
    f = lambda z: 0 * z + next(path)  # noqa: E731
    solution = fixed_point(f, torch.zeros(2, 1), solver=FixedPoint(), stop=stop, record=[3])
    assert solution.steps.tolist() == [7, 7]
    assert (solution.status == Status.NON_FINITE).all()
    assert solution.value.tolist() == [[1.5], [1.5]]
    assert_near(solution.iterates[0], torch.full((2, 1), 1.51), 1e-6)


@torch.no_grad()
def test_plain_iteration_waits_for_the_device_only_at_checks(monkeypatch):
    calls, waits = [], set()
    for name in ("cpu", "item", "tolist", "nonzero", "__bool__", "__int__", "__float__"):
        original = getattr(torch.Tensor, name)
        monkeypatch.setattr(torch.Tensor, name, lambda self, f=original: waits.add(len(calls)) or f(self))
    stop = Stop(max_steps=40, strict=False, check_every=10)
    fixed_point(lambda z: calls.append(None) or z + 1, torch.zeros(3), solver=FixedPoint(), stop=stop)
    assert waits == {1, 2, 12, 22, 32, 40}
