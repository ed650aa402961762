import json
import shutil

import numpy as np
import pytest
import torch

from implicitmotion.data import (
    Clip,
    Motion,
    Skeleton,
    Windows,
    bodies,
    euler_angles,
    load_dataset,
    read_motion,
)
from implicitmotion.data.protocols import BENCHMARKS, first_predicted_frames
from tests.data.samples import assert_same, sequence_3dpw, write_angles


@pytest.fixture(scope="module")
def reference(real_data):
    return json.loads((real_data / "reference_values.json").read_text())


@pytest.fixture(scope="module")
def cmu(real_data):
    return load_dataset(real_data / "cmu_benchmark", "cmu")


def per_action(windows, errors, frames):
    columns = [frame - 1 for frame in frames]
    return {name: errors[windows.action == i].mean(0)[columns] for i, name in enumerate(windows.actions)}


@pytest.mark.parametrize("case", ["8_in10_out25", "all_in10_out10", "all_in10_out25"])
def test_cmu_zero_velocity_matches_the_papers_loaders(cmu, reference, case):
    expected = reference["cmu"]["zero_velocity"][case]
    windows = cmu.test_windows(expected["input_frames"], expected["output_frames"], case.split("_")[0])
    history, future = windows[:]
    forecast = cmu.joints.expand(
        history[:, -1:, cmu.joints.predicted].expand(-1, future.shape[1], -1, -1), future
    )
    errors = per_action(windows, (forecast - future).norm(dim=-1).mean(-1), expected["future_frames"])
    assert (len(windows), list(errors)) == (expected["windows"], list(expected["per_action"]))
    assert_same(torch.stack(list(errors.values())), list(expected["per_action"].values()), atol=0.02)


def test_cmu_window_counts_and_validation_takes(cmu, reference, real_data):
    for length, counts in reference["cmu"]["window_counts"].items():
        future = int(length.removeprefix("length_")) - 10
        assert {split: len(Windows(getattr(cmu, split), 10, future)) for split in counts} == counts
    tuning = load_dataset(real_data / "cmu_benchmark", "cmu", validate=True)
    assert (len(cmu.train), cmu.validation, len(tuning.train)) == (40, (), 32)
    assert [clip.name[-6:] for clip in tuning.validation] == ["_5.npz"] * 8


def test_the_text_loader_matches_the_same_takes_positions(cmu, reference, real_data):
    text = load_dataset(real_data / "cmu_expmap", "cmu")
    stored = {clip.name[:-4]: clip.motion for clip in cmu.train + cmu.test}
    assert len(text.train + text.test) == 30
    assert "Only 5 of its 8 actions" in text.protocol.description
    for clip in text.train + text.test:
        assert_same(clip.motion.positions, stored[clip.name[:-4]].positions, atol=0.04)  # rounded to 1/16
    for case in reference["cmu"]["fk"]:
        motion = read_motion(real_data / case["file"].replace("cmu_mocap", "cmu_expmap"))
        assert_same(motion.positions[case["row"]], case["positions"], atol=0.005)


def test_zero_velocity_angle_error_matches_the_papers_loaders(reference, real_data):
    expected = reference["cmu"]["zero_velocity_angle_error"]
    dataset = load_dataset(real_data / "cmu_expmap", "cmu", angles=True)
    windows = dataset.test_windows(10, 25)
    history, future = map(euler_angles, windows[:])
    errors = per_action(
        windows, (history[:, -1:] - future).flatten(2).norm(dim=-1), expected["future_frames"]
    )
    assert dataset.units == "rad"
    assert_same(torch.stack(list(errors.values())), list(expected["per_action"].values()), atol=2e-4)


@pytest.mark.parametrize(("name", "prefix"), [("cmu", "test/"), ("h36m", "S5/")])
def test_draws_match_the_papers_loaders(reference, name, prefix):
    point = Skeleton(["a"], [-1])
    for action, expected in reference[name]["first_predicted_frame_8"].items():
        lengths = [
            reference[name]["frames_after_downsampling"][f"{prefix}{action}_{k + 1}"]
            for k in range(len(expected))
        ]
        clips = [Clip(str(k), action, Motion(torch.zeros(n, 1, 3), 25, point)) for k, n in enumerate(lengths)]
        assert first_predicted_frames(clips, name, 8) == expected


