import json

import pytest
import torch

from implicitmotion.cli import main
from implicitmotion.data import Motion, Skeleton, read_motion, write_motion
from implicitmotion.data.rigs import HUMANOID
from implicitmotion.models import MotionDEQ, predict, save
from tests.rigs.conventions import animate, build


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
