"""With nothing set, a solve gives the point that iteration is drawn to, or says that it found none."""

import pytest
import torch
from torch.nn import functional

from implicitmotion import fixed_point
from implicitmotion.solvers import ConvergenceError, Stop
from tests.solvers.problems import Cell, assert_near, each_nonlinear_solver, unroll


@pytest.mark.parametrize("gain", [1.2, 2.0, 5.0])
def test_a_bistable_map_goes_to_the_side_that_it_starts_on(gain):
    start = torch.tensor([1e-3, -0.02, 0.1, -0.5, 3.0])

    def f(z):
        return torch.tanh(gain * z)

    assert_near(fixed_point(f, start).value, unroll(f, start, steps=300), 1e-3)


def test_power_iteration_finds_the_leading_eigenvector():
    basis = torch.linalg.qr(torch.randn(8, 8)).Q
    matrix = basis * torch.linspace(0.3, 1, 8) @ basis.T
    start = functional.normalize(basis[:, :-1].T + 0.02 * basis[:, -1], dim=1)
    found = fixed_point(lambda v: functional.normalize(v @ matrix, dim=1), start, stop=Stop(max_steps=300))
    assert (found.value @ basis[:, -1]).min() > 0.999


def test_a_hopfield_network_recalls_one_pattern_and_no_blend():
    patterns, queries = functional.normalize(torch.randn(6, 24), dim=1), 0.1 * torch.randn(64, 24)
    found = fixed_point(lambda z: (12 * z @ patterns.T).softmax(1) @ patterns, queries)
    assert (found.value @ patterns.T).amax(dim=1).min() > 0.99


@pytest.mark.parametrize("raising", [False, True])
def test_a_mixture_outside_the_domain_is_taken_back(raising):
    floor = torch.logspace(-6, -1, 20, dtype=torch.float64)

    def f(variance):
        if raising and (variance < 0).any():
            raise ValueError("a variance must be positive")
        return (variance**2 + variance**3).sqrt() / (1.1 + variance) + floor

    found = fixed_point(f, torch.ones_like(floor), stop=Stop(max_steps=400))
    torch.testing.assert_close(found.value, unroll(f, torch.ones_like(floor), steps=2000), rtol=1e-2, atol=0)


@each_nonlinear_solver
@pytest.mark.parametrize("autocast", [False, True])
@pytest.mark.parametrize(
    ("f", "start"),
    [
        (functional.softplus, 0.0),
        (lambda z: (z * z + 1).sqrt(), 0.0),
        (lambda z: z + 1, 1e5),
        (lambda z: z + 1 / (1 + z.abs()), 0.0),
    ],
    ids=["softplus", "hyperbola", "shift", "fading shift"],
)
def test_a_map_with_no_fixed_point_is_never_reported_converged(solver, autocast, f, start):
    with torch.autocast("cpu", enabled=autocast), pytest.raises(ConvergenceError):
        fixed_point(f, torch.full((2, 3), start), solver=solver)


@each_nonlinear_solver
def test_a_slow_map_is_not_accepted_halfway(solver):
    start, stop = torch.full((1, 4), 0.5, dtype=torch.float64), Stop(strict=False)
    found = fixed_point(lambda z: z + 5e-5 * (1 - z), start, solver=solver, stop=stop)
    assert not found.converged or (found.value - 1).abs().max() < 0.01


def test_a_small_tensor_does_not_hide_behind_a_large_one():
    cell, x, large = Cell(8, 0.95, torch.float32), 0.1 * torch.randn(3, 8), torch.full((3, 8), 1e5)
    found = fixed_point(lambda z: (large, cell(z[1], x)), (large, 0 * x))
    assert_near(found.value[1], unroll(cell, 0 * x, x, steps=300), 3e-3)


def test_ambient_autocast_changes_nothing_for_a_float32_cell():
    x, results = torch.randn(4, 8, requires_grad=True), []
    for enabled in (False, True):
        with torch.autocast("cpu", enabled=enabled):
            value = fixed_point(lambda z: 0.97 * z + 0.03 * torch.sin(z.roll(1, 1) / 2 + x), 0 * x).value
        results.append((value, *torch.autograd.grad(value.square().sum(), x)))
    torch.testing.assert_close(*results, rtol=0, atol=0)


def test_a_cell_that_rounds_as_tf32_does_is_accepted_where_it_stalls():
    cell, x = Cell(64, 0.9, torch.float32), torch.randn(8, 64)
    found = fixed_point(lambda z: cell(z.half().float(), x), 0 * x)
    assert_near(found.value, unroll(cell, 0 * x, x), 2e-3)


def test_rows_that_interact_are_told_of_batched():
    with pytest.raises(ConvergenceError, match="batched=False"):
        fixed_point(lambda z: 0.999 * z.roll(1, 0) + torch.arange(40.0), torch.zeros(40))
    with pytest.raises(ValueError, match="batched=False"):
        fixed_point(torch.cos, torch.zeros(()))
