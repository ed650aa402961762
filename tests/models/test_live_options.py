"""A model that takes gaps, says how sure it is and gives samples."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import ortho_group

from implicitmotion import fit, load, save
from implicitmotion.data import Windows
from implicitmotion.data.rigs import HUMANOID
from implicitmotion.models import MotionDEQ
from implicitmotion.training import RECIPES, Recipe
from implicitmotion.training.inputs import as_dataset
from implicitmotion.training.objective import Objective, energy_score, radius_loss, sliding_loss
from tests.models.small import FUTURE, LEGS, PAST, leg_clips, small_deq, wandering


def live_deq():
    return small_deq(body=16, missing=True, uncertainty=True).eval()


@settings(max_examples=5, derandomize=True, deadline=None)
@given(st.integers(0, 1000))
def test_forecast_radius_and_each_sample_follow_turns_mirrors_shifts_and_units(seed):
    model = live_deq().double()
    torch.manual_seed(seed)
    history, codes = wandering(dtype=torch.float64), torch.randn(2, 3, model.code_size)
    history[0, :, 3:], history[1, -1, 2], history[1, 1] = torch.nan, torch.nan, torch.nan
    matrix = 40 * torch.tensor(ortho_group.rvs(3, random_state=seed))
    with torch.no_grad():
        plain, moved = model(history, codes=codes), model(history @ matrix + 7, codes=codes)
    torch.testing.assert_close(moved.positions, plain.positions @ matrix + 7)
    torch.testing.assert_close(moved.samples, plain.samples @ matrix + 7)
    torch.testing.assert_close(moved.radius, 40 * plain.radius)
    assert plain.samples.shape == (2, 3, FUTURE, len(LEGS), 3)
    assert (plain.samples[:, 0] != plain.samples[:, 1]).all()


def test_codes_leave_the_single_forecast_alone_and_their_losses_train_only_the_heads():
    model, history = live_deq(), wandering()
    forecast = model(history, codes=torch.randn(2, 2, model.code_size))
    assert torch.equal(forecast.positions, model(history).positions)
    truth = wandering(frames=FUTURE)
    loss = energy_score(forecast.samples, truth).sum()
    (loss + radius_loss(forecast.radius, forecast.positions, truth)).backward()
    trained = {name for name, weight in model.named_parameters() if weight.grad is not None}
    assert trained == {f"uncertainty.{name}" for name, _ in model.uncertainty.named_parameters()}


def test_wrong_codes_and_an_empty_window_are_refused():
    with pytest.raises(ValueError, match="gives no samples"):
        small_deq()(wandering(), codes=torch.randn(2, 1, 32))
    with pytest.raises(ValueError, match=r"\(2 windows, samples, 32\)"):
        live_deq()(wandering(), codes=torch.randn(2, 32))
    with pytest.raises(ValueError, match="no finite position"):
        live_deq()(wandering() * torch.nan)
    for option in ("body", "missing", "uncertainty"):
        with pytest.raises(ValueError, match="fast preset"):
            MotionDEQ(LEGS, preset="paper", **{option: 1})


def test_the_pinball_loss_is_least_at_the_ninth_decile():
    truth = torch.zeros(1000, 1, 1, 3)
    truth[:, 0, 0, 1] = torch.arange(1.0, 1001)
    radii = torch.arange(800.5, 1000, 10)
    losses = torch.stack([radius_loss(radius, torch.zeros_like(truth), truth) for radius in radii])
    assert radii[losses.argmin()] == 900.5


def test_the_energy_score_of_a_normal_has_its_closed_form():
    torch.manual_seed(0)
    score = energy_score(torch.randn(20_000, 3, 1, 1, 1), torch.randn(20_000, 1, 1, 1))
    assert float(score.mean()) == pytest.approx(torch.pi**-0.5, rel=0.03)


def test_only_a_joint_at_rest_counts_as_sliding():
    time = torch.arange(5.0).view(1, 5, 1, 1)
    truth = time * torch.tensor([[0.0, 0, 0], [10, 0, 0]])
    assert sliding_loss(truth + time * torch.tensor([0.0, 3, 4]), truth, unit=10) == 5 / 10 / 2


def test_training_shows_gaps_only_to_a_model_that_takes_them():
    for model, expected in ((live_deq(), True), (small_deq(), False)):
        shown = []
        model.register_forward_pre_hook(lambda _, inputs, shown=shown: shown.append(inputs[0]))
        loss = Objective(model, model.recipe)(wandering(64), wandering(64, FUTURE))
        assert loss.isfinite()
        assert bool(shown[0].isnan().any()) == expected


def test_training_calibrates_the_radius_and_the_samples_and_saves_them(tmp_path):
    model, (history, truth) = live_deq(), Windows(leg_clips(seed=1), PAST, FUTURE)[::2]
    codes = torch.randn(len(history), 4, model.code_size)
    before = energy_score(model(history, codes=codes).samples, truth).mean()
    recipe = Recipe(
        batch=32, blend=0, reverse=0, mirror=0, speed_change=0, gaps=0, dropout=0, precision="float32"
    )
    save(fit(model, leg_clips(8), steps=60, recipe=recipe, progress=False), tmp_path / "model.safetensors")
    with torch.no_grad():
        forecast = load(tmp_path / "model.safetensors")(history, codes=codes)
    assert 0.8 < ((forecast.positions - truth).norm(dim=-1) < forecast.radius).float().mean() < 0.98
    assert energy_score(forecast.samples, truth).mean() < 0.7 * before


def test_defaults_follow_the_amount_of_data():
    recipe = RECIPES["motiondeq"]
    assert recipe.for_data(34_000) == recipe
    middling, large = recipe.for_data(100_000), recipe.for_data(800_000)
    assert (middling.dropout, middling.batch) == (0.1, 64)
    assert (large.dropout, large.blend, large.weight_decay, large.batch) == (0, 0, 0.025, 256)
    drawn = large.default_steps(800_000) * large.batch, recipe.default_steps(50_000) * recipe.batch
    assert drawn[0] / drawn[1] == pytest.approx(16 ** (1 / 3), rel=0.01)
    assert large.for_data(800_000) == large
    assert not any(MotionDEQ.default_options(LEGS, 34_000, {}).values())
    assert all(MotionDEQ.default_options(HUMANOID, 800_000, {}).values())


@torch.no_grad()
def test_widening_scales_the_radius_and_leaves_the_samples():
    model, history, codes = live_deq().double(), wandering(dtype=torch.float64), torch.randn(2, 3, 32)
    before = model(history, codes=codes)
    model.uncertainty.widen(1.5)
    after = model(history, codes=codes)
    torch.testing.assert_close(after.radius, 1.5 * before.radius)
    torch.testing.assert_close(after.samples, before.samples)


@pytest.mark.parametrize(("factor", "share"), [(1e-3, 0.9), (1e3, 1.0)])
def test_fit_widens_a_radius_to_hold_nine_tenths_of_validation_and_never_narrows_one(factor, share):
    model, dataset = live_deq(), as_dataset(leg_clips(), PAST + FUTURE)
    model.uncertainty.widen(factor)
    fit(model, dataset, steps=1, progress=False)
    windows = dataset.windows("validation", PAST, FUTURE)
    history, truth = windows[torch.arange(len(windows))]
    forecast = model(history)
    held = (forecast.positions - truth).norm(dim=-1) <= forecast.radius
    assert float(held.float().mean()) == pytest.approx(share, abs=0.005)
