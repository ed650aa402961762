"""C3D, MVNX and NTU files, and pose estimators' arrays. All are synthetic."""

import numpy as np
import pytest
import torch

from implicitmotion.data import MotionFileError, read_motion, write_motion
from implicitmotion.data.bodies import LAYOUTS
from implicitmotion.data.rigs import HUMANOID, find_joints
from tests.data.samples import BVH, MVNX, assert_same, c3d_bytes, ntu_text, read_text

WALK = np.random.default_rng(0).integers(1, 900, (16, 2, 3)).astype(np.float32)


@pytest.mark.parametrize("options", [{"rate": 59.94, "analog": 17}, {"scale": 0.5}, {"dec": True}])
def test_c3d_at_ntsc_rates_and_in_any_number_format(tmp_path, options):
    motion = read_text(tmp_path, "take.c3d", c3d_bytes(WALK, **options))
    assert (motion.skeleton.names, motion.fps) == (("M0", "M1"), options.get("rate", 100))
    assert_same(motion.positions, WALK)


@pytest.mark.parametrize("count", ["trial", "long", None])
def test_c3d_beyond_65535_frames(tmp_path, count):
    positions = np.arange(1, 70_001, dtype=np.float32)[:, None, None].repeat(3, 2)
    assert_same(read_text(tmp_path, "long.c3d", c3d_bytes(positions, count=count)).positions, positions)


@pytest.mark.parametrize("frames", [16, 11])  # the second leaves room for a frame in the padding
def test_c3d_one_frame_short_of_its_header_is_read_with_a_warning(tmp_path, frames):
    with pytest.warns(UserWarning, match=f"announces {frames + 1} frames, but there are {frames}"):
        motion = read_text(tmp_path, "take.c3d", c3d_bytes(WALK[:frames], announced=frames + 1))
    assert_same(motion.positions, WALK[:frames])


def test_c3d_with_segment_poses_gives_their_origins(tmp_path):
    motion = read_text(tmp_path, "take.c3d", c3d_bytes(WALK, segments=True))
    assert (motion.skeleton.names, motion.fps, motion.units) == (("M0", "M1"), 100, "mm")
    assert_same(motion.positions, WALK)


def test_mvnx_gives_the_tree_and_leaves_out_calibration_poses(tmp_path):
    motion = read_text(tmp_path, "take.mvnx", MVNX)
    assert (motion.skeleton.names, motion.skeleton.parents) == (("Pelvis", "L5"), (-1, 0))
    assert (motion.fps, motion.units) == (60, "m")
    assert_same(motion.positions[:, 1], [[4, 5, 6], [4, 5, 7], [torch.nan] * 3, [4, 5, 9]])


def test_ntu_follows_each_body_by_its_number(tmp_path):
    with pytest.raises(MotionFileError, match=r"2 people.*'0', '1'"):
        read_text(tmp_path, "take.skeleton", ntu_text([[71], [72, 71], [], [72]]))
    motion = read_motion(tmp_path / "take.skeleton", person="1")
    assert (motion.skeleton, motion.fps, motion.units) == (LAYOUTS["ntu25"], 30, "m")
    assert_same(motion.positions[:, 24], [[torch.nan] * 3, [72, 1, 24], [torch.nan] * 3, [72, 3, 24]])
    assert not read_text(tmp_path, "one.skeleton", ntu_text([[71], [72]])).gaps.any()


@pytest.mark.parametrize(
    ("layout", "left_knee", "right_wrist"),
    [("h36m17", 5, 16), ("coco17", 13, 10), ("mediapipe33", 25, 16), ("smpl22", 4, 21),
     ("smpl24", 4, 21), ("ntu25", 13, 10)],
)  # fmt: skip
def test_a_layout_names_an_array_and_is_suggested_but_never_guessed(tmp_path, layout, left_knee, right_wrist):
    array = np.random.default_rng(0).random((5, len(LAYOUTS[layout]), 4), np.float32)
    np.save(tmp_path / "plain.npy", array[..., :3])
    np.save(tmp_path / "flat.npy", array[..., :3].reshape(5, -1))
    np.savez(tmp_path / "scored.npz", keypoints=array[None])
    np.savetxt(tmp_path / "bare.csv", array[..., :3].reshape(5, -1), delimiter=",")
    for path in tmp_path.iterdir():
        motion = read_motion(path, 30, layout=layout)
        assert_same(motion.positions, array[..., :3])
    points = find_joints(HUMANOID, motion).points
    assert (points[2], points[13]) == ([left_knee], [right_wrist])
    with pytest.raises(ValueError, match=f"--layout .*{layout}"):
        find_joints(HUMANOID, read_motion(tmp_path / "plain.npy", 30))


def test_the_wrong_layout_and_joint_angles_are_refused(tmp_path):
    np.save(tmp_path / "pose.npy", np.ones((5, 17, 3)))
    with pytest.raises(MotionFileError, match="smpl24 has 24; h36m17 or coco17 would fit"):
        read_motion(tmp_path / "pose.npy", 30, layout="smpl24")
    np.savez(tmp_path / "amass.npz", poses=np.zeros((3, 156)), trans=np.zeros((3, 3)))
    with pytest.raises(MotionFileError, match=r"licensed.*smplx"):
        read_motion(tmp_path / "amass.npz")


@pytest.mark.parametrize(
    "change", [lambda clip: clip.crop(1), lambda clip: clip.resample(60), lambda clip: clip.resample(200)]
)
def test_a_cropped_or_resampled_bvh_keeps_its_offsets_and_channels(tmp_path, change):
    whole = read_text(tmp_path, "take.bvh", BVH)
    write_motion(change(whole), tmp_path / "part.bvh")
    part = read_motion(tmp_path / "part.bvh")
    assert part.source.channels == whole.source.channels
    assert np.array_equal(part.source.offsets, whole.source.offsets)
    assert_same(part.positions[0], change(whole).positions[0], atol=1e-3)
