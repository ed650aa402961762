import itertools
import json

import bvhio
import numpy as np
import pytest
import torch

from benchmarks import readers
from implicitmotion.data import MotionFileError, calibration_frames, read_motion
from tests.data.samples import AMC, ASF, BVH, assert_same, read_text

POSES = [[[0, 0, 0], [2, 0, 0], [2, -3, 0]], [[10, 20, 30.5], [10, 22, 30.5], [10, 22, 27.5]]]


@pytest.mark.parametrize(
    "text",
    [
        BVH,
        "\ufeff" + BVH.replace("\n", "\r\n"),
        BVH.replace("\n", "\r"),
        BVH.replace(" ", "\t").replace("\n", " \n\n"),
        BVH.replace("Hips\n{", "Hips {").replace("Leg\n  {", "Leg{").replace("rotation", "ROTATION"),
        "Take 3\n" + BVH.rstrip(),
        BVH.replace(".", ","),
    ],
    ids=["clean", "windows", "old mac", "tabs and blank rows", "braces", "title", "decimal commas"],
)
def test_bvh_gives_the_poses_worked_out_on_paper(tmp_path, text):
    motion = read_text(tmp_path, "TAKE.BVH", text, fps=120)
    assert motion.skeleton.names == ("rig:Hips", "rig:LeftLeg", "rig:LeftLeg_end")
    assert (motion.skeleton.parents, motion.fps, motion.units) == ((-1, 0, 1), 120, None)
    assert_same(motion.positions, POSES)


def bvhio_positions(path, frames):
    root = bvhio.readAsHierarchy(str(path))
    joints = [joint for joint, _, _ in root.layout()]
    poses = []
    for frame in range(frames):
        root.loadPose(frame)
        poses.append([tuple(joint.PositionWorld) for joint in joints])
    return np.array(poses)


def test_bvh_matches_bvhio_for_every_channel_order(tmp_path):
    random, text = np.random.default_rng(0), "HIERARCHY\n"
    for joint, order in enumerate([*itertools.permutations("XYZ")] * 2):
        turns, shifts = [f"{axis}rotation" for axis in order], [f"{axis}position" for axis in order]
        channels = [turns + shifts, turns, shifts + turns, turns][joint % 4]
        text += f"{'JOINT' if joint else 'ROOT'} j{joint}\n{{\nOFFSET {joint} 2 -1\n"
        text += f"CHANNELS {len(channels)} {' '.join(channels)}\n"
    text += "End Site\n{\nOFFSET 0 1 0\n}\n" + "}\n" * 12 + "MOTION\nFrames: 3\nFrame Time: 0.04\n"
    text += "".join(" ".join(map(str, row)) + "\n" for row in random.uniform(-170, 170, (3, 54)))
    motion = read_text(tmp_path, "take.bvh", text)
    assert_same(motion.positions[:, :-1], bvhio_positions(tmp_path / "take.bvh", 3), atol=2e-3)


def test_a_long_bvh_is_the_same_across_the_readers_blocks(tmp_path):
    readers.write_bvh(tmp_path / "long.bvh", 1500)  # 500 frames, three times
    positions = read_motion(tmp_path / "long.bvh").positions
    assert_same(positions[1000:], positions[:500])


def test_bvh_allows_several_roots_and_odd_names(tmp_path):
    prop = "ROOT Bip01 L Prop\n{\nOFFSET 7 8 9\nCHANNELS 0\nJOINT rig:Hips\n{\nOFFSET 1 0 0\n}\n}\nMOTION"
    motion = read_text(tmp_path, "take.bvh", BVH.replace("MOTION", prop))
    assert motion.skeleton.names[3:] == ("Bip01 L Prop", "rig:Hips_2")
    assert_same(motion.positions[1, 4], [8, 8, 9])


def test_bvh_keeps_rows_beyond_the_announced_count(tmp_path):
    with pytest.warns(UserWarning, match="announces 1 frames"):
        assert len(read_text(tmp_path, "take.bvh", BVH.replace("Frames: 2", "Frames: 1"))) == 2


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("Frames: 2", "Frames: 3", "line 20: .*3 frames.*truncated"),
        (" 90 0 0\n", "", "line 20: expected 9 values, found 6.*truncated"),
        ("30.5", "oops", "line 20: .*column 3.*oops"),
        ("30.5", "nan", "line 20: .*finite"),
        ("OFFSET 2 0 0", "OFFSET 2 0", "line 9: .*OFFSET"),
        ("CHANNELS 3 X", "CHANNELS 3 W", "line 9: .*Wrotation"),
        ("}\nMOTION", "MOTION", "line 15: expected JOINT, End Site or }"),
        ("0.008333", "-1", "line 18: .*Frame Time"),
        ("0.008333", "0", "--fps"),
        ("HIERARCHY", "<html>", "line 1: .*no BVH"),
    ],
)
def test_a_malformed_bvh_names_file_line_and_cause(tmp_path, old, new, message):
    with pytest.raises(MotionFileError, match=rf"take\.bvh.*{message}"):
        read_text(tmp_path, "take.bvh", BVH.replace(old, new))


