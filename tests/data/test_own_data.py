import json

import pytest
import torch
import typer
from typer.testing import CliRunner

from implicitmotion.cli.inspect import inspect
from implicitmotion.data import Motion, Skeleton, calibration_frames, load_clips, load_dataset, write_motion
from tests.data.samples import BODY, TRC, assert_same, sway


def fill(folder, motions):
    for name, motion in motions.items():
        write_motion(motion, folder / name)
    return folder


def names(clips):
    return [clip.name for clip in clips]


def test_forces_beside_a_trial_are_passed_over_and_a_rate_that_no_file_has_is_pointed_out(tmp_path):
    (tmp_path / "forces.csv").write_text("time,Fx,Fy,Fz\n0,1,2,3\n0.1,1,2,3\n")
    with pytest.raises(ValueError, match=r"forces\.csv.*not motion"):
        load_clips(tmp_path)
    fill(tmp_path, {"walk.csv": sway()})
    with (
        pytest.warns(UserWarning, match="Passed over forces"),
        pytest.warns(UserWarning, match="contradicts the 50"),
    ):
        assert names(load_clips(tmp_path, fps=50)) == ["walk.csv"]


def test_whole_clips_are_held_out_and_root_motion_is_kept(tmp_path):
    motions = {f"day{seed % 2}/{seed}.npz": sway(seed=seed) for seed in range(12)}
    (tmp_path / "notes.txt").write_text("not motion")
    (tmp_path / "._0.npz").write_text("a resource fork")
    (tmp_path / "loop").symlink_to(tmp_path)
    dataset = load_dataset(fill(tmp_path, motions))
    assert (len(dataset.validation), dataset.test) == (2, ())
    assert sorted(names(dataset.train + dataset.validation)) == sorted(motions)
    assert names(load_dataset(tmp_path).validation) == names(dataset.validation)
    assert_same(dataset.train[0].motion.positions, motions[dataset.train[0].name].positions)


def test_split_folders_are_honoured(tmp_path):
    files = ["Train/a.npz", "Train/s1/b.npz", "val/c.npz", "test/d.npz"]
    dataset = load_dataset(fill(tmp_path, {name: sway(seed=seed) for seed, name in enumerate(files)}))
    assert [*map(names, (dataset.train, dataset.validation, dataset.test))] == [
        files[:2],
        files[2:3],
        files[3:],
    ]
    assert len(dataset.test_windows(10, 25)) == 26


def test_a_clip_too_short_for_a_window_is_never_the_validation_set(tmp_path):
    motions = {f"{seed}.npz": sway(60 if seed < 2 else 20, seed=seed) for seed in range(6)}
    assert [len(clip.motion) for clip in load_dataset(fill(tmp_path, motions)).validation] == [60]


def test_a_single_clip_is_cut_in_two(tmp_path):
    dataset = load_dataset(fill(tmp_path, {"a.npz": sway(100)}) / "a.npz")
    assert_same(dataset.train[0].motion.positions, sway(100).positions[:65])
    assert_same(dataset.validation[0].motion.positions, sway(100).positions[65:])
    with pytest.warns(UserWarning, match="too short"):
        assert load_dataset(tmp_path, window=60).validation == ()
    with pytest.raises(ValueError, match=r"65 frames.*50 \+ 50"):
        dataset.train_windows(50, 50)


def test_rates_units_and_joint_orders_are_unified(tmp_path):
    odd = sway(240, 120, seed=2).to_units("m").subset([2, 0, 1])
    dataset = load_dataset(fill(tmp_path, {"a.npz": sway(), "b.npz": sway(seed=1), "test/c.csv": odd}))
    assert (dataset.skeleton, dataset.fps, dataset.units) == (BODY, 30, "mm")
    assert_same(dataset.test[0].motion.positions, sway(seed=2).positions, atol=1e-3)
    assert len(load_dataset(tmp_path, rate=15).test[0].motion) == 30


def test_an_unstated_unit_is_never_assumed(tmp_path):
    with pytest.warns(UserWarning, match=r"b\.npz"):
        assert (
            load_dataset(fill(tmp_path, {"a.npz": sway(), "b.npz": sway(seed=1, units=None)})).units is None
        )


