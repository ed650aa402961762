import json
import random

import pytest

from implicitmotion.data import Skeleton
from implicitmotion.data.rigs import HUMANOID, match_humanoid, match_joints
from tests.rigs.conventions import CONVENTIONS, build


def matched_names(skeleton, mapping=None):
    return [skeleton.names[joint] for joint in match_humanoid(skeleton, mapping)]


def without(skeleton, *parts):
    return skeleton.subset(name for name in skeleton.names if not name.endswith(parts))


@pytest.mark.parametrize("convention", CONVENTIONS)
def test_every_convention_matches_in_any_joint_order(convention):
    skeleton, expected = build(convention)
    assert matched_names(skeleton) == expected
    shuffled = random.Random(0).sample(skeleton.names, len(skeleton))
    assert matched_names(skeleton.subset(shuffled)) == expected


@pytest.mark.parametrize("convention", ["mixamo", "smpl", "xsens", "unreal", "kinect", "openpose"])
def test_names_suffice_without_a_tree(convention):
    skeleton, expected = build(convention)
    assert matched_names(Skeleton(skeleton.names, [-1] * len(skeleton))) == expected


@pytest.mark.parametrize(
    ("removed", "missing"),
    [
        (["LeftHand"], "left_wrist"),
        (["RightForeArm"], "right_elbow"),
        (["LeftLeg"], "left_knee"),
        (["LeftUpLeg"], "left_hip"),
        (["Foot"], "left_ankle, right_ankle"),
        (["Head", "HeadTop_End"], "head"),
    ],
)
def test_a_refusal_names_exactly_the_missing_joints(removed, missing):
    with pytest.raises(ValueError, match=f"no joint for {missing}, which"):
        match_humanoid(without(build("mixamo")[0], *removed))


def test_a_mapping_file_names_what_cannot_be_guessed(tmp_path):
    skeleton, expected = build("mixamo")
    anonymous = Skeleton([f"Bone.{joint}" for joint in range(len(skeleton))], skeleton.parents)
    with pytest.raises(ValueError, match="pelvis, left_hip"):
        match_humanoid(anonymous)
    joints = skeleton.indices(expected)
    path = tmp_path / "rig.json"
    path.write_text(json.dumps({role: f"Bone.{j}" for role, j in zip(HUMANOID.names, joints, strict=True)}))
    assert match_humanoid(anonymous, path) == joints


def test_a_partial_mapping_overrides_only_its_own_joints():
    skeleton, expected = build("smpl")
    changed = matched_names(skeleton, {"left_wrist": "left_hand"})
    assert changed == [name.replace("left_wrist", "left_hand") for name in expected]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("left_knee: x", "not a joint mapping"),
        ('["left_knee"]', "not a joint mapping"),
        ('{"left_knee": 3}', "not a joint mapping"),
        ('{"LeftLeg": "left_knee"}', "keys must be the model's joints"),
        ('{"left_knee": "left_kne"}', "no joint 'left_kne'"),
        ('{"left_wrist": "left_hand", "right_wrist": "left_hand"}', "left_wrist and right_wrist"),
    ],
)
def test_a_bad_mapping_is_explained(tmp_path, text, message):
    (tmp_path / "rig.json").write_text(text)
    with pytest.raises(ValueError, match=message):
        match_humanoid(build("smpl")[0], tmp_path / "rig.json")


def test_other_models_match_by_exact_names():
    skeleton, _ = build("daz")
    assert match_joints(skeleton.subset([7, 2, 3]), skeleton) == [7, 2, 3]
    with pytest.raises(ValueError, match="no joint for abdomen"):
        match_joints(skeleton.subset(["abdomen", "neck"]), build("smpl")[0])
