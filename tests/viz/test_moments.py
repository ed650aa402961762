import pytest
import torch

from implicitmotion import load, predict
from implicitmotion.data import Motion
from implicitmotion.data.synthetic import synthetic_clips
from implicitmotion.models import Forecast, Forecaster
from implicitmotion.viz import view

WALK = synthetic_clips(1, seconds=3)[0]


class Unsure(Forecaster):
    """Holds the last pose, give or take 70."""

    code_size = 3

    def __init__(self):
        super().__init__(WALK.skeleton, past=20, future=10, options={})

    def forward(self, history, codes=None):
        held = history[:, -1:].expand(-1, self.future, -1, -1)
        samples = None if codes is None else held[:, None] + codes[:, :, None, None]
        return Forecast(held, radius=torch.full(held.shape[:3], 70.0), samples=samples)


def times(viewer):
    return [moment.at for moment in viewer.moments]


def test_each_moment_is_what_predict_gives_there():
    model = load("humanoid")
    viewer = view(model, WALK, 1.1, moments=[2.5, 0.6], seconds=0.8)
    assert times(viewer) == [0.6, 1.1, 2.5]
    assert viewer.first == 1
    for moment, frame in zip(viewer.moments, [18, 33, 75], strict=True):
        assert torch.equal(moment.forecast.positions, predict(model, WALK, moment.at, seconds=0.8).positions)
        assert torch.equal(moment.observed.positions[-1], WALK.positions[frame - 1])
        assert torch.equal(moment.truth.positions, WALK.positions[frame : frame + 24])


def test_a_moment_that_cannot_be_forecast_is_left_out_unless_asked_for():
    positions = synthetic_clips(1, seconds=12)[0].positions
    positions[100:160] = torch.nan
    clip = Motion(positions, 30, WALK.skeleton)
    assert times(view(Unsure(), clip)) == [1, 2, 3, 6, 7, 8, 9, 10, 11, 12]
    with pytest.raises(ValueError, match="gap"):
        view(Unsure(), clip, moments=[5])


def test_a_long_clip_gets_few_moments():
    clip = Motion(WALK.positions[:1].expand(30 * 3600, -1, -1), 30, WALK.skeleton)
    assert times(view(Unsure(), clip)) == list(range(240, 3601, 240))


def test_a_warning_is_noted_on_its_own_moment_and_raised_for_the_chosen_one_only(recwarn):
    clip = Motion(
        torch.cat([WALK.positions[:12] * 0 + WALK.positions[0] + 900, WALK.positions]), 30, WALK.skeleton
    )
    early, late = view(Unsure(), clip, 2, moments=[0.8]).moments
    assert "calibration pose" in early.notes[0]
    assert not late.notes
    assert not recwarn
    with pytest.warns(UserWarning, match="calibration pose"):
        view(Unsure(), clip, 0.8, moments=[])


def test_a_users_model_is_named_and_shows_its_radius_and_samples():
    viewer = view(Unsure(), WALK, 2, samples=3, seed=0)
    assert "Model: Unsure" in viewer.html()
    assert {(len(moment.samples), float(moment.radius.mean())) for moment in viewer.moments} == {(3, 70)}
