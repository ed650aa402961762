"""`Stop(rough=True)` spends most steps in bfloat16, and is as right as float32."""

from dataclasses import replace

import pytest
import torch
from torch import nn

from implicitmotion import fixed_point
from implicitmotion.backward import IFT
from implicitmotion.layers import Dropout, weight_norm
from implicitmotion.solvers import Anderson, Broyden, ConvergenceError, FixedPoint, Status, Stop
from tests.solvers.problems import assert_near

ROUGH = Stop(1e-5, max_steps=300, rough=True)


class Linear(nn.Module):
    """`z W^T + x`, which notes the dtype of each evaluation and of each product with its Jacobian."""

    def __init__(self):
        super().__init__()
        self.mix, self.forwards, self.backwards = nn.Linear(32, 32, bias=False), [], []
        nn.init.orthogonal_(self.mix.weight, gain=0.8)

    def forward(self, z, x):
        self.forwards.append(z.dtype)
        if z.requires_grad:
            z.register_hook(lambda gradient: self.backwards.append(gradient.dtype))
        return self.mix(z) + x

    def exact(self, x):
        return torch.linalg.solve(torch.eye(32).double() - self.mix.weight.double(), x.double().T).T.float()


def solve(cell, x, solver=None, stop=ROUGH, **options):
    solver = solver or FixedPoint()
    options |= {"solver": solver, "backward": IFT(solver, stop), "stop": stop}
    return fixed_point(cell, torch.zeros_like(x), x, **options)


@pytest.mark.parametrize("solver", [FixedPoint(), Anderson(), Broyden()])
@pytest.mark.parametrize("scale", [1e-12, 1.0, 1e12])
@pytest.mark.parametrize("compact", [False, True])
def test_values_and_gradients_match_the_closed_form_at_any_scale(solver, scale, compact):
    cell, x, weights = Linear(), (scale * torch.randn(5, 32)).requires_grad_(), torch.randn(5, 32) / scale
    value = solve(cell, x, solver, compact=compact).value
    assert_near(value, cell.exact(x), 1e-4)
    found, expected = (torch.autograd.grad(y, (x, cell.mix.weight), weights) for y in (value, cell.exact(x)))
    for gradient, truth in zip(found, expected, strict=True):
        assert_near(gradient, truth, 2e-4)


def test_steps_of_both_precisions_are_counted():
    cell, x = Linear(), torch.randn(1, 32)
    with torch.no_grad():
        solution = solve(cell, x)
    assert solution.steps == len(cell.forwards)
    assert cell.forwards.count(torch.bfloat16) > 10
    assert cell.forwards[-1] == torch.float32


@pytest.mark.parametrize("damping", [1.0, 0.7])
def test_a_nonlinear_cell_reaches_a_tight_tolerance_with_few_float32_steps(damping):
    linear, x = Linear(), 0.3 * torch.randn(4, 32)
    with torch.no_grad():
        found = solve(lambda z, x: linear(z, x).tanh(), x, FixedPoint(damping), replace(ROUGH, rtol=1e-6))
        assert linear.forwards.count(torch.float32) < linear.forwards.count(torch.bfloat16) / 3
        linear, truth = linear.double(), 0 * x.double()
        for _ in range(200):
            truth = linear(truth, x).tanh()
    assert_near(found.value, truth.float(), 1e-5)


@pytest.mark.parametrize("solver", [FixedPoint(), Anderson()])
@pytest.mark.parametrize("compact", [False, True])
def test_an_answer_does_not_depend_on_its_batch(solver, compact):
    rates = torch.tensor([[0.0], [0.3], [0.95], [-0.8], [0.6]]) * torch.linspace(0.5, 1, 8)
    starts = torch.zeros(5, 8).index_fill(0, torch.tensor([0]), 1.0)  # The first has converged already.

    def run(rows):
        options = {"solver": solver, "stop": ROUGH, "compact": compact}
        return fixed_point(lambda z, a: a * z + 1, starts[rows], rates[rows], **options)

    together, alone = run(slice(None)), [run([row]) for row in range(5)]
    assert together.steps.tolist() == [solution.steps for solution in alone]
    assert_near(together.value, torch.cat([solution.value for solution in alone]), 1e-6)


def test_coupled_rows_come_out_right_after_compaction():
    rates, sources = torch.tensor([[0.0], [0.3], [0.6], [0.85]]), torch.tensor([[1.0], [2.0], [-3.0], [4.0]])
    sizes = set()

    def cell(z, a, x):
        sizes.add(len(z))
        return a * z + 0.02 * z.mean(0) + x

    found = fixed_point(cell, 0 * rates, rates, sources, solver=FixedPoint(), stop=ROUGH, compact=True)
    assert min(sizes) < 4
    assert_near(found.value, torch.linalg.solve((1 - rates[:, 0]).diag() - 0.02 / 4, sources), 1e-3)


@pytest.mark.parametrize("solver", [Anderson(), Broyden()])
def test_a_round_that_diverges_is_taken_back(solver):
    rates = torch.tensor([[-50.0], [0.5], [9.0]])
    found, precise = (
        fixed_point(lambda z: rates * z + 1, 0 * rates, solver=solver, stop=stop)
        for stop in (ROUGH, replace(ROUGH, rough=False))
    )
    assert found.value[::2].equal(precise.value[::2])
    assert_near(found.value, 1 / (1 - rates), 1e-4)


