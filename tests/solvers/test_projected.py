import pytest
import scipy.optimize
import torch

from implicitmotion import fixed_point, root_find
from implicitmotion.backward import IFT
from implicitmotion.solvers import Anderson, Broyden, FixedPoint, Newton, Projected, Stop
from tests.solvers.problems import assert_near


def least_squares(solver, **options):
    """Nonnegative least squares by projected gradient, with the lowest entry that the map ever saw."""
    torch.manual_seed(0)
    design, lowest = torch.randn(14, 10).double() + 0.5, []
    targets, rate = torch.randn(8, 14).double().requires_grad_(), torch.linalg.matrix_norm(design, 2) ** -2

    def step(w, targets):
        lowest.append(w.min().item())
        return (w - rate * (w @ design.T - targets) @ design).relu()

    stop = Stop(1e-8, max_steps=3000)
    solution = fixed_point(step, torch.ones(8, 10).double(), targets, solver=solver, stop=stop, **options)
    return solution, min(lowest), design, targets


@pytest.mark.parametrize("compact", [False, True])
@pytest.mark.parametrize("solver", [Anderson(), Broyden()], ids=["anderson", "broyden"])
def test_an_accelerated_solve_stays_in_the_set_and_matches_scipy(solver, compact):
    solution, lowest, design, targets = least_squares(Projected(solver, torch.relu), compact=compact)
    assert least_squares(solver)[1] < 0 <= lowest
    assert solution.steps.sum() < least_squares(FixedPoint())[0].steps.sum() / 2
    (gradients,) = torch.autograd.grad(solution.value.sum(), targets)
    for w, target, gradient in zip(solution.value, targets.detach(), gradients, strict=True):
        expected = torch.tensor(scipy.optimize.nnls(design.numpy(), target.numpy())[0])
        assert torch.allclose(w, expected, atol=1e-5)
        assert torch.allclose(gradient, design[:, expected > 0].pinverse().sum(dim=0), atol=1e-5)


def test_it_keeps_newton_to_the_wanted_root():
    def root(solver):
        return root_find(lambda z: z.sin() - 0.5, torch.tensor([1.5]), solver=solver).value

    assert root(Newton()) < 0
    assert_near(root(Projected(Newton(), lambda z: z.clamp(0, 1.5))), torch.tensor([torch.pi / 6]), 1e-4)


def test_it_is_refused_for_the_adjoint():
    x, backward = torch.ones(1, requires_grad=True), IFT(Projected(Anderson(), torch.relu))
    with pytest.raises(TypeError, match="adjoint"):
        fixed_point(lambda z: z / 2 + x, torch.zeros(1), backward=backward).value.backward()
