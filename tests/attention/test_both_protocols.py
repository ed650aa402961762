import json

import pytest
import torch

from implicitmotion import load
from implicitmotion.cli import main
from implicitmotion.data import load_dataset
from implicitmotion.models import ProgressiveTransformer
from implicitmotion.training import joint_error
from tests.data.samples import write_angles


@pytest.mark.parametrize(("flags", "units"), [([], "mm"), (["--angles"], "rad")], ids=["positions", "angles"])
def test_the_command_line_trains_and_scores_an_ablated_transformer(flags, units, tmp_path, capsys):
    data, run = tmp_path / "data", tmp_path / "run"
    for seed, split in enumerate(["train", "test"]):
        write_angles(data / split / "walking/walking_1.txt", 80, 117, seed)
    train = ["train", data, "--out", run, "--model", "progressive", "--steps", 40, *flags]
    for setting in ("width=8", "batch=4", "entries=0", "learning_rate=0.02", "order=inward"):
        train += ["--set", setting]
    for command in (train, ["evaluate", run, data, "--json"]):
        capsys.readouterr()
        with pytest.raises(SystemExit, match="0"):
            main([*map(str, command), "--protocol", "cmu"])

    report, model = json.loads(capsys.readouterr().out), load(run)
    assert (report["units"], report["windows"]) == (units, 6)
    assert ("angle" in report["metric"]) == model.angles == bool(flags)
    # The random angles leave nothing to generalise, so the score that must fall is that of the training take.
    windows = load_dataset(data, "cmu", angles=bool(flags)).train_windows(10, 25)[:]
    torch.manual_seed(0)
    untrained = ProgressiveTransformer(model.skeleton, **model.config())
    untrained.speed.copy_(model.speed)
    trained_error, untrained_error = (
        joint_error(each(windows[0]).positions, windows[1]).mean() for each in (model, untrained)
    )
    assert trained_error < 0.9 * untrained_error
    assert model.dictionary is None
    assert model.skeleton.parents[model.decoder.stages[-1][0]] == -1
