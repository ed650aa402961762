import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

from implicitmotion.data import (
    Motion,
    Skeleton,
    euler_angles,
    forward_kinematics,
    rotation_matrices,
    split_sides,
)
from tests.data.samples import BODY, assert_same, sway


def test_parents_may_follow_their_children():
    skeleton = Skeleton(["toe", "hips", "knee", "prop"], np.array([2, -1, 1, -1]))
    assert skeleton.depths == (2, 0, 1, 0)
    assert skeleton.subset(["toe", "prop", "hips"]) == Skeleton(["toe", "prop", "hips"], [2, -1, -1])
    assert {skeleton: 1}[skeleton.subset(range(4))] == 1


@pytest.mark.parametrize(
    ("names", "parents", "message"),
    [
        ("ab", [-1], "2 names"),
        ("aa", [-1, 0], "repeat"),
        ("ab", [-1, 2], "parent 2"),
        ("ab", [1, 0], "cycle"),
    ],
)
def test_a_broken_tree_is_refused(names, parents, message):
    with pytest.raises(ValueError, match=message):
        Skeleton(names, parents)


def test_an_unknown_joint_gets_suggestions():
    with pytest.raises(ValueError, match=r"LeftKnee.*left_knee"):
        BODY.subset(["LeftKnee"])


PAIRS = (
    "LeftArm RightArm, left_hip right_hip, handLeft handRight, LEFTLEG RIGHTLEG, leftEye rightEye, "
    "mixamorig:LeftUpLeg mixamorig:RightUpLeg, rig_l:LeftFoot rig_l:RightFoot, "
    "thigh_l thigh_r, foot.L foot.R, LASI RASI, LIPS RIPS, "
    "L_Femur R_Femur, lShldr rShldr, LHipJoint RHipJoint, lfemur rfemur, lankle rankle, "
    "ASISl ASISr, HandL HandR, toe.L.001 toe.R.001, Sub:LLFC Sub:RLFC, lRing1 rRing1, LtKnee RtKnee, "
    "Bip01-L-Calf Bip01-R-Calf, LAnkleMedial RankleMedial, LeftToeBase_end RightToeBase_end, l_ear r_ear"
)
STRANGERS = (
    "leg reg lower rower Ring Ling root loot ROOT LOOT lip rip L5 CLAVl CLAVm STYLr Collar Cleft Bright"
)


def test_sides_pair_in_every_convention_and_nothing_else_does():
    paired = PAIRS.replace(",", "").split()
    names = paired + STRANGERS.split()
    mirror = Skeleton(names, [-1] * len(names)).mirror
    expected = [names[index ^ 1] for index in range(len(paired))] + STRANGERS.split()
    assert [names[partner] for partner in mirror] == expected
    sides = [split.side for split in split_sides(names)]
    assert sides == ["left", "right"] * (len(paired) // 2) + [None] * len(STRANGERS.split())


def test_motion_checks_its_shape_and_rate():
    assert Motion(np.ones((4, 3, 3), np.int16)[::-1], 30, BODY).positions.dtype == torch.float32
    with pytest.raises(ValueError, match=r"\(frames, 3, 3\)"):
        Motion(torch.zeros(4, 2, 3), 30, BODY)
    with pytest.raises(ValueError, match="frame rate"):
        Motion(torch.zeros(4, 3, 3), float("nan"), BODY)


@pytest.mark.parametrize(
    ("old", "new", "frames"), [(120, 30, 61), (100, 30, 61), (24, 60, 121), (30, 30, 61)]
)
def test_resampling_follows_the_underlying_motion(old, new, frames):
    resampled, expected = sway(2 * old + 1, old).resample(new), sway(frames, new)
    assert_same(resampled.positions, expected.positions, atol=0.2)
    assert_same(resampled.positions[3:-3], expected.positions[3:-3], atol=0.002)  # where the cubic applies


def test_resampling_neither_fills_nor_spreads_a_gap():
    motion = sway(11, 10)
    motion.positions[5, 1] = torch.nan
    assert motion.resample(20).gaps.nonzero().tolist() == [[9, 1], [10, 1], [11, 1]]


def test_kinematics_match_a_chain_of_scipy_rotations():
    skeleton = Skeleton(["tip", "root", "middle"], [2, -1, 1])
    vectors, offsets = torch.randn(2, 5, 3, 3, dtype=torch.float64), torch.randn(3, 3, dtype=torch.float64)
    root, middle = (Rotation.from_rotvec(vectors[1, 4, joint].numpy()) for joint in (1, 2))
    tip = offsets[1].numpy() + root.apply(offsets[2].numpy()) + (root * middle).apply(offsets[0].numpy())
    assert_same(forward_kinematics(rotation_matrices(vectors), offsets, skeleton)[1, 4, 0], tip, atol=1e-12)


def test_kinematics_are_differentiable_at_rest():
    vectors, offsets = torch.zeros(3, 3, dtype=torch.float64, requires_grad=True), torch.randn(3, 3)
    assert torch.autograd.gradcheck(
        lambda r: forward_kinematics(rotation_matrices(r), offsets, BODY), vectors
    )


def test_euler_angles_are_those_of_the_inverse_rotation():
    vectors = torch.randn(50, 3, dtype=torch.float64)
    assert_same(euler_angles(vectors), Rotation.from_rotvec(-vectors.numpy()).as_euler("xyz"), atol=1e-9)
