import pytest
import torch

from implicitmotion.data import Clip, JointSelection, Windows
from tests.data.samples import assert_same, sway


def test_windows_are_slices_that_never_span_two_clips():
    clips = [Clip("a", "walk", sway(8)), Clip("b", "sit", sway(4)), Clip("c", "run", sway(6, seed=1))]
    windows = Windows(clips, 2, 3, joints=["right_knee", "hips"])
    history, future = windows[torch.tensor([3, 5])]
    assert (len(windows), windows.actions) == (6, ("walk", "run"))
    assert windows.action.tolist() == [0, 0, 0, 0, 1, 1]
    assert_same(history[0], clips[0].motion.positions[3:5, [2, 0]])
    assert_same(future[1], clips[2].motion.positions[3:6, [2, 0]])
    assert windows.frames.shape == (18, 2, 3)
    assert [len(history) for history, _ in torch.utils.data.DataLoader(windows, batch_size=4)] == [4, 2]


def test_windows_that_touch_a_gap_are_left_out_and_counted():
    motion = sway(20)
    motion.positions[10, 1, 0] = torch.nan
    windows = Windows([motion], 2, 3)
    assert (len(windows), windows.skipped) == (11, 5)
    assert torch.cat(windows[:], 1).isfinite().all()
    assert Windows([motion], 2, 3, joints=[0]).skipped == 0


def test_windows_move_to_a_device():
    windows = Windows([sway()], 2, 3)
    assert windows.to("meta")[:4][0].device.type == "meta"
    assert windows[:4][0].device.type == "cpu"


def test_windows_refuse_what_they_cannot_cut():
    with pytest.raises(ValueError, match="cannot start at frame 56"):
        Windows([sway()], 2, 3, starts=[[55, 56]])
    with pytest.raises(ValueError, match="unify"):
        Windows([sway(), sway(fps=60)], 2, 3)
    with pytest.raises(ValueError, match="past=0"):
        Windows([sway()], 0, 3)


def test_expanding_reads_only_constant_joints_from_the_truth():
    prediction, last = torch.randn(2, 5, 2, 3), torch.randn(2, 1, 4, 3)
    full = JointSelection(4, constant=(1,), copied=((0, 3),)).expand(prediction, last)
    assert_same(full[:, :, [2, 3, 0]], prediction[:, :, [0, 1, 1]])
    assert_same(full[:, :, 1], last[:, :, 1].expand(2, 5, 3))
