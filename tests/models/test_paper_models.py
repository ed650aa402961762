"""The paper preset and its explicit baseline."""

import pytest
import torch
from hypothesis import given, settings
from torch.nn.utils import parametrize
from torch.testing import assert_close

from benchmarks import literal
from benchmarks.measure import peak_memory
from implicitmotion.data import Skeleton
from implicitmotion.models.eqmotion import EqMotion
from implicitmotion.models.motion_deq import MotionDEQ
from implicitmotion.solvers import Stop
from implicitmotion.testing import assert_equivariant, isometries, motions, randomize_weights

SMALL = {"channels": 6, "features": 8}


def chain(joints):
    return Skeleton([f"joint{index}" for index in range(joints)], range(-1, joints - 1))


def implicit(joints=5, **options):
    return MotionDEQ(chain(joints), 10, 10, "paper", **options)


def explicit(joints=5, **options):
    return EqMotion(chain(joints), 10, 10, **options)


def drifting(batch=2, joints=5):
    return torch.randn(batch, 1, joints, 3) + 0.02 * torch.randn(batch, 10, joints, 3).cumsum(1)


def test_the_preset_has_the_papers_settings():
    model = implicit(25)
    assert sum(parameter.numel() for parameter in model.parameters()) < 300_000
    linear_maps = [part for part in model.layer.cell.modules() if isinstance(part, torch.nn.Linear)]
    assert all(map(parametrize.is_parametrized, linear_maps))
    forecast = model(drifting(1, 25))
    assert [part.shape[-1] for part in forecast.solution.value] == [72, 64]
    assert len(forecast.iterates) == 3


@pytest.mark.parametrize("build", [implicit, explicit])
def test_every_parameter_trains(build):
    model = build(**SMALL)
    model(drifting()).positions.square().sum().backward()
    assert [
        name for name, weight in model.named_parameters() if weight.grad is None or not weight.grad.any()
    ] == []


@pytest.mark.parametrize("build", [implicit, explicit])
@settings(max_examples=6)
@given(motions(10, 5), isometries())
def test_forecasts_are_equivariant(build, history, move):
    model = randomize_weights(build(**SMALL)).double().eval()
    with torch.no_grad():
        assert_equivariant(model, history, under=move)


def test_explicit_model_equals_the_literal_one():
    model, history = randomize_weights(explicit(**SMALL)).double(), drifting().double()
    assert_close(model(history).positions, literal.explicit_model(model, history))


def test_fixed_point_and_gradient_equal_the_literal_recipe_on_torchdeq():
    model, history = randomize_weights(implicit(**SMALL)).double(), drifting().double()
    forecasts = literal.implicit_model(model, history)
    ours = model(history, stop=Stop(rtol=1e-10)).positions
    gradients = [
        torch.autograd.grad(each.sin().sum(), list(model.parameters())) for each in (ours, forecasts[-1])
    ]
    assert len(forecasts) == 4
    assert_close(ours, forecasts[-1], rtol=0, atol=1e-5)
    assert_close(*gradients, rtol=1e-4, atol=1e-4)


def test_training_memory_is_flat_in_iterations_and_below_the_explicit_models():
    history, sizes = drifting(4, 16), {"channels": 16, "features": 16}

    def memory(model, **options):
        return peak_memory(lambda: model(history, **options).positions.sum().backward())

    few, many = (
        memory(implicit(16, corrections=0, **sizes), stop=Stop(rtol=0, max_steps=steps, strict=False))
        for steps in (6, 18)
    )
    assert many < 1.05 * few
    assert many < memory(explicit(16, **sizes))
