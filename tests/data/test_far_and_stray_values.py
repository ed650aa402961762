from dataclasses import replace

import pytest
import torch

from implicitmotion.data import Clip, Motion, select_joints, unify
from implicitmotion.data.splits import refuse_leaks
from tests.models.small import LEGS, leg_clips


def named(motions):
    return [Clip(str(number), "all", motion) for number, motion in enumerate(motions)]


def test_map_coordinates_keep_their_digits_and_their_joints():
    far = [replace(clip, positions=clip.positions.double() / 1000 + 4e6) for clip in leg_clips(2)]
    unified = [clip.motion for clip in unify(named(far))]
    assert unified[0].positions.equal(far[0].positions)
    assert len(select_joints(unified).predicted) == len(LEGS)


def test_a_stray_value_is_a_gap_and_costs_no_joint():
    clips = leg_clips(2)
    clips[1].positions[7, 2, 0] = 999999999
    assert len(select_joints(clips).predicted) == len(LEGS)
    with pytest.warns(UserWarning, match="left_ankle in frame 7"):
        assert unify(named(clips))[1].motion.gaps.nonzero().tolist() == [[7, 2]]


def test_one_repeat_is_found_among_many_clips_with_few_comparisons(monkeypatch):
    positions, compared, allclose = torch.randn(400, 12, len(LEGS), 3), [], torch.allclose
    positions[:, 6] = 0  # A pose that every take passes through.
    positions[-1] = positions[17] + 1e-4
    clips = named(Motion(take, 30, LEGS) for take in positions)
    monkeypatch.setattr(
        torch, "allclose", lambda *pair, **rest: compared.append(1) or allclose(*pair, **rest)
    )
    with pytest.raises(ValueError, match=r": 17 \(train\) = 399 \(test\)\."):
        refuse_leaks({"train": clips[:300], "test": clips[300:]})
    assert len(compared) < 400
