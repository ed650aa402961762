"""The rules that differentiate the steps taken."""

import pytest
import torch
from torch import func, nn

from benchmarks.measure import peak_memory
from implicitmotion import fixed_point
from implicitmotion.backward import Reversible, Unrolled
from implicitmotion.layers import Dropout, spectral_norm, weight_norm
from implicitmotion.solvers import Anderson, Broyden, FixedPoint, Stop, TorchDEQSolver
from tests.solvers.problems import Cell, assert_near, each_nonlinear_solver, problem, unroll


def exactly(steps):
    return Stop(rtol=0.0, max_steps=steps, strict=False)


def gradient(value, *sources):
    return torch.cat([part.flatten() for part in torch.autograd.grad(value.sin().sum(), sources)])


def test_unrolled_plain_iteration_is_a_python_loop_with_its_iterates():
    cell, start, x = problem()
    start = start.requires_grad_()
    solution = fixed_point(
        cell, start, x, solver=FixedPoint(), backward=Unrolled(), stop=exactly(5), record=[2]
    )
    for found, steps in ((solution.iterates[0], 2), (solution.value, 5)):
        loss, expected = found.sin().sum(), unroll(cell, start, x, steps=steps)
        sources = start, x, cell.linear.weight
        found = torch.cat([part.flatten() for part in torch.autograd.grad(loss, sources, retain_graph=True)])
        assert_near(found, gradient(expected, *sources), 1e-12)


@each_nonlinear_solver
@pytest.mark.parametrize("compact", [False, True])
def test_unrolled_matches_finite_differences_through_the_solvers_own_steps(solver, compact):
    cell, start, x = problem(batch=3, width=12)

    def solve(start, x):
        stop = Stop(1e-3, max_steps=9, strict=False)
        return fixed_point(
            cell, start, x, solver=solver, backward=Unrolled(), stop=stop, compact=compact
        ).value

    assert torch.autograd.gradcheck(solve, (start.requires_grad_(), x), fast_mode=True, check_forward_ad=True)


@each_nonlinear_solver
@pytest.mark.parametrize("width", [1, 20])
def test_unrolled_nears_the_implicit_gradient_in_float32_though_samples_finish_early(solver, width):
    cell, start, x = problem(batch=16, width=width, dtype=torch.float32)
    found = fixed_point(cell, start, x, solver=solver, backward=Unrolled(), stop=Stop(1e-6)).value
    assert_near(
        gradient(found, x, cell.linear.weight), gradient(unroll(cell, start, x), x, cell.linear.weight), 5e-3
    )


def test_unrolled_works_under_torch_func():
    cell, start, x = problem(batch=2, width=3)

    def solve(x):
        return fixed_point(
            cell, start[:1], x[None], solver=FixedPoint(), backward=Unrolled(), stop=exactly(4)
        )

    found = func.vmap(func.hessian(lambda x: solve(x).value.sum()))(x)
    assert_near(found, func.vmap(func.hessian(lambda x: unroll(cell, start[0], x, steps=4).sum()))(x), 1e-10)


def test_reversible_is_the_gradient_of_its_iteration_written_out():
    cell, start, x = problem()
    sources = start.requires_grad_(), x, cell.linear.weight
    earlier = later = start
    for _ in range(11):
        earlier, later = later, (earlier + cell(later, x)) / 2
    found = fixed_point(cell, start, x, backward=Reversible(), stop=exactly(30), record=[12]).iterates[0]
    assert_near(found, cell(later, x), 1e-12)
    assert_near(gradient(found, *sources), gradient(cell(later, x), *sources), 1e-10)