def test_an_unbatched_state_of_several_parts_is_solved():
    def cell(z):
        return {"field": 0.7 * z["field"] + z["mean"], "mean": 0.05 * z["field"].mean() + 1}

    start = {"field": torch.zeros(3, 2), "mean": torch.zeros(())}
    value = fixed_point(cell, start, solver=FixedPoint(), stop=ROUGH, batched=False, compact=True).value
    assert_near(value["field"], torch.full((3, 2), 4.0), 1e-4)
    assert value["mean"].item() == pytest.approx(1.2, rel=1e-4)


def test_the_adjoint_needs_few_float32_products():
    cell = Linear()
    solution = solve(cell, torch.randn(1, 32))
    solution.value.sum().backward()
    assert solution.adjoint.converged.all()
    assert cell.backwards.count(torch.float32) < cell.backwards.count(torch.bfloat16) / 2


@pytest.mark.parametrize("budget", [2, 6, 7, 13, 14, 20, 27])
def test_both_solves_keep_to_the_budget(budget):
    cell, stop = Linear(), replace(ROUGH, max_steps=budget, strict=False)
    solution = solve(cell, torch.randn(3, 32), stop=stop)
    solution.value.sum().backward()
    for result in (solution, solution.adjoint):
        assert result.steps.max() <= budget
        assert (result.status == Status.MAX_STEPS).all()


def test_a_failure_raises():
    with pytest.raises(ConvergenceError):
        solve(Linear(), torch.randn(3, 32), stop=replace(ROUGH, max_steps=20))


@pytest.mark.parametrize("solver", [FixedPoint(), Anderson(), Broyden()])
def test_a_map_with_no_fixed_point_is_not_passed(solver):
    x = torch.rand(32, 4) + 0.5
    stop = Stop(rough=True, strict=False)
    assert not solve(lambda z, x: z + x + 0.01 * z.sin(), x, solver, stop).converged.any()


def test_a_fixed_point_at_zero_is_reached():
    assert fixed_point(lambda z: 0.5 * z, torch.ones(2, 3), stop=Stop(rough=True)).value.abs().max() < 1e-6


def test_a_nan_sample_spoils_no_other():
    cell, x = Linear(), torch.randn(3, 32)
    x[1, 0] = torch.nan
    solution = solve(cell, x.requires_grad_(), stop=replace(ROUGH, strict=False))
    assert solution.status.tolist() == [Status.CONVERGED, Status.NON_FINITE, Status.CONVERGED]
    assert_near(solution.value[::2], cell.exact(x[::2]), 1e-4)
    found, expected = (torch.autograd.grad(y.sum(), x)[0][::2] for y in (solution.value, cell.exact(x)))
    assert_near(found, expected, 1e-4)


def test_a_cell_that_fails_in_bfloat16_is_solved_in_float32():
    def cell(z, x):
        return 0.5 * z + x / ((x + 1e-3) - x) * 1e-3  # bfloat16 divides by zero.

    x = torch.full((2, 4), 3.0)
    assert_near(solve(cell, x).value, 2 * cell(0, x), 1e-4)


def test_dropout_keeps_one_mask_in_both_precisions():
    dropout, x = Dropout(0.3), torch.rand(4, 50, requires_grad=True)
    value = solve(lambda z, x: 0.5 * dropout(z) + x, x).value
    kept = value > 2 * x
    assert 0 < kept.sum() < kept.numel()
    gain = 1 / (1 - kept * 0.5 / 0.7)
    assert_near(value, gain * x, 1e-4)
    assert_near(torch.autograd.grad(value.sum(), x)[0], gain, 1e-4)


def test_normalised_weights_get_their_gradients():
    cell, x = Linear(), torch.randn(3, 32)
    weight_norm(cell)
    found, expected = (
        torch.autograd.grad(y.square().sum(), list(cell.parameters()))
        for y in (solve(cell, x).value, cell.exact(x))
    )
    for gradient, truth in zip(found, expected, strict=True):
        assert_near(gradient, truth, 2e-4)


def test_second_derivatives_are_right():
    x = torch.tensor([4.0], requires_grad=True)
    root = fixed_point(
        lambda z, x: z - (z * z - x) / 10, torch.ones(1), x, backward=IFT(stop=ROUGH, order=2), stop=ROUGH
    )
    (slope,) = torch.autograd.grad(root.value, x, create_graph=True)
    assert_near(torch.autograd.grad(slope, x)[0], torch.tensor([-1 / 32]), 1e-3)


def test_float64_and_traced_solves_stay_in_their_own_precision():
    cell = Linear()
    solve(cell, torch.randn(2, 32), trace=True)
    assert cell.forwards.count(torch.bfloat16) == 1  # The adjoint's graph.
    cell = Linear().double()
    solve(cell, torch.randn(2, 32).double())
    assert set(cell.forwards) == {torch.float64}


@pytest.mark.parametrize("start", [torch.float32, torch.float64])
def test_a_state_that_is_partly_float64_is_never_cast(start):
    seen = set()

    def cell(state):
        seen.add(tuple(leaf.dtype for leaf in state))
        return state[0] / 2 + 1, state[1].double() / 2 + 1

    fixed_point(cell, (torch.zeros(2), torch.zeros(2, dtype=start)), stop=ROUGH)
    assert seen == {(torch.float32, start), (torch.float32, torch.float64)}