def test_the_restated_skeletons_match_the_published_tables(real_data):
    for name, benchmark in BENCHMARKS.items():
        table = json.loads((real_data / f"skeletons/{name}.json").read_text())
        assert benchmark.skeleton == Skeleton(table["names"], table["parents"])
        assert list(benchmark.joints.predicted) == table["used_joints"]
        assert {str(joint): source for joint, source in benchmark.joints.copied} == table.get(
            "copied_joints", {}
        )
    assert np.array_equal(
        bodies.H36M.offsets, json.loads((real_data / "skeletons/h36m.json").read_text())["offsets"]
    )


@pytest.fixture
def h36m(tmp_path):
    files = ["S1/eating_1.txt", "S11/eating_1.npy", "S5/eating_1.npy", "S5/eating_2.npy", "S2/eating_1.npy"]
    for seed, name in enumerate(files):
        write_angles(tmp_path / "h3.6m/dataset" / name, 400, 99, seed)
    return tmp_path


def test_human36m_splits_by_subject_and_keeps_even_rows(h36m):
    dataset = load_dataset(h36m, "h36m")
    assert [len(split) for split in (dataset.train, dataset.validation, dataset.test)] == [1, 1, 2]
    assert (dataset.fps, len(dataset.joints.predicted)) == (25, 22)
    assert_same(dataset.train[0].motion.positions, read_motion(h36m / dataset.train[0].name).positions[::2])
    assert [len(dataset.test_windows(10, 25, size)) for size in ("all", "8", "256")] == [332, 8, 256]
    first = np.random.RandomState(1234567890).randint(16, 50) + 50
    assert_same(dataset.test_windows(10, 25, "8")[0][1], dataset.test[0].motion.positions[first : first + 25])


def test_human36m_with_a_test_take_among_the_training_files_is_refused(h36m):
    shutil.copy(h36m / "h3.6m/dataset/S5/eating_2.npy", h36m / "h3.6m/dataset/S1/posing_1.npy")
    with pytest.raises(ValueError, match=r"S1/posing_1.npy \(train\) = .*S5/eating_2.npy \(test\)"):
        load_dataset(h36m, "h36m")


def test_cmu_ignores_walking_extra_and_labels_frames_as_the_papers_do(tmp_path):
    files = ["train/walking/walking_1", "train/walking_extra/walking_extra_1", "test/walking/walking_1"]
    for seed, name in enumerate(files):
        write_angles(tmp_path / f"{name}.txt", 80, 117, seed)
    dataset = load_dataset(tmp_path, "cmu")
    protocol = dataset.protocol
    assert (len(dataset.train), dataset.fps, len(dataset.test[0].motion)) == (1, 60, 40)
    assert [protocol.label_ms(frame, 60) for frame in protocol.scored_frames(25)] == [
        80,
        160,
        320,
        400,
        560,
        1000,
    ]
    assert (protocol.headline_frames(25), protocol.scored_frames(10)) == ((2, 4, 8, 10, 25), (2, 4, 8, 10))
    with pytest.raises(ValueError, match="choose from all, 8"):
        dataset.test_windows(10, 25, "256")
    with pytest.raises(ValueError, match="no file of the h36m benchmark"):
        load_dataset(tmp_path, "h36m")


def test_3dpw_scores_every_person_in_millimetres_from_the_pelvis(tmp_path):
    people = np.random.default_rng(0).normal(size=(3, 2, 45, 24, 3))
    for split, pair in zip(("train", "validation", "test"), people, strict=True):
        (folder := tmp_path / "sequenceFiles" / split).mkdir(parents=True)
        (folder / "courtyard_00.pkl").write_bytes(sequence_3dpw(pair.reshape(2, 45, 72)))
    dataset = load_dataset(tmp_path, "3dpw")
    assert (dataset.units, dataset.joints.predicted) == ("mm", tuple(range(1, 24)))
    assert len(dataset.test_windows(dataset.protocol.past, dataset.protocol.future)) == 12
    assert_same(dataset.test[1].motion.positions, 1000 * (people[2, 1] - people[2, 1, :, :1]), atol=1e-3)
    with pytest.raises(ValueError, match="--angles needs"):
        load_dataset(tmp_path, "3dpw", angles=True)
