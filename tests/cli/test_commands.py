import io
import json
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import torch

from implicitmotion import evaluate, load, write_motion
from implicitmotion.cli import main
from implicitmotion.data.bodies import LAYOUTS
from implicitmotion.data.rigs import HUMANOID
from implicitmotion.data.synthetic import synthetic_clips
from tests.models.own import TenLines
from tests.models.small import leg_clips

SMALL = ["--past", 5, "--future", 4, "--set", "channels=8", "--set", "features=16", "--set", "batch=8"]
SMALL += ["--set", "precision=float32", "--device", "cpu"]


@pytest.fixture
def run(capsys):
    def run(*arguments):
        with pytest.raises(SystemExit) as stopped:
            main([str(argument) for argument in arguments])
        return stopped.value.code, *capsys.readouterr()

    return run


@pytest.fixture(scope="module")
def clips(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clips")
    for number, clip in enumerate(leg_clips()):
        write_motion(clip, folder / f"{number}.npz")
    return folder


@pytest.fixture(scope="module")
def trained(clips, tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    with pytest.raises(SystemExit, match="0"):
        main([*map(str, ["train", clips, "--out", folder, "--steps", 200, *SMALL])])
    return folder


def weights(folder):
    return torch.cat([parameter.flatten() for parameter in load(folder).parameters()])


def beats_standing_still(folder, cls=None):
    report = evaluate(load(folder, cls), leg_clips())
    return report.mpjpe[0] < 0.6 * report.baselines["zero-velocity"][0]


def command(*arguments):
    return [sys.executable, "-m", *map(str, arguments)]


def test_evaluate_prints_json_and_a_table(run, trained, clips, tmp_path):
    code, out, _ = run("evaluate", trained, clips, "--json", "--plot", tmp_path / "errors.png")
    report = json.loads(out)
    assert (code, report["windows"], report["frames"]) == (0, 5 * 37, [1, 2, 3, 4])
    assert set(report["baselines"]) == {"zero-velocity", "constant-velocity"}
    assert report["mpjpe"][-1] < report["baselines"]["zero-velocity"][-1]
    assert (tmp_path / "errors.png").read_bytes().startswith(b"\x89PNG")
    table = run("evaluate", trained, clips)[1]
    assert all(word in table for word in ("Protocol", "converged", "constant-velocity"))


def test_a_killed_run_resumes_to_the_same_result(run, trained, clips, tmp_path):
    log = tmp_path / "metrics.jsonl"
    with subprocess.Popen(
        command("implicitmotion", "train", clips, "--out", tmp_path, "--steps", 200, *SMALL)
    ) as child:
        while child.poll() is None and not (log.exists() and log.read_text().count("\n") >= 2):
            time.sleep(0.01)
        child.kill()
    assert child.returncode == -signal.SIGKILL
    assert run("train", clips, "--out", tmp_path, "--resume", "--device", "cpu")[0] == 0
    assert weights(tmp_path).equal(weights(trained))
    assert beats_standing_still(tmp_path)


@pytest.fixture
def float64():
    torch.set_default_dtype(torch.float64)
    yield
    torch.set_default_dtype(torch.float32)


@pytest.mark.usefixtures("float64")
def test_two_processes_take_the_steps_that_one_does_and_resume(run, clips, tmp_path):
    # Without Muon, whose bfloat16 arithmetic would magnify the order of a sum.
    options = ["--steps", 60, *SMALL, "--set", "matrix_learning_rate=0"]
    run("train", clips, "--out", tmp_path / "one", *options)
    launch = [
        "torch.distributed.run",
        "--nproc-per-node",
        2,
        "--rdzv-backend",
        "c10d",
        "--rdzv-endpoint",
        "127.0.0.1:0",
    ]
    launch += ["--local-addr", "127.0.0.1", Path(__file__).with_name("interrupted.py"), "train", clips]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    done = subprocess.run(
        command(*launch, "--out", tmp_path / "two", *options),
        env=environment,
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("Wrote the model") == 1
    assert "Interrupted" in done.stderr
    torch.testing.assert_close(weights(tmp_path / "two"), weights(tmp_path / "one"), atol=1e-9, rtol=0)
    assert beats_standing_still(tmp_path / "two")
    one, two = ((tmp_path / name / "metrics.jsonl").read_text().splitlines() for name in ("one", "two"))
    for ours, theirs in zip(one, two, strict=True):
        assert json.loads(ours) == pytest.approx(json.loads(theirs), rel=1e-6)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--model", "gpt"], "no model 'gpt'"),
        (["--protocol", "amass"], "no protocol 'amass'"),
        (["--angles", "--protocol", "cmu"], "equivariant.*--model progressive"),
        (["--set", "drop_out=0"], "no setting 'drop_out'"),
        (["--set", "gradient=exact"], "no gradient 'exact'"),
        (["--steps", 5, "--epochs", 1], "not both"),
        (["--past", 400], "a window needs 400"),
        (["--device", "abacus"], "cannot use the device"),
        (["--device", "meta"], "cannot use the device"),
        (["--model", "no_such_module:Model"], "cannot import no_such_module:Model"),
        (["--model", "json:JSONDecoder"], "no subclass of Forecaster called JSONDecoder"),
        (["--from", "humanoid", "--past", 3], "keeps its kind and window"),
        (["--set", "epoch_decay=fast"], "epoch_decay must be"),
    ],
)
def test_a_mistake_gets_one_message_and_writes_nothing(run, clips, tmp_path, arguments, cause):
    code, out, err = run("train", clips, "--out", tmp_path / "run", *arguments)
    assert (code, out) == (1, "")
    assert re.search(f"^Error: .*{cause}", err.splitlines()[-1])
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("settings", ['{"theme": "dark"}', "[1]", "{"])
def test_a_folder_with_someone_elses_settings_is_left_alone(run, clips, tmp_path, settings):
    (tmp_path / "settings.json").write_text(settings)
    code, _, err = run("train", clips, "--out", tmp_path, "--resume")
    assert (code, [file.name for file in tmp_path.iterdir()]) == (1, ["settings.json"])
    assert "is not a run's" in err


def test_a_class_of_ones_own_is_named_on_each_command(run, clips, tmp_path):
    name, folder = "tests.models.own:TenLines", tmp_path / "run"
    window = ["--past", 5, "--future", 4, "--set", "feedback=0.1", "--set", "learning_rate=0.03"]
    assert run("train", clips, "--out", folder, "--model", name, "--steps", 80, *window)[0] == 0
    assert beats_standing_still(folder, TenLines)
    assert load(folder, TenLines).options == {"feedback": 0.1}
    for arguments in (
        ["train", clips, "--out", folder, "--resume"],
        ["train", clips, "--from", folder, "--out", tmp_path / "tuned", "--steps", 1],
        ["evaluate", folder, clips],
        ["stream", clips / "0.npz", "--model", folder],
    ):
        code, _, err = run(*arguments)
        assert (code, "package.module:Class" in err) == (1, True)
        assert run(*arguments, "--class", name)[0] == 0


def test_fine_tuning_is_gentle_and_resumes_from_its_own_base_only(run, trained, clips, tmp_path):
    assert run("train", clips, "--from", trained, "--out", tmp_path, "--steps", 2)[0] == 0
    assert (weights(tmp_path) - weights(trained)).norm() < 0.01 * weights(trained).norm()
    assert run("train", clips, "--out", tmp_path, "--resume")[0] == 0
    assert run("train", clips, "--from", trained, "--out", tmp_path, "--resume")[0] == 0
    run("train", clips, "--out", tmp_path / "other", "--steps", 1, *SMALL)
    assert "base was" in run("train", clips, "--from", tmp_path / "other", "--out", tmp_path, "--resume")[2]


def test_training_says_which_joints_it_leaves_out(run, tmp_path):
    clip = leg_clips(1)[0]
    clip.positions[:, 0], clip.positions[:, 4] = 1.0, clip.positions[:, 3]
    write_motion(clip, tmp_path / "clip.npz")
    err = run("train", tmp_path / "clip.npz", "--out", tmp_path / "run", "--steps", 1, *SMALL)[2]
    assert "pelvis (never moves), right_ankle (lies on right_knee)" in err


def test_stream_replays_a_clip_and_reads_json_lines(run, trained, clips, monkeypatch):
    code, out, err = run("stream", clips / "0.npz", "--model", trained)
    replayed = [json.loads(line) for line in out.splitlines()]
    assert (code, [row["frame"] for row in replayed]) == (0, list(range(4, 45)))
    assert re.search("Latency in ms: p50 .*p99.*\nSolver steps", err)
    assert len(run("stream", clips / "0.npz", "--model", trained, "--rounds")[1].splitlines()) == 11
    assert "contradicts" in run("stream", clips / "0.npz", "--model", trained, "--fps", 60)[2]

    lines = [*map(json.dumps, leg_clips()[0].positions[:6].tolist()), "", "null", "[1, 2]"]
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO("\r\n".join(lines).encode("utf-8-sig"))))
    code, out, err = run("stream", "-", "--model", trained)
    *forecasts, gap, bad = map(json.loads, out.splitlines())
    assert [row["positions"] for row in forecasts] == [row["positions"] for row in replayed[:2]]
    assert (code, gap["frame"], gap["missing"], gap["line"], bad["line"]) == (0, 6, True, 8, 9)
    assert "2 bad lines" in err