def test_real_bvh_files_match_bvhio(real_data):
    for name, expected in json.loads((real_data / "formats/bvh_expected.json").read_text()).items():
        motion = read_motion(real_data / "formats" / name)
        assert len(motion) == expected["frames"]
        assert motion.fps == pytest.approx(1 / expected["frame_time"], rel=2e-4)
        pose = motion.subset(expected["positions"]).positions[expected["frame"]]
        assert_same(pose, list(expected["positions"].values()), atol=1e-3)
        # 10_03 was smoothed after its T-pose was added.
        assert calibration_frames(motion) == {"cmu_12_01_walk.bvh": 1, "10_03.bvh": 5}.get(name, 0)


def test_amc_gives_the_poses_worked_out_on_paper(tmp_path):
    (tmp_path / "02.ASF").write_text(ASF)
    (tmp_path / "0.asf").write_text("another subject")
    motion = read_text(tmp_path, "02_01.amc", AMC, fps=120)
    assert (motion.skeleton.names, motion.skeleton.parents) == (("root", "femur", "tibia"), (-1, 0, 1))
    # The femur's y axis is the world's -x; the root turns about fixed x, then fixed z.
    expected = [
        [[0, 0, 0], [0, -4, 0], [2, -4, 0]],
        [[1, 2, 3], [1, 2, 7], [3, 2, 7]],
        [[0, 0, 0], [0, 0, -4], [0, 2, -4]],
    ]
    assert_same(motion.positions, expected)
    radians = AMC.replace("DEGREES", "RADIANS\n:SAMPLES-PER-SECOND 60").replace("90", str(torch.pi / 2))
    assert_same(read_text(tmp_path, "02_02.amc", radians).positions, expected)


@pytest.mark.parametrize(
    ("asf", "amc", "fps", "message"),
    [
        (ASF, AMC, None, "--fps"),
        (None, AMC, 120, "take.asf"),
        (ASF, AMC[:-8], 120, "amc, line 10: frame 3 lacks bone 'femur'"),
        (ASF, AMC.replace("femur 90", "femur 9 0"), 120, "amc, line 8: expected 1 values"),
        (ASF, AMC.replace("femur 90", "tail 9"), 120, "amc, line 8: bone 'tail'"),
        (ASF, AMC.replace("\n3\n", "\n2\n"), 120, "amc, line 9: frame 2 follows frame 2"),
        (ASF.replace("length 4", "length x"), AMC, 120, "asf, line 14: .*length"),
        (ASF.replace("root femur", "tibia femur"), AMC, 120, "asf, line 29: .*cycle"),
        (ASF[:200], AMC, 120, "asf, line"),
    ],
    ids=range(9),
)
def test_a_malformed_acclaim_pair_names_file_line_and_cause(tmp_path, asf, amc, fps, message):
    if asf:
        (tmp_path / "take.asf").write_text(asf)
    with pytest.raises(MotionFileError, match=message):
        read_text(tmp_path, "take.amc", amc, fps)


@pytest.mark.parametrize("take", ["02_01", "35_01"])
def test_real_amc_files_match_the_corpus(real_data, take):
    corpus = read_motion(next(real_data.glob(f"cmu_corpus/*/{take}.npz")))
    motion = read_motion(real_data / f"formats/{take}.amc", fps=120).resample(30)
    ours = motion.subset(["root", "lfoot", "rfemur", "upperneck", "lhand", "rhumerus"])
    theirs = corpus.subset(["pelvis", "left_toe", "right_knee", "head", "left_hand", "right_elbow"])
    assert_same(ours.positions * 25.4 / 0.45, theirs.positions, atol=0.51)  # the corpus is in whole mm


def test_the_readers_benchmark_runs(capsys):
    readers.main(quick=True)
    assert "| MVNX |" in capsys.readouterr().out
