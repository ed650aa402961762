"""Under `compact=True`, easy samples leave the adjoint solve early."""

import pytest
import torch

from implicitmotion import fixed_point
from implicitmotion.backward import IFT
from implicitmotion.layers import Dropout
from implicitmotion.solvers import ConvergenceError, FixedPoint, Stop
from tests.solvers.problems import assert_near

WIDTH = 20_000


def mixed_batch():
    rates = torch.tensor([0.05, 0.9, 0.05, 0.5, 0.05, 0.05], dtype=torch.float64)[:, None]
    return rates.requires_grad_(), torch.rand(6, WIDTH, dtype=torch.float64, requires_grad=True)


def solve(f, *inputs, **options):
    start, stop = torch.zeros(6, WIDTH, dtype=torch.float64), Stop(1e-8, max_steps=300)
    options = {"backward": IFT(FixedPoint()), "compact": True} | options
    return fixed_point(f, start, *inputs, solver=FixedPoint(), stop=stop, **options)


def test_the_gradient_is_right_from_far_fewer_products():
    (rates, x), gain, rows = mixed_batch(), torch.ones((), requires_grad=True), []

    def f(z, rates, x):
        if z.requires_grad:
            z.register_hook(lambda gradient: rows.append(len(gradient)))
        return rates * z + gain * x

    solution, weights = solve(f, rates, x), torch.randn(6, WIDTH, dtype=torch.float64)
    gradients = torch.autograd.grad(solution.value, (rates, x, gain), weights)
    expected = torch.autograd.grad(gain * x / (1 - rates), (rates, x, gain), weights)
    for gradient, truth in zip(gradients, expected, strict=True):
        assert_near(gradient, truth, 1e-5)
    adjoint = solution.adjoint
    assert adjoint.converged.all()
    assert adjoint.steps.argmax() == 1
    assert_near(adjoint.value, weights / (1 - rates), 1e-6)
    assert sum(rows) < 0.3 * 6 * adjoint.steps.max()


def test_second_derivatives_are_right():
    rates, x = mixed_batch()
    found = solve(lambda z, a, x: a * z + x, rates, x, backward=IFT(order=2)).value
    curvatures = []
    for value in (found, x / (1 - rates)):
        (slope,) = torch.autograd.grad(value.sum(), rates, create_graph=True)
        curvatures += torch.autograd.grad(slope.sum(), rates)
    assert_near(*curvatures, 1e-5)


def test_a_closure_may_change_before_the_backward_pass():
    (rates, x), factor = mixed_batch(), 1.0
    value = solve(lambda z, a, x: factor * a * z + x, rates, x).value
    factor = 0.0
    assert_near(torch.autograd.grad(value.sum(), x)[0], (1 / (1 - rates)).expand_as(x), 1e-6)


def test_dropout_keeps_its_mask():
    (rates, x), dropout = mixed_batch(), Dropout(0.5)
    value = solve(lambda z, a, x: a * z + dropout(x), rates, x).value
    assert_near(torch.autograd.grad(value.sum(), x)[0] * x, value, 1e-6)


def test_a_failure_names_the_row_of_the_whole_batch():
    backward = IFT(FixedPoint(), Stop(max_steps=30))
    value = solve(lambda z, a, x: a * z + x, *mixed_batch(), backward=backward).value
    with pytest.raises(ConvergenceError, match=r"1 of 6 samples \(first: row 1\)"):
        value.sum().backward()
