"""Problems that the tests of the solvers, the gradients and the layer share."""

from dataclasses import dataclass

import pytest
import torch
from torch import nn

from implicitmotion.solvers import GMRES, Anderson, Broyden, FixedPoint, Run, Solver

NONLINEAR = [FixedPoint(), FixedPoint(0.7), Anderson(), Anderson(3, 0.8), Broyden(), Broyden(4, True)]
each_solver = pytest.mark.parametrize("solver", [*NONLINEAR, GMRES()], ids=repr)
each_nonlinear_solver = pytest.mark.parametrize("solver", NONLINEAR, ids=repr)


class Cell(nn.Module):
    """`tanh(W z + b + x)` with `|W| = gain`."""

    def __init__(self, width=6, gain=0.7, dtype=torch.float64):
        super().__init__()
        self.linear = nn.Linear(width, width, dtype=dtype)
        with torch.no_grad():
            self.linear.weight *= gain / torch.linalg.matrix_norm(self.linear.weight, 2)

    def forward(self, z, x):
        return torch.tanh(self.linear(z) + x)


@dataclass(frozen=True)
class HeavyBall(Solver):
    def start(self, first):
        return HeavyBallRun(first.z)


class HeavyBallRun(Run):
    def __init__(self, z):
        self.previous = z

    def propose(self, evaluation):
        velocity, self.previous = evaluation.z - self.previous, evaluation.z
        return evaluation.fz + 0.1 * velocity


def problem(batch=5, width=6, dtype=torch.float64):
    """A cell, a start, and inputs that run from hard to easy."""
    x = torch.randn(batch, width, dtype=dtype) * torch.logspace(-1, 1, batch, dtype=dtype)[:, None]
    return Cell(width, dtype=dtype), torch.zeros_like(x), x.requires_grad_()


def unroll(f, z, *inputs, steps=120):
    for _ in range(steps):
        z = f(z, *inputs)
    return z


def residual(f, z, *inputs):
    image = f(z, *inputs)
    return (image - z).norm(dim=1) / image.norm(dim=1)


def assert_near(actual, expected, rtol):
    """Closeness in norm, which holds at any scale."""
    error = ((actual - expected).double().norm() / expected.double().norm()).item()
    assert error <= rtol, f"relative error {error:.1e}"
