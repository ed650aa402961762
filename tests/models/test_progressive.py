import pytest
import torch
from torch.testing import assert_close

from implicitmotion.models.progressive import ProgressiveTransformer
from tests.attention.skeletons import HAND, HUMANOID, MARKERS, QUADRUPED, from_chains


def build(skeleton=HUMANOID, **options):
    model = ProgressiveTransformer(skeleton, past=4, future=6, width=16, **options)
    motion = torch.randn(8, 1, len(skeleton), 3) + 0.02 * torch.randn(8, 10, len(skeleton), 3).cumsum(1)
    return model, *motion.split([4, 6], dim=1)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"entries": 0},
        {"order": "together"},
        {"order": "inward"},
        {"angles": True},
        {"skeleton": HAND},
        {"skeleton": QUADRUPED},
        {"skeleton": MARKERS},
    ],
    ids=["full", "no dictionary", "together", "inward", "angles", "hand", "quadruped", "markers"],
)
@pytest.mark.parametrize("autocast", [False, True])
def test_every_parameter_trains(options, autocast):
    model, history, future = build(**options)
    model.calibrate(history, future)
    with torch.autocast("cpu", torch.bfloat16, enabled=autocast):
        positions = model(history).positions
    assert positions.dtype == torch.float32
    (positions - future).norm(dim=-1).mean().backward()
    for name, parameter in model.named_parameters():
        assert parameter.grad.isfinite().all(), name
        assert parameter.grad.abs().max() > 1e-9, name


def test_a_forecast_follows_a_shift_and_a_change_of_unit():
    model, history, _ = build()
    model, history, shift = model.double(), history.double(), torch.tensor([5.0, -300.0, 40.0])
    assert_close(model(1000 * history + shift).positions, 1000 * model(history).positions + shift)


def test_angles_reach_the_network_as_they_are():
    model, history, future = build(angles=True)
    model.calibrate(history, future)
    assert_close(model.speed, history.diff(dim=1).norm(dim=-1).mean())
    seen = []
    model.encoder.register_forward_pre_hook(lambda _, inputs: seen.extend(inputs))
    model(history)
    assert_close(seen[0], model.codec.encode(history, model.speed))


def test_a_forecast_does_not_depend_on_its_batch_or_on_grad_mode():
    model, history, _ = build()
    together = model(history).positions
    with torch.inference_mode():
        assert_close(model(history[3:4]).positions, together[3:4])


@pytest.mark.parametrize("skeleton", [HUMANOID, from_chains("point")], ids=["body", "point"])
def test_data_at_rest_gives_finite_forecasts_and_gradients(skeleton):
    model = build(skeleton)[0]
    history, future = torch.randn(2, 1, len(skeleton), 3).expand(-1, 10, -1, -1).split([4, 6], dim=1)
    model.calibrate(history, future)
    model(history).positions.sum().backward()
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())


def test_the_options_rebuild_the_model():
    model, history, _ = build(heads=2, depth=1, coefficients=4, entries=3, order="inward", angles=True)
    rebuilt = ProgressiveTransformer(HUMANOID, 4, 6, **model.options)
    rebuilt.load_state_dict(model.state_dict())
    assert torch.equal(rebuilt(history).positions, model(history).positions)
