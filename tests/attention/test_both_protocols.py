import json

import pytest

from implicitmotion import load
from implicitmotion.cli import main
from tests.data.samples import write_angles


@pytest.mark.parametrize(("flags", "units"), [([], "mm"), (["--angles"], "rad")], ids=["positions", "angles"])
def test_the_command_line_trains_and_scores_an_ablated_transformer(flags, units, tmp_path, capsys):
    data, run = tmp_path / "data", tmp_path / "run"
    for seed, split in enumerate(["train", "test"]):
        write_angles(data / split / "walking/walking_1.txt", 80, 117, seed)
    train = ["train", data, "--out", run, "--model", "progressive", "--steps", 40, *flags]
    for setting in ("width=8", "batch=4", "entries=0", "order=inward"):
        train += ["--set", setting]
    for command in (train, ["evaluate", run, data, "--json"]):
        capsys.readouterr()
        with pytest.raises(SystemExit, match="0"):
            main([*map(str, command), "--protocol", "cmu"])

    report, model = json.loads(capsys.readouterr().out), load(run)
    assert (report["units"], report["windows"]) == (units, 6)
    assert ("angle" in report["metric"]) == model.angles == bool(flags)
    first, last = (json.loads(row)["loss"] for row in (run / "metrics.jsonl").read_text().splitlines())
    assert last < 0.9 * first
    assert model.dictionary is None
    assert model.skeleton.parents[model.decoder.stages[-1][0]] == -1
