import json

import pytest
import torch

from implicitmotion.cli import main
from implicitmotion.data import Motion, Skeleton, read_motion, write_motion
from implicitmotion.data.rigs import HUMANOID
from implicitmotion.models import MotionDEQ, predict, save
from tests.rigs.conventions import animate, build
from tests.rigs.test_marker_sets import SETS, gliding


def run(*arguments):
    with pytest.raises(SystemExit) as stop:
        main(["predict", *map(str, arguments)])
    return stop.value.code


@pytest.fixture
def clip(tmp_path):
    skeleton, positions = animate("rokoko", frames=60, fps=50)
    write_motion(Motion(positions, 50, skeleton), tmp_path / "take.bvh")
    return tmp_path / "take.bvh"


def test_a_mapped_rig_gets_the_forecast_of_a_named_one(clip, tmp_path):
    model = MotionDEQ(HUMANOID, past=15, future=30)
    model.fps = 30.0
    save(model, tmp_path)
    motion = read_motion(clip)
    names = [f"Bone.{joint}" for joint in range(len(motion.skeleton))]
    write_motion(
        Motion(motion.positions, 50, Skeleton(names, motion.skeleton.parents)), tmp_path / "bones.npz"
    )
    joints = [names[joint] for joint in motion.skeleton.indices(build("rokoko")[1])]
    (tmp_path / "rig.json").write_text(json.dumps(dict(zip(HUMANOID.names, joints, strict=True))))

    arguments = [tmp_path / "bones.npz", "--model", tmp_path, "--at", 0.8, "--out", tmp_path / "out.npz"]
    assert run(*arguments) == 1
    assert run(*arguments, "--mapping", tmp_path / "rig.json") == 0
    torch.testing.assert_close(
        read_motion(tmp_path / "out.npz").positions, predict(model, motion, 0.8).positions
    )


def test_a_baseline_serves_as_the_model(clip, tmp_path):
    assert run(clip, "--model", "zero-velocity", "--out", tmp_path / "still.npz") == 0
    assert torch.equal(read_motion(tmp_path / "still.npz").positions, read_motion(clip).positions[[-1] * 50])


@pytest.mark.parametrize(("name", "message"), [("link.bvh", "the clip itself"), ("film.mp4", "extensions")])
def test_a_bad_destination_is_refused_and_the_clip_kept(clip, tmp_path, capsys, name, message):
    (tmp_path / "link.bvh").symlink_to(clip)
    before = clip.read_bytes()
    assert run(clip, "--model", "zero-velocity", "--out", tmp_path / name) == 1
    assert message in capsys.readouterr().err
    assert clip.read_bytes() == before


def test_a_take_is_replaced_only_by_force_and_the_clip_never(clip, tmp_path, capsys):
    (other := tmp_path / "other.bvh").write_bytes(before := clip.read_bytes())
    for out in (other, tmp_path / "new/../other.bvh"):
        assert run(clip, "--model", "zero-velocity", "--out", out) == 1
        assert "--force" in capsys.readouterr().err
    (tmp_path / "hard.bvh").hardlink_to(clip)
    for out in (tmp_path / "new/../take.bvh", tmp_path / "hard.bvh"):
        assert run(clip, "--model", "zero-velocity", "--out", out, "--force") == 1
    assert clip.read_bytes() == other.read_bytes() == before
    assert run(clip, "--model", "zero-velocity", "--out", other, "--force", "--seconds", 0.1) == 0
    assert len(read_motion(other)) == 5


def test_a_rate_that_contradicts_the_file_is_refused(clip, tmp_path, capsys):
    assert run(clip, "--fps", 30, "--out", tmp_path / "out.npz") == 1
    assert "50 frames a second, which contradicts" in capsys.readouterr().err


def test_a_marker_trial_that_ends_empty_is_forecast_and_the_derived_joints_are_named(tmp_path, capsys):
    trial = gliding(SETS["plug-in gait"])
    trial.positions[45:] = torch.nan
    write_motion(Motion(trial.positions, 30, trial.skeleton, "cm"), tmp_path / "trial.trc")
    assert run(tmp_path / "trial.trc", "--out", tmp_path / "out.trc") == 0
    printed = capsys.readouterr()
    assert "left_wrist from LWRA, LWRB" in printed.out
    assert "starts at 1.50 s" in printed.err
    assert read_motion(tmp_path / "out.trc").positions.isfinite().all()
    with pytest.raises(SystemExit):
        main(["inspect", str(tmp_path / "trial.trc"), "--json"])
    assert json.loads(capsys.readouterr().out)["humanoid"]["left_knee"] == ["LKNE"]
