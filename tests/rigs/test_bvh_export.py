from dataclasses import replace

import bvhio
import numpy as np
import pytest
import torch

from implicitmotion.data import Motion, Skeleton, read_motion, write_motion
from implicitmotion.models.prediction import predict
from tests.rigs.conventions import animate
from tests.rigs.models import Drift


def assert_bvhio_reads(path, motion, tolerance):
    """Another library finds every named joint where `motion` has it, in three frames."""
    root = bvhio.readAsHierarchy(str(path))
    joints = [joint for joint, _, _ in root.layout() if joint.Name in motion.skeleton.names]
    assert len(joints) == sum(not name.endswith("_end") for name in motion.skeleton.names)
    for frame in (0, len(motion) // 2, len(motion) - 1):
        root.loadPose(frame)
        expected = motion.positions[frame, motion.skeleton.indices(joint.Name for joint in joints)]
        np.testing.assert_allclose([list(joint.PositionWorld) for joint in joints], expected, atol=tolerance)


def hierarchy(source):
    return source.skeleton, source.channels, source.end_sites, source.offsets.round(5).tolist()


@pytest.fixture
def clip(tmp_path):
    skeleton, positions = animate("mixamo", frames=20)
    write_motion(Motion(positions, 30, skeleton), tmp_path / "clip.bvh")
    return read_motion(tmp_path / "clip.bvh")


def test_rigid_motion_from_elsewhere_becomes_rotations_alone(tmp_path):
    skeleton, positions = animate("genesis", frames=10)
    motion = Motion(positions, 29.97, skeleton).subset(reversed(range(len(skeleton))))
    write_motion(motion, tmp_path / "a.bvh")
    assert_bvhio_reads(tmp_path / "a.bvh", motion, 0.05)
    again = read_motion(tmp_path / "a.bvh")
    assert again.fps == pytest.approx(29.97)
    assert [len(channels) for channels in again.source.channels].count(6) == 1


@pytest.mark.parametrize("parents", [[-1, -1, -1], [-1, 0, 1]])
def test_loose_markers_and_stretching_bones_get_position_channels(tmp_path, parents):
    motion = Motion(torch.randn(5, 3, 3), 100, Skeleton(["a", "b", "c"], parents))
    write_motion(motion, tmp_path / "a.bvh")
    again = read_motion(tmp_path / "a.bvh").subset("abc")
    torch.testing.assert_close(again.positions, motion.positions, atol=1e-4, rtol=0)
    assert_bvhio_reads(tmp_path / "a.bvh", motion, 1e-3)


def test_a_forecast_keeps_the_clips_hierarchy_and_runs_on_from_its_angles(tmp_path, clip):
    forecast = predict(Drift(), clip, at=0.6)
    write_motion(forecast, tmp_path / "forecast.bvh")
    assert_bvhio_reads(tmp_path / "forecast.bvh", forecast, 0.05)
    written = read_motion(tmp_path / "forecast.bvh").source
    assert hierarchy(written) == hierarchy(clip.source)
    assert np.abs(np.diff(np.vstack([clip.source.values[17], written.values]), axis=0)).max() < 10


def test_an_unchanged_clip_keeps_its_channel_values(tmp_path, clip):
    write_motion(clip, tmp_path / "copy.bvh")
    np.testing.assert_allclose(
        read_motion(tmp_path / "copy.bvh").source.values, clip.source.values, atol=1e-5
    )


@pytest.mark.parametrize("column", [3, 4, 5])
def test_angles_stay_continuous_through_whole_turns(tmp_path, clip, column):
    values = np.tile(clip.source.values[0], (40, 1))
    values[:, column] = np.arange(40) * 13 + 1
    spin = replace(clip.source, values=values)
    write_motion(
        Motion(spin.positions(), 30, clip.skeleton, source=replace(spin, values=values[:1])),
        tmp_path / "a.bvh",
    )
    np.testing.assert_allclose(read_motion(tmp_path / "a.bvh").source.values[:, :6], values[:, :6], atol=1)


def test_gaps_are_refused_and_nothing_is_written(tmp_path, clip):
    clip.positions[3, 1] = torch.nan
    with pytest.raises(ValueError, match="gaps in mixamorig:Spine"):
        write_motion(clip, tmp_path / "gap.bvh")
    assert [path.name for path in tmp_path.iterdir()] == ["clip.bvh"]


@pytest.mark.parametrize("name", ["02_01", "10_03", "bvh_test1", "bvh_test3", "run", "walk01"])
def test_forecasts_of_real_files_survive_export(real_data, tmp_path, name):
    clip = read_motion(real_data / "formats" / f"{name}.bvh")
    forecast = predict(Drift(), clip)
    write_motion(forecast, tmp_path / "forecast.bvh")
    assert_bvhio_reads(
        tmp_path / "forecast.bvh", forecast, 1e-3 * clip.positions[-1].std(0).norm().item() * 3
    )
    assert hierarchy(read_motion(tmp_path / "forecast.bvh").source) == hierarchy(clip.source)
