import json

import numpy as np
import pytest
import torch

from implicitmotion import evaluate, write_motion
from implicitmotion.data import Motion, Skeleton
from implicitmotion.data.bodies import CMU
from implicitmotion.data.rigs import HUMANOID
from implicitmotion.data.synthetic import synthetic_clips
from implicitmotion.models import MotionDEQ
from implicitmotion.training import forecast_loss
from tests.models.small import FUTURE, leg_clips, small_deq


def test_baselines_on_a_falling_point_have_their_closed_forms():
    positions = torch.zeros(12, 1, 3)
    positions[:, 0, 1] = torch.arange(12.0) ** 2
    report = evaluate("constant-velocity", Motion(positions, 30, Skeleton(["ball"], [-1])), past=2, future=3)
    assert (report.windows, report.frames) == (8, [1, 2, 3])
    assert report.mpjpe == pytest.approx([k * k + k for k in (1, 2, 3)])
    assert report.baselines["zero-velocity"] == pytest.approx([k * k + 2 * k * 4.5 for k in (1, 2, 3)])


def test_a_models_score_is_the_mean_distance_of_its_forecasts():
    model, clip = small_deq().eval(), leg_clips(1)[0]
    clip.positions[20, 1] = torch.nan
    windows = clip.positions.unfold(0, 9, 1).movedim(-1, 1)
    windows = windows[windows.isfinite().flatten(1).all(1)]
    expected = (model(windows[:, :5]).positions - windows[:, 5:]).norm(dim=-1).mean((0, 2))
    report = evaluate(model, clip)
    assert (report.windows, report.skipped, report.converged) == (len(windows), 9, 1.0)
    assert report.mpjpe == pytest.approx(expected.tolist(), rel=1e-4)


@pytest.mark.parametrize(
    "folders",
    [("train", "test"), ("", "test"), ("Training", "testing"), ("a/train", "a/test"), ("train", "val")],
    ids=str,
)
def test_a_split_folder_is_scored_on_its_held_out_clips(tmp_path, folders):
    for folder, clip in zip(folders, (leg_clips(1, 2)[0], leg_clips(1, 1, seed=1)[0]), strict=True):
        write_motion(clip, tmp_path / folder / "clip.npz")
    assert evaluate(small_deq(), tmp_path).windows == 30 - 9 + 1


def test_training_clips_are_never_scored_by_accident(tmp_path):
    write_motion(leg_clips(1)[0], tmp_path / "train/clip.npz")
    with pytest.raises(ValueError, match="no test or val folder"):
        evaluate("zero-velocity", tmp_path)
    assert evaluate("zero-velocity", tmp_path / "train").windows == 45 - 35 + 1
    write_motion(leg_clips(1)[0], tmp_path / "test/copy.npz")
    with pytest.raises(ValueError, match="both sides of a split"):
        evaluate("zero-velocity", tmp_path)


def test_a_window_that_the_model_cannot_give_is_refused():
    with pytest.raises(ValueError, match="takes 5 frames and gives 4"):
        evaluate(small_deq(), leg_clips(1), future=FUTURE + 1)


def test_horizon_weights_keep_the_mean_of_a_linearly_growing_error():
    error = torch.zeros(1, 9, 1, 3)
    error[0, :, 0, 0] = torch.arange(1.0, 10)
    assert forecast_loss(error, 0 * error, horizon_power=0.7, unit=2) == pytest.approx(2.5)


@pytest.mark.parametrize(("test_set", "key"), [("all", "all_in10_out25"), ("8", "8_in10_out25")])
def test_zero_velocity_matches_the_reference(real_data, test_set, key):
    expected = json.loads((real_data / "reference_values.json").read_text())["cmu"]["zero_velocity"][key]
    report = evaluate("zero-velocity", real_data / "cmu_benchmark", "cmu", test_set=test_set)
    assert report.windows == expected["windows"]
    np.testing.assert_allclose(
        [report.mpjpe[f - 1] for f in expected["future_frames"]], expected["mpjpe"], atol=0.02
    )


def test_angle_error_matches_the_reference(real_data):
    expected = json.loads((real_data / "reference_values.json").read_text())["cmu"][
        "zero_velocity_angle_error"
    ]
    report = evaluate("zero-velocity", real_data / "cmu_expmap", "cmu", angles=True)
    for action, errors in expected["per_action"].items():
        ours = [report.per_action[action][frame - 1] for frame in expected["future_frames"]]
        np.testing.assert_allclose(ours, errors, atol=1e-3)


def test_a_humanoid_model_is_scored_on_keypoints_that_have_no_pelvis():
    model, clip = MotionDEQ(HUMANOID, 5, 4, channels=8, features=16), synthetic_clips(1, seconds=0.5)[0]
    clip = clip.subset(HUMANOID.names)
    pelvis, *hips = clip.skeleton.indices(["pelvis", "left_hip", "right_hip"])
    clip.positions[:, pelvis] = clip.positions[:, hips].mean(1)
    keypoints = clip.subset([name for name in HUMANOID.names if name != "pelvis"])
    assert evaluate(model, keypoints).mpjpe == pytest.approx(evaluate(model, clip).mpjpe, rel=1e-3)


def test_a_benchmarks_model_is_not_scored_on_clips_whose_hips_move():
    positions = torch.randn(1, 38, 3) * 300 + torch.randn(40, 38, 3).cumsum(0)
    with pytest.raises(ValueError, match=r"clip 0.*hips move"):
        evaluate("cmu", Motion(positions, 60, CMU.skeleton))
    positions[:, [0, 1, 2, 7, 8, 13]] = positions[0, [0, 1, 2, 7, 8, 13]]
    assert evaluate("cmu", Motion(positions, 60, CMU.skeleton)).windows == 6
