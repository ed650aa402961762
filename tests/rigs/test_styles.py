import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from implicitmotion.data.rigs import HUMANOID
from implicitmotion.data.rigs.humanoid import ANKLES, ELBOWS, HIPS, PELVIS, SHOULDERS, WRISTS
from implicitmotion.data.rigs.styles import hold_poses, make_gestures, run_in_place
from implicitmotion.data.synthetic import synthetic_clips

WALK = synthetic_clips(1, seconds=1.5)[0].subset(HUMANOID.names).positions.double().expand(40, -1, -1, -1)
each_style = pytest.mark.parametrize("style", [make_gestures, run_in_place])


def travel(windows, joints):
    return (windows[:, -1, joints] - windows[:, 0, joints]).norm(dim=-1)


def distances(windows, joints):
    return (windows[:, :, joints, None] - windows[:, :, None, joints]).norm(dim=-1)


def test_running_in_place_keeps_the_poses_and_loses_the_travel():
    pinned = run_in_place(WALK, share=1)
    torch.testing.assert_close(pinned - pinned[:, :, :1], WALK - WALK[:, :, :1])
    assert (travel(pinned, PELVIS) < 0.2 * travel(WALK, PELVIS)).all()


def test_a_gesture_keeps_the_arms_moving_on_a_calm_body():
    calm = make_gestures(WALK, share=1)
    assert (travel(calm, HIPS + ANKLES) <= 0.3 * travel(WALK, HIPS + ANKLES)).all()
    for arm in zip(SHOULDERS, ELBOWS, WRISTS, strict=True):
        torch.testing.assert_close(distances(calm, list(arm)), distances(WALK, list(arm)))
    swings = [(x[:, :, WRISTS] - x[:, :, SHOULDERS]).std(1).norm(dim=-1) for x in (calm, WALK)]
    assert (swings[0] > 0.6 * swings[1]).all()


@each_style
@given(seed=st.integers(0, 1000))
def test_styles_follow_any_turn_shift_and_unit(style, seed):
    turn = 3 * torch.from_numpy(Rotation.random(random_state=seed).as_matrix())

    def styled(windows):
        torch.manual_seed(seed)
        return style(windows[:6], share=0.7)

    torch.testing.assert_close(styled(WALK @ turn + 5), styled(WALK) @ turn + 5)


@each_style
def test_the_other_windows_are_left_alone_and_other_skeletons_refused(style):
    assert style(WALK, share=0).equal(WALK)
    assert 10 < (style(WALK, share=0.5) == WALK).flatten(1).all(1).sum() < 30
    with pytest.raises(ValueError, match="14, 3"):
        style(torch.zeros(2, 5, 20, 3), share=1)


def test_a_held_pose_is_the_windows_first():
    assert torch.equal(hold_poses(WALK, share=0), WALK)
    assert torch.equal(hold_poses(WALK, share=1), WALK[:, :1].expand_as(WALK))
