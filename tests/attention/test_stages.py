import pytest
from hypothesis import given

from implicitmotion.attention import skeleton_stages
from tests.attention.skeletons import HAND, HUMANOID, MARKERS, QUADRUPED, forests, from_chains


@pytest.mark.parametrize(
    ("skeleton", "expected"),
    [
        (
            HUMANOID,
            [
                "hips spine chest",
                "neck l_shoulder r_shoulder l_knee r_knee",
                "head l_elbow r_elbow l_ankle r_ankle",
                "l_wrist r_wrist",
            ],
        ),
        (
            HAND,
            ["wrist", "thumb1 index1 middle1 ring1", "thumb2 index2 middle2 ring2", "index3 middle3 ring3"],
        ),
        (
            QUADRUPED,
            [
                "pelvis back withers",
                "neck l_fore r_fore l_hind r_hind tail1",
                "skull l_paw r_paw l_hock r_hock tail2",
                "jaw ear",
            ],
        ),
        (MARKERS, ["a b c"]),
        (from_chains("a b c", "d e"), ["a d", "b e", "c"]),
    ],
    ids=["humanoid", "hand", "quadruped", "markers", "chains"],
)
def test_the_torso_comes_first_and_then_one_bone_at_a_time(skeleton, expected):
    assert [" ".join(skeleton.names[j] for j in stage) for stage in skeleton_stages(skeleton)] == expected


@given(forests())
def test_every_joint_has_one_stage_which_follows_its_parents(skeleton):
    stages = skeleton_stages(skeleton)
    assert sorted(sum(stages, ())) == list(range(len(skeleton)))
    stage_of = {joint: index for index, stage in enumerate(stages) for joint in stage}
    for joint, parent in enumerate(skeleton.parents):
        if parent < 0:
            assert stage_of[joint] == 0
        else:
            assert stage_of[joint] == stage_of[parent] + 1 or stage_of[joint] == stage_of[parent] == 0


def test_the_other_orders_reverse_and_merge_the_stages():
    assert skeleton_stages(HAND, "inward") == skeleton_stages(HAND)[::-1]
    assert skeleton_stages(HAND, "together") == (tuple(range(len(HAND))),)


def test_an_unknown_order_lists_the_known_ones():
    with pytest.raises(ValueError, match="outward, inward, together; got 'sideways'"):
        skeleton_stages(HAND, "sideways")
