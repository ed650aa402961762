from dataclasses import replace

import pytest
import torch

from implicitmotion.data import Clip, Motion, Skeleton, Windows
from implicitmotion.training import Recipe
from implicitmotion.training.sampling import Sampler

HANDS = Skeleton(["left_hand", "right_hand"], [-1, -1])
PLAIN = Recipe(batch=2000, mirror=0.0, reverse=0.0, speed_change=0.0, blend=0.0)


def clock(frames, start=0.0):
    """Hands at x = 1 and -2 whose y is the frame's number."""
    positions = torch.zeros(frames, 2, 3)
    positions[..., 0], positions[..., 1] = torch.tensor([1.0, -2.0]), start + torch.arange(frames)[:, None]
    return Motion(positions, 30, HANDS)


def draw(clips, equivariant=True, **settings):
    return torch.cat(
        Sampler(Windows(clips, 3, 4), replace(PLAIN, **settings), equivariant=equivariant).draw(), 1
    )


def test_actions_are_drawn_equally():
    times = draw([Clip("a", "short", clock(10)), Clip("b", "long", clock(400, 1000))])[:, 0, 0, 1]
    assert (times < 1000).float().mean() == pytest.approx(0.5, abs=0.05)


def test_retimed_windows_never_cross_a_gap_or_a_clips_end():
    gappy = clock(30)
    gappy.positions[12] = torch.nan
    rates = draw([gappy, clock(7, 500), clock(40, 1000)], speed_change=0.5, reverse=0.3)[..., 0, 1].diff()
    assert 0.5 < rates.abs().min() < 0.7
    assert 1.5 < rates.abs().max() < 1.8
    assert (rates[:, 0] < 0).float().mean() == pytest.approx(0.3, abs=0.05)


@pytest.mark.parametrize(("equivariant", "expected"), [(True, [-2, 1]), (False, [2, -1])])
def test_mirroring_swaps_sides_and_reflects_where_it_must(equivariant, expected):
    assert draw([clock(9)], equivariant, mirror=1.0)[0, 0, :, 0].tolist() == expected


def test_blending_one_body_facing_two_ways_does_not_shrink_it():
    pose, markers = torch.randn(1, 5, 3).expand(7, 5, 3), Skeleton(list("abcde"), [-1] * 5)
    clips = [Motion(pose, 30, markers), Motion(pose * torch.tensor([-1, 1, -1]) + 9, 30, markers)]
    blended = draw(clips, blend=0.5, batch=32)[:, 0]
    torch.testing.assert_close(torch.cdist(blended, blended), torch.cdist(pose[0], pose[0]).expand(32, 5, 5))
