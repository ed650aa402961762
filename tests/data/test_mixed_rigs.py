import json
from dataclasses import replace

import pytest
import torch

from implicitmotion import load, write_motion
from implicitmotion.cli import main
from implicitmotion.data import Skeleton, load_dataset
from implicitmotion.data.rigs import HUMANOID
from implicitmotion.data.synthetic import synthetic_clips

MAPPING = {name: f"Bone.{joint:03}" for joint, name in enumerate(HUMANOID.names)}


@pytest.fixture
def takes(tmp_path):
    """Three sources: a full rig in millimetres, its main joints in unstated metres, and meaningless names."""
    first, second, third, fourth = synthetic_clips(4, seconds=1.5)
    second, third = second.subset(HUMANOID.names), third.subset(HUMANOID.names)
    files = {
        "studio/train/a.npz": first,
        "studio/val/d.npz": fourth,
        "train/game/b.npz": replace(second, positions=second.positions / 1000, units=None),
        "scan/c.npz": replace(third, skeleton=Skeleton(list(MAPPING.values()), HUMANOID.parents)),
    }
    for name, motion in files.items():
        (tmp_path / "data" / name).parent.mkdir(parents=True, exist_ok=True)
        write_motion(motion, tmp_path / "data" / name)
    return {"studio": first.subset(HUMANOID.names), "game": second, "scan": third}


def test_mixed_rigs_come_to_one_skeleton_and_size_grouped_by_source(takes, tmp_path):
    (tmp_path / "map.json").write_text(json.dumps(MAPPING))
    dataset = load_dataset(tmp_path / "data", humanoid=True, mapping=tmp_path / "map.json", window=9)
    assert (dataset.skeleton, dataset.units, len(dataset.validation)) == (HUMANOID, None, 1)
    loaded = {clip.action: clip.motion.positions for clip in dataset.train}
    assert torch.equal(loaded["studio"], takes["studio"].positions)
    assert torch.equal(loaded["scan"], takes["scan"].positions)
    torch.testing.assert_close(loaded["game"], takes["game"].positions, rtol=0.3, atol=1e-3)
    assert dataset.count_train_windows(9) == len(dataset.train_windows(5, 4))


def test_a_rig_or_mapping_that_does_not_fit_is_named(takes, tmp_path):
    with pytest.raises(ValueError, match=r"scan/c\.npz: "):
        load_dataset(tmp_path / "data", humanoid=True)
    with pytest.raises(ValueError, match=r"No clip has the mapping's Skull \(for head\)"):
        load_dataset(tmp_path / "data" / "studio", humanoid=True, mapping={"head": "Skull"})
    with pytest.raises(ValueError, match="add --humanoid"):
        load_dataset(tmp_path / "data", mapping=MAPPING)


def test_train_humanoid_gives_a_model_for_live_use_and_resumes(takes, tmp_path):
    (tmp_path / "map.json").write_text(json.dumps(MAPPING))
    command = ["train", tmp_path / "data", "--out", tmp_path / "run", "--mapping", tmp_path / "map.json"]
    small = [
        "--humanoid",
        "--past",
        5,
        "--future",
        4,
        "--steps",
        2,
        "--set",
        "channels=8",
        "--set",
        "batch=8",
    ]
    for more in (small, ["--resume"]):
        with pytest.raises(SystemExit) as stopped:
            main([str(word) for word in command + more])
        assert not stopped.value.code
    model = load(tmp_path / "run")
    history = takes["game"].positions[None, :5].clone()
    history[:, :, 10] = torch.nan
    forecast = model(history, codes=torch.randn(1, 2, model.code_size))
    assert forecast.samples.isfinite().all()
    assert (forecast.radius > 0).all()
