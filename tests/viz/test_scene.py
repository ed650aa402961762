import itertools

import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

from implicitmotion.data import Motion, Skeleton
from implicitmotion.data.rigs import HUMANOID
from implicitmotion.data.synthetic import synthetic_clips
from implicitmotion.viz import Moment
from implicitmotion.viz.body import Body
from implicitmotion.viz.scene import mean_errors, stage
from tests.rigs.conventions import animate

WALK = synthetic_clips(1, seconds=4)[0]


def staged(clip, frame=10, skeleton=HUMANOID):
    """The body, and a scene whose forecast is the truth."""
    body, future = Body(clip, None, skeleton, None), clip.crop(frame, frame + 8)
    return body, stage(Moment(clip.crop(frame - 6, frame), future, future), body)


def without_tree(clip, names=None):
    names = names or clip.skeleton.names
    return Motion(clip.positions, clip.fps, Skeleton(names, [-1] * len(names)))


def bones_by_name(body, scene):
    """Each bone as the names of the joints at its ends, with None for an end between joints."""
    pose = scene.tracks["forecast"][-1]
    names = {tuple(place): name for place, name in zip(pose.round(6), body.names, strict=False)}
    return {frozenset(names.get(tuple(end)) for end in bone) for bone in pose[scene.bones].round(6)}


def tree_of(skeleton):
    pairs = zip(skeleton.names, skeleton.parents, strict=True)
    return {frozenset([name, skeleton.names[parent]]) for name, parent in pairs if parent >= 0}


def test_any_axes_and_unit_give_the_same_upright_scene():
    skeleton, positions = animate("unreal", frames=18)
    body, scene = staged(Motion(positions, 30, skeleton))
    for turn in Rotation.create_group("O").as_matrix():
        _, other = staged(Motion(positions @ torch.from_numpy(turn) / 100, 30, skeleton))
        np.testing.assert_allclose(other.tracks["truth"], scene.tracks["truth"], atol=1e-9)
    heights = dict(zip(body.names, scene.tracks["observed"][0, :, 2], strict=True))
    assert heights["head"] > 0.8 > heights["pelvis"] > 0.3 > heights["foot_l"]
    assert "ik_foot_l" not in heights


@pytest.mark.parametrize("frame", [53, 60, 68], ids=["on one side", "on the hands", "on the other side"])
def test_a_moment_in_a_cartwheel_keeps_the_clips_up_axis(frame):
    angles = 2 * np.pi * np.clip((np.arange(len(WALK)) - 45) / 30, 0, 1)
    turns = torch.from_numpy(Rotation.from_rotvec(angles[:, None] * [0, 0, 1]).as_matrix()).float()
    pelvis = WALK.positions[:, :1]
    clip = Motion(pelvis + (WALK.positions - pelvis) @ turns, 30, WALK.skeleton)
    _, scene = staged(clip, frame)
    drawn, true = scene.tracks["truth"][-1, :, 2] * scene.height, clip.positions[frame + 7, :, 1].numpy()
    np.testing.assert_allclose(drawn - drawn[0], true - true[0], atol=0.01)


def test_a_file_with_no_tree_gets_the_bones_of_its_matched_joints():
    body, scene = staged(without_tree(WALK))
    limbs = [("hip", "knee"), ("knee", "ankle"), ("shoulder", "elbow"), ("elbow", "wrist")]
    expected = {
        frozenset(f"{side}_{part}" for part in limb)
        for side, limb in itertools.product(("left", "right"), limbs)
    }
    assert expected | {frozenset(["head", None]), frozenset(["pelvis", None])} < bones_by_name(body, scene)
    assert not body.guessed
    assert bones_by_name(*staged(WALK)) == tree_of(WALK.skeleton), "a whole tree gains no bones"


def test_a_models_own_tree_serves_a_file_with_its_names():
    skeleton = Skeleton([f"point {index}" for index in range(21)], WALK.skeleton.parents)
    assert bones_by_name(*staged(without_tree(WALK, skeleton.names), skeleton=skeleton)) == tree_of(skeleton)


def test_nameless_points_get_the_bones_that_keep_their_length():
    skeleton = Skeleton("abcde", [-1, 0, 1, 1, 3])
    directions = torch.nn.functional.normalize(torch.randn(40, 5, 3), dim=-1)
    positions = torch.zeros(40, 5, 3)
    for joint, parent in list(enumerate(skeleton.parents))[1:]:
        positions[:, joint] = positions[:, parent] + directions[:, joint]
    positions[3, 2] = torch.nan
    body, scene = staged(without_tree(Motion(positions, 30, skeleton)))
    assert body.guessed
    assert bones_by_name(body, scene) == tree_of(skeleton)


@pytest.mark.parametrize(("order", "up"), [([0, 1, 2], "+y"), ([2, 0, 1], "+z")])
def test_nameless_points_stand_on_their_longer_axis(order, up):
    clip = Motion(WALK.positions[..., order], 30, Skeleton(map(str, range(21)), [-1] * 21))
    assert staged(clip)[0].up == up


def test_errors_are_in_the_clips_unit_and_on_the_same_joints_despite_gaps():
    # Each point moves 2 a frame. The forecast is 1 off for "a", and 9 off for "b".
    positions = torch.tensor([[0, 0, 0], [0, 50.0, 0]]) + torch.arange(9.0)[:, None, None] * torch.tensor(
        [2, 0, 0]
    )
    skeleton = Skeleton("ab", [-1, 0])
    forecast = Motion(positions[5:] + torch.tensor([[0, 0, 1], [0, 0, 9]]), 10, skeleton)
    positions[3, 0] = positions[6, 1] = torch.nan
    clip = Motion(positions[:8], 10, skeleton)
    scene = stage(Moment(clip.crop(0, 5), forecast, clip.crop(5)), Body(clip, None, HUMANOID, None))
    errors = mean_errors(scene, 2)
    np.testing.assert_allclose(errors["forecast"], [5, 1, 5, np.nan])
    np.testing.assert_allclose(errors["zero-velocity"], [2, 4, 6, np.nan])
    np.testing.assert_allclose(errors["constant-velocity"], [0, 0, 0, np.nan], atol=1e-9)