def test_stream_takes_a_pose_estimators_layout_in_lines_as_in_a_file(run, tmp_path, monkeypatch):
    clip, names = synthetic_clips(1, seconds=0.7)[0], LAYOUTS["coco17"].names
    frames = clip.positions[:, clip.skeleton.indices([n if n in HUMANOID.names else "head" for n in names])]
    np.save(tmp_path / "pose.npy", frames.numpy())
    lines = "\n".join(map(json.dumps, frames.tolist()))
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(lines.encode())))
    replayed, live = (
        json.loads(run("stream", source, "--layout", "coco17", "--fps", 25)[1].splitlines()[-1])["positions"]
        for source in (tmp_path / "pose.npy", "-")
    )
    torch.testing.assert_close(torch.tensor(live), torch.tensor(replayed), atol=0.01, rtol=0)  # In mm.
    assert torch.tensor(live).shape == (25, 17, 3)
    assert "choose from h36m17" in run("stream", "-", "--layout", "coco")[2]


def test_adapt_and_rounds(run, trained, clips, tmp_path):
    assert run("adapt", trained, clips, "--out", tmp_path, "--steps", 2, "--set", "batch=4")[0] == 0
    errors = json.loads(run("rounds", tmp_path, clips, "--control", trained, "--rounds", 2, "--json")[1])
    assert errors["control"] == errors["without"] != errors["with"]