def test_differing_skeletons_are_named(tmp_path):
    chain = Skeleton(BODY.names, [-1, 0, 1])
    motions = {
        "a.npz": sway().subset([0, 1]),
        "b.npz": sway(),
        "c.npz": sway(),
        "d.npz": sway(skeleton=chain),
    }
    with pytest.raises(
        ValueError, match=r"a.npz \(lacks right_knee\), d.npz \(has another parent for right_k"
    ):
        load_dataset(fill(tmp_path, motions))
    assert len(load_clips(tmp_path)) == 4


def test_constant_coincident_and_unseen_joints_are_found(tmp_path):
    markers = Skeleton("abcde", [-1] * 5)
    motions = {f"{seed}.npz": sway(seed=seed, skeleton=markers) for seed in range(3)}
    for seed, motion in enumerate(motions.values()):
        motion.positions[:, 0], motion.positions[:, 4] = seed, torch.nan
        motion.positions[5, 1] = torch.nan
        motion.positions[:, 3] = motion.positions[:, 1]
    with pytest.warns(UserWarning, match="Left out e"):
        dataset = load_dataset(fill(tmp_path, motions))
    assert (dataset.joints.constant, dataset.joints.predicted, dataset.joints.copied) == (
        (0,),
        (1, 2),
        ((3, 1),),
    )
    assert dataset.train_windows(10, 25).skipped == 12
    with pytest.raises(ValueError, match="touch a gap, most often in d, b"):
        dataset.train_windows(30, 28)


@pytest.mark.parametrize("poses", [[0], [0] * 20, [0, 1, 1]])
def test_a_leading_calibration_pose_is_not_motion(tmp_path, poses):
    lead = (500 * torch.randn(2, 3, 3))[poses] + 0.1 * torch.randn(len(poses), 3, 3)
    (clip,) = load_clips(fill(tmp_path, {"a.npz": Motion(torch.cat([lead, sway().positions]), 30, BODY)}))
    assert_same(clip.motion.positions, sway().positions)


def test_standing_still_before_moving_off_is_motion():
    walk = sway().positions
    assert calibration_frames(Motion(torch.cat([walk[:1].expand(20, 3, 3), walk]), 30, BODY)) == 0
    assert calibration_frames(Motion(walk[:1].expand(20, 3, 3), 30, BODY)) == 0


def test_one_take_on_both_sides_is_refused_even_in_another_format(tmp_path):
    rounded = Motion(sway().positions.round(decimals=1), 30, BODY, "mm")
    fill(tmp_path, {"train/a.npz": sway(), "train/b.npz": sway(seed=1), "test/copy.csv": rounded})
    with pytest.raises(ValueError, match=r"train/a.npz \(\w+\) = test/copy.csv \(test\)"):
        load_dataset(tmp_path)


def test_our_own_split_never_separates_copies(tmp_path):
    with pytest.warns(UserWarning, match=r"b.npz = a.npz"):
        dataset = load_dataset(fill(tmp_path, {"a.npz": sway(), "b.npz": sway(), "c.npz": sway(seed=1)}))
    assert sorted(names(dataset.train + dataset.validation)) == ["a.npz", "c.npz"]


def test_a_missing_or_empty_folder_is_named(tmp_path):
    with pytest.raises(FileNotFoundError, match="nowhere"):
        load_dataset(tmp_path / "nowhere")
    with pytest.raises(ValueError, match="no motion file"):
        load_dataset(tmp_path)


def test_inspect_shows_joints_rate_length_units_and_gaps(tmp_path):
    (tmp_path / "take.trc").write_text(TRC.replace("hip", "[red]\x1b[2J"))
    (app := typer.Typer()).command()(inspect)
    text, data = (
        CliRunner().invoke(app, [str(tmp_path / "take.trc"), *more]).stdout for more in ([], ["--json"])
    )
    for fact in ("3 frames, 0.06 s", "50 fps", "mm", "knee  (missing in 1 frames)", r"[red]\x1b[2J"):
        assert fact in text
    facts = json.loads(data)
    assert [facts[key] for key in ("joints", "fps", "frames", "units", "gaps")] == [
        2,
        50,
        3,
        "mm",
        {"knee": 1},
    ]
