import pytest
import torch

from benchmarks.humanoid import OTHER_STUDIOS, measure, ratio
from implicitmotion import load, predict
from implicitmotion.data import Motion, load_clips
from implicitmotion.data.synthetic import synthetic_clips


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


def test_it_beats_the_baselines_on_other_studios_files(model, real_data):
    ratios = [
        ratio(measure(model, load_clips(real_data / "formats" / name), stride=3)) for name in OTHER_STUDIOS
    ]
    assert max(ratios) < 1
    assert sum(ratios) / len(ratios) <= 0.75