def test_demo_ends_with_the_viewer(run, tmp_path):
    code, out, _ = run("demo", "--out", tmp_path, "--steps", 40)
    assert code == 0
    report = evaluate(load(tmp_path), synthetic_clips(2, seconds=2, seed=1))
    assert report.mean < 0.8 * report.headline(report.baselines["zero-velocity"])
    assert all(word in out for word in ("synthetic", "zero-velocity", "forecast.html"))
    assert (tmp_path / "forecast.gif").read_bytes().startswith(b"GIF")


def test_help_does_not_import_torch():
    script = "import sys, implicitmotion.cli; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_the_shipped_model_reproduces_the_readmes_table(run, real_data):
    report = json.loads(run("evaluate", "cmu", real_data / "cmu_benchmark", "--protocol", "cmu", "--json")[1])
    readme = (Path(__file__).parents[2] / "README.md").read_text()
    row = next(line for line in readme.splitlines() if line.startswith("| **`cmu`"))
    printed = [float(cell.strip(" *")) for cell in row.split("|")[2:9]]
    measured = [*(report["mpjpe"][frame - 1] for frame in (2, 4, 8, 10, 14, 25)), report["mean"]]
    assert measured == pytest.approx(printed, abs=0.06)
    assert report["converged"] >= 0.999
    assert report["solver_steps"] <= 10
