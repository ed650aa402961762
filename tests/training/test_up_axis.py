"""A model that does not follow rotations keeps to the up axis of its training data."""

from dataclasses import replace

import pytest
import torch

from implicitmotion import evaluate, fit, load
from implicitmotion.data.synthetic import synthetic_clips
from implicitmotion.models import ProgressiveTransformer

CLIPS = synthetic_clips(3, seconds=1)


def z_up(clip):
    x, y, z = clip.positions.unbind(-1)
    return replace(clip, positions=torch.stack([x, -z, y], -1))


def train(clips, out=None):
    torch.manual_seed(0)
    model = ProgressiveTransformer(CLIPS[0].skeleton, 5, 4, width=8, depth=1, entries=0)
    return fit(model, clips, out, steps=5, recipe=replace(model.recipe, batch=4), progress=False)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    train(CLIPS, folder := tmp_path_factory.mktemp("run"))
    return load(folder)


def test_the_axis_is_recorded(model):
    assert (model.up_axis, train([*map(z_up, CLIPS)]).up_axis) == ("+y", "+z")


def test_clips_with_another_axis_are_turned_for_scoring(model):
    with pytest.warns(UserWarning, match=r"so that \+y is up"):
        turned = evaluate(model, [*map(z_up, CLIPS)])
    assert turned.mpjpe == pytest.approx(evaluate(model, CLIPS).mpjpe, rel=1e-5)


def test_a_clip_with_another_axis_is_turned_for_training(model):
    with pytest.warns(UserWarning, match="Turned clip 2 so"):
        mixed = train([*CLIPS[:2], z_up(CLIPS[2])])
    torch.testing.assert_close(mixed.state_dict(), model.state_dict())
