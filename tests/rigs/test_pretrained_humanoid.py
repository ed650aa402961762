import pytest
import torch

from benchmarks.humanoid import (
    OTHER_STUDIOS,
    coverage,
    lose_points,
    measure,
    measure_samples,
    measure_stream,
    ratio,
    still_pose_ratio,
)
from implicitmotion import load, predict
from implicitmotion.data import Motion, humanoid_clips, load_clips
from implicitmotion.data.synthetic import synthetic_clips
from implicitmotion.training.inputs import as_clips


@pytest.fixture(scope="module")
def model():
    return load("humanoid")


def test_z_up_metres_give_the_forecast_of_y_up_millimetres(model):
    clip = synthetic_clips(1, seconds=1, seed=0)[0].resample(50)
    to_z_up = torch.tensor([[1.0, 0, 0], [0, 0, 1], [0, -1, 0]]) / 1000
    turned = predict(model, Motion(clip.positions @ to_z_up, 50, clip.skeleton, "m"))
    torch.testing.assert_close(turned.positions, predict(model, clip).positions @ to_z_up, atol=1e-3, rtol=0)


def test_it_halves_the_baselines_error_on_unseen_subjects(model, real_data):
    results = measure(model, load_clips(real_data / "cmu_corpus" / "test"), stride=20)
    assert ratio(results) <= 0.5
    assert results["bones"].max() < 1e-4
    assert 0.86 < coverage(results) < 0.94


def test_it_beats_the_baselines_on_other_studios_files(model, real_data):
    ratios = [
        ratio(measure(model, load_clips(real_data / "formats" / name), stride=3)) for name in OTHER_STUDIOS
    ]
    assert max(ratios) < 1
    assert sum(ratios) / len(ratios) <= 0.75


def test_a_stream_that_loses_a_tenth_of_its_points_answers_nearly_as_well(model):
    clips = humanoid_clips(as_clips(synthetic_clips(2, seconds=2, seed=0)))
    (_, clean, _), (answered, error, _) = (
        measure_stream(model, clips, t) for t in (torch.clone, lose_points)
    )
    assert answered == 1
    assert error < 1.1 * clean


def test_jitter_on_a_still_pose_is_not_taken_for_movement(model):
    assert still_pose_ratio(model, humanoid_clips(as_clips(synthetic_clips(4, seed=0))), stride=10) < 1


def test_samples_score_better_than_the_single_forecast_and_keep_moving(model, real_data):
    scores = measure_samples(model, humanoid_clips(load_clips(real_data / "cmu_corpus" / "val")), stride=100)
    assert scores["samples"]["energy"] < 0.8 * scores["single"]["energy"]
    assert 0.7 < scores["samples"]["speed"] < 1.3
