"""Files that release 0.1.0 wrote, in tests/release: small models, a run stopped halfway, and its forecasts."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from implicitmotion import load
from implicitmotion.cli import main

RELEASE = Path(__file__).parents[1] / "release"
EXPECTED = load_file(RELEASE / "forecasts.safetensors")


@torch.no_grad()
def distance(model, name):
    """From the release's forecast, as a share of the movement in it."""
    history, expected = EXPECTED["history"], EXPECTED[name]
    return (model(history).positions - expected).norm() / (expected - history[:, -1:]).norm()


@pytest.mark.parametrize("name", ["adapted", "paper", "eqmotion", "stack", "progressive", "run"])
def test_its_models_forecast_the_same(name):
    model = load(RELEASE / (name if name == "run" else f"{name}.safetensors"))
    assert (model.fps, model.units, model.adapter is not None) == (30, "mm", name == "adapted")
    assert distance(model, name) < 3e-3


def test_its_run_resumes_to_where_it_was_going(tmp_path):
    run = shutil.copytree(RELEASE / "run", tmp_path / "run")
    with pytest.raises(SystemExit, match="0"):
        main(["train", str(RELEASE / "clips"), "--out", str(run), "--resume"])
    assert [json.loads(row)["step"] for row in (run / "metrics.jsonl").read_text().splitlines()] == [20, 40]
    assert distance(load(run), "finished") < 0.1 * distance(load(RELEASE / "run"), "finished")