class Regularised(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = weight_norm(nn.Linear(16, 16)), spectral_norm(nn.Linear(16, 16), bound=0.7)
        self.dropout = Dropout(0.1)

    def forward(self, z, x):
        return torch.tanh(self.second(self.dropout(z)) + 0.1 * self.first(z) + x)


@pytest.mark.parametrize(
    "stop", [Stop(), Stop(1e-2, check_every=4), exactly(100)], ids=["own", "seldom", "100"]
)
@pytest.mark.parametrize("autocast", [False, True])
def test_reversible_does_not_drift_from_unrolled_in_float32(stop, autocast):
    cell, x = Regularised().eval(), torch.randn(8, 16) * torch.logspace(-1, 1, 8)[:, None]
    cell.dropout.train()
    gradients = []
    for backward in (Reversible(), Unrolled()):
        torch.manual_seed(1)
        with torch.autocast("cpu", enabled=autocast):
            solution = fixed_point(cell, 0 * x, x, solver=Reversible.solver, backward=backward, stop=stop)
        gradients.append(gradient(solution.value, *cell.parameters()))
    assert_near(*gradients, 2e-2 if autocast else 1e-5)


def test_reversible_repeats_its_backward_pass_and_gives_second_derivatives():
    cell, start, x = problem(batch=2, width=3)

    def solve(x):
        return fixed_point(cell, start, x, backward=Reversible(), stop=exactly(6)).value

    assert torch.autograd.gradgradcheck(solve, x, fast_mode=True)
    with torch.no_grad():
        untaped = solve(x)
    assert torch.equal(untaped, solve(x))


def test_reversible_follows_a_cell_that_takes_a_gradient_itself():
    x = torch.randn(2, 3, dtype=torch.float64, requires_grad=True)

    def descend(z):
        z = z if z.requires_grad else z.detach().requires_grad_()
        return z - torch.autograd.grad((z - x).cosh().sum() / 3, z, create_graph=True)[0]

    options = {"solver": Reversible.solver, "stop": exactly(12)}
    found, expected = (
        fixed_point(descend, 0 * x, backward=rule, **options) for rule in (Reversible(), Unrolled())
    )
    assert_near(gradient(found.value, x), gradient(expected.value, x), 1e-12)


def test_reversible_memory_does_not_grow_with_the_steps():
    cell, x = Cell(128, 0.99, torch.float32), 0.01 * torch.randn(32, 128)

    def peak(backward, steps):
        options = {"solver": Reversible.solver, "backward": backward, "stop": exactly(steps)}
        return peak_memory(lambda: gradient(fixed_point(cell, 0 * x, x, **options).value, cell.linear.weight))

    assert peak(Reversible(), 60) < 1.1 * peak(Reversible(), 10)
    assert peak(Unrolled(), 60) > 2 * peak(Unrolled(), 10)


def test_reversible_refuses_a_budget_that_it_cannot_undo():
    x = torch.randn(4, 50, requires_grad=True)
    solution = fixed_point(
        lambda z: 0.999 * z.sin() + 1e-3 * x, 0 * x, backward=Reversible(), stop=exactly(400)
    )
    with pytest.raises(RuntimeError, match=r"could undo only 1\d\d of 400 steps"):
        solution.value.sum().backward()


def test_reversible_notices_a_cell_that_has_changed():
    cell, start, x = problem()
    solution = fixed_point(cell, start, x, backward=Reversible())
    cell.linear.weight.data *= 1.01
    with pytest.raises(RuntimeError, match="unchanged since the forward pass"):
        solution.value.sum().backward()


def test_pairings_that_cannot_work_are_refused_by_name():
    start = torch.zeros(2)
    for solver in (Broyden(), Anderson(3)):
        with pytest.raises(TypeError, match=f"Reversible .* steps of {type(solver).__name__}"):
            fixed_point(torch.cos, start, solver=solver, backward=Reversible())
    with pytest.raises(TypeError, match="Unrolled cannot follow TorchDEQSolver"):
        fixed_point(torch.cos, start, solver=TorchDEQSolver("anderson"), backward=Unrolled())
    with pytest.raises(RuntimeError, match="Reversible cannot record a gradient under"):
        func.grad(lambda x: fixed_point(lambda z: z / 2 + x, start, backward=Reversible()).value.sum())(start)
