import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize
from scipy.sparse.linalg import gmres

from implicitmotion import fixed_point
from implicitmotion.solvers import GMRES, Anderson, Broyden, FixedPoint, Stop
from tests.solvers.problems import assert_near, each_nonlinear_solver, each_solver, problem

TIGHT = Stop(rtol=1e-10, max_steps=500)


@each_nonlinear_solver
def test_chandrasekhar_h_equation_has_its_known_mean(solver):
    nodes = (torch.arange(64, dtype=torch.float64) + 0.5) / 64
    kernel = nodes / (nodes + nodes[:, None]) / 128
    c = torch.tensor([[0.5], [0.9], [0.99]], dtype=torch.float64)
    start = torch.ones(3, 64, dtype=torch.float64)
    h = fixed_point(lambda h: 1 / (1 - c * h @ kernel), start, solver=solver, stop=TIGHT).value
    assert_near(h.mean(dim=1, keepdim=True), 2 / c * (1 - (1 - c).sqrt()), 1e-8)


@each_nonlinear_solver
def test_bratu_problem_matches_its_closed_form(solver):
    points, strength = 99, 3.0
    ones = torch.ones(points, dtype=torch.float64)
    laplacian = (2 * ones.diag() - ones[1:].diag(1) - ones[1:].diag(-1)) * (points + 1) ** 2
    green = torch.linalg.inv(laplacian)
    u = fixed_point(
        lambda u: green @ (strength * u.exp()), 0 * ones, solver=solver, batched=False, stop=TIGHT
    )
    theta = optimize.brentq(lambda t: t - math.sqrt(2 * strength) * math.cosh(t / 4), 0, 4.8)
    x = ones.cumsum(0) / (points + 1)
    assert_near(u.value, -2 * (torch.cosh((x - 0.5) * theta / 2) / math.cosh(theta / 4)).log(), 1e-3)


@each_solver
@pytest.mark.parametrize("method", ["anderson", "broyden1"])
def test_agrees_with_scipy(solver, method):
    cell, start, x = problem(batch=1)
    with torch.no_grad():
        ours = fixed_point(cell, start, x, solver=solver, stop=TIGHT).value
        gap = lambda z: cell(torch.tensor(z), x[0]).numpy() - z  # noqa: E731
        theirs = optimize.root(gap, np.zeros(6), method=method, options={"fatol": 1e-8})
    assert_near(ours[0], torch.tensor(theirs.x), 1e-6)


@pytest.mark.parametrize("solver", [GMRES(), Anderson(12, ridge=1e-10), Broyden(30)], ids=repr)
def test_linear_systems_that_plain_iteration_cannot_solve(solver):
    matrix = -2 * torch.eye(8, dtype=torch.float64) + torch.randn(8, 8, dtype=torch.float64) / 2
    b = torch.randn(3, 8, dtype=torch.float64)
    solution = fixed_point(lambda z: z @ matrix + b, 0 * b, solver=solver, stop=TIGHT)
    assert_near(solution.value, torch.linalg.solve(torch.eye(8) - matrix, b, left=False), 1e-8)


def test_gmres_takes_the_steps_of_scipys():
    matrix = torch.randn(60, 60, dtype=torch.float64) * 0.7 / 60**0.5
    b, steps = torch.randn(1, 60, dtype=torch.float64), []
    system = (torch.eye(60) - matrix.T).numpy()
    gmres(system, b[0].numpy(), rtol=1e-8, restart=60, callback=steps.append, callback_type="pr_norm")
    solution = fixed_point(lambda z: z @ matrix + b, 0 * b, solver=GMRES(60), stop=Stop(rtol=1e-8))
    assert abs(solution.steps.item() - len(steps)) <= 2


def test_gmres_gets_through_total_stagnation():
    shift, b = torch.eye(6).roll(1, 0), torch.eye(6)[:1]
    solution = fixed_point(lambda z: z - z @ shift + b, 0 * b, solver=GMRES())
    assert_near(solution.value, b @ shift.T, 1e-4)


@pytest.mark.parametrize("solver", [GMRES(3), Broyden(3), Anderson(2)], ids=repr)
def test_a_short_memory_restarts_and_still_converges(solver):
    gains, b = torch.linspace(-0.9, 0.95, 40), torch.randn(2, 40)
    solution = fixed_point(lambda z: gains * z + b, 0 * b, solver=solver, stop=Stop(1e-5, max_steps=150))
    assert solution.steps.min() > 9
    assert_near(solution.value, b / (1 - gains), 1e-3)


def test_line_search_rescues_broyden_from_a_far_start():
    def failures(solver):
        start = torch.linspace(5, 15, 40, dtype=torch.float64)
        solution = fixed_point(lambda z: z - (z - 1).tanh(), start, solver=solver, stop=Stop(strict=False))
        return ((solution.value - 1).abs() > 1e-3).sum()

    assert failures(Broyden(line_search=True)) < failures(Broyden())


def _cycle(z):
    """Gradient descent on a convex function, on which unguarded Anderson mixing cycles for ever."""
    return z - torch.where(z.abs() < 1, z, (z / 10 + 24.9 * z.sign()) / 25) + 0.01


@pytest.mark.parametrize(
    ("f", "low", "high"),
    [
        (_cycle, 2, 40),
        (lambda z: (z + 0.05 + 0.3 * (1 - z.cos())).clamp(max=5), -4, 0),  # A residual with a false minimum.
        (lambda z: z.sqrt() + 0.02, 1e-4, 1e-2),  # Extrapolation leaves the domain.
        (lambda z: z.log() + 1.1, 0.7, 1.0),
    ],
)
@pytest.mark.parametrize("compact", [False, True])
def test_anderson_solves_what_plain_iteration_solves(f, low, high, compact):
    start = torch.linspace(low, high, 30)
    plain = fixed_point(f, start, solver=FixedPoint())
    found = fixed_point(f, start, solver=Anderson(), compact=compact).value
    assert (f(found) - found).abs().max() <= 1e-4 * plain.value.abs().max() * 1.01


def test_anderson_returns_from_so_far_out_that_the_residual_rounds_to_zero():
    drift, start = 0.03 + 0.2 * torch.rand(8192), -4 * torch.rand(8192)
    f = lambda z: (z + drift + 0.3 * (1 - z.cos())).clamp(max=5)  # noqa: E731
    assert_near(fixed_point(f, start, stop=Stop(max_steps=200)).value, torch.full((8192,), 5.0), 1e-4)


@each_solver
@given(seed=st.integers(0, 1000), mirror=st.booleans())
def test_every_iterate_follows_rotations_and_mirrors(solver, seed, mirror):
    torch.manual_seed(seed)
    turn = torch.linalg.qr(torch.randn(3, 3, dtype=torch.float64)).Q * (-1 if mirror else 1)
    x, mixing = torch.randn(2, 3, 5, dtype=torch.float64), torch.randn(5, 5, dtype=torch.float64) / 3

    def solve(x):
        f = lambda z: z @ mixing / (1 + z.square().sum(1, keepdim=True)).sqrt() + x  # noqa: E731
        return fixed_point(f, 0 * x, solver=solver, stop=Stop(1e-3, max_steps=7, strict=False))

    straight, turned = solve(x), solve(turn @ x)
    assert_near(turned.value, turn @ straight.value, 1e-8)
    assert torch.equal(turned.steps, straight.steps)
