"""Whole models trace with their default solvers, and stay adaptive on inputs harder than those traced."""

import pytest
import torch
from torch import nn

from implicitmotion import ImplicitLayer, load
from implicitmotion.equivariant import irreps
from implicitmotion.testing import randomize_weights
from tests.solvers.problems import assert_near


class Cmu(nn.Module):
    def __init__(self):
        super().__init__()
        self.model = load("cmu")

    def forward(self, history):
        forecast = self.model(history)
        return forecast.positions, forecast.solution.steps

    def example(self, speed):
        return 300 * torch.randn(2, 1, 25, 3) + speed * torch.randn(2, 10, 25, 3).cumsum(1)


class Particles(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = ImplicitLayer(randomize_weights(irreps.IrrepsCell("4x0e + 2x1o", lmax=1)))

    def forward(self, x):
        solution = self.layer(torch.zeros_like(x), x, self.layer.cell.edges(x[..., 4:7]))
        return solution.value, solution.steps

    def example(self, speed):
        return torch.randn(2, 5, 10) * speed / 10


def compiled(model, easy):
    traced = torch.compile(model, fullgraph=True, backend="eager")
    traced(easy)
    return torch.compiler.set_stance("fail_on_recompile")(traced)


def exported(model, easy):
    return torch.export.export(model, (easy,)).module()


def mapped(model, easy):
    return lambda x: [part[:, 0] for part in torch.vmap(model)(x[:, None])]


@pytest.mark.parametrize("trace", [compiled, exported, mapped])
@pytest.mark.parametrize("build", [Cmu, Particles])
@torch.no_grad()
def test_a_model_traces_with_its_solver(build, trace):
    model = build().eval()
    easy, hard = model.example(speed=0.01), model.example(speed=20)
    (value, steps), (expected, expected_steps) = trace(model, easy)(hard), model(hard)
    assert torch.equal(steps, expected_steps)
    assert not torch.equal(steps, model(easy)[1])
    assert_near(value, expected, 1e-4)
