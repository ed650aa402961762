"""ONNX export. Tracing a solver's loop is slow, so the models are few and small."""

import json
import re
import subprocess
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

from implicitmotion import Stream, save, write_motion
from implicitmotion.cli import main
from implicitmotion.models import Forecast, ProgressiveTransformer, export_onnx
from implicitmotion.models.shortcut import plain_solve
from implicitmotion.solvers import FixedPoint, Problem, Stop
from implicitmotion.solvers.loop import solve
from implicitmotion.testing import randomize_weights
from tests.models.own import Explicit, TenLines
from tests.models.small import FUTURE, LEGS, PAST, leg_clips, small_deq, wandering

pytest.importorskip("onnxscript")
onnxruntime = pytest.importorskip("onnxruntime")


def run(path, history, start=None):
    session = onnxruntime.InferenceSession(path)
    inputs = {"history": history.numpy()}
    for state in session.get_inputs()[1:]:
        inputs["start"] = (torch.zeros(len(history), state.shape[1]) if start is None else start).numpy()
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, map(torch.from_numpy, session.run(None, inputs)), strict=True))


@pytest.fixture(scope="module")
def own(tmp_path_factory):
    """A user's strict model, exported by the command."""
    folder, model = tmp_path_factory.mktemp("own"), TenLines(LEGS, PAST, FUTURE).eval()
    model.fps = 30.0
    save(model, folder)
    arguments = ["export", folder, "--class", "tests.models.own:TenLines", "--out", folder / "model.onnx"]
    with pytest.raises(SystemExit, match="0"):
        main([*map(str, arguments), "--rtol", "0.025"])
    return model, folder / "model.onnx"


def test_the_manuals_lines_stream_without_torch(own, tmp_path):
    (model, path), clip = own, leg_clips(1)[0]
    write_motion(clip, path.with_name("take.npz"))
    lines = re.search("```py\n(.*?)```", (Path(__file__).parents[2] / "docs/onnx.md").read_text(), re.DOTALL)
    script = (
        f"import sys; sys.modules['torch'] = None\n{lines[1]}\nprint(json.dumps([about, positions.tolist()]))"
    )
    about, positions = json.loads(subprocess.check_output([sys.executable, "-c", script], cwd=path.parent))
    assert (about["joints"], about["fps"], about["future"]) == (list(LEGS.names), 30, FUTURE)
    stream = Stream(model)
    *_, last = (stream.push(frame) for frame in clip.positions[None].split(1, dim=1))
    assert_close(torch.tensor(positions), last.positions)


def test_a_window_that_fails_spoils_neither_the_others_nor_the_next_frame(own):
    history = wandering(3)
    whole = run(own[1], history)
    history[1, 0, 0] = torch.nan
    broken = run(own[1], history)
    assert broken["converged"].tolist() == [True, False, True]
    assert broken["positions"][1].isnan().all()
    assert not broken["state"][1].any()
    # The failure sends the whole batch through the solver's real loop, and the first run took the shortcut.
    for name in whole:
        assert_close(broken[name][::2], whole[name][::2])


@torch.no_grad()
def test_motiondeq_agrees_with_pytorch_cold_and_warm_through_gaps(tmp_path):
    model = randomize_weights(small_deq(solver="plain", missing=True, uncertainty=True))
    rule, frames = model.layer.backward, wandering(5, PAST + 1)
    frames[0, 2:4, 1] = frames[1, :, 3] = torch.nan
    export_onnx(model, path := tmp_path / "model.onnx")
    assert (model.training, model.layer.backward) == (True, rule)

    cold, first = model.eval()(frames[:, :-1]), run(path, frames[:, :-1].contiguous())
    warm = model(frames[:, 1:], start=cold.solution.value)
    for ours, theirs in ((cold, first), (warm, run(path, frames[:, 1:].contiguous(), first["state"]))):
        assert_close((theirs["positions"], theirs["radius"]), (ours.positions, ours.radius))
        assert theirs["steps"].equal(ours.solution.steps)
    assert run(path, frames[:1, :-1].contiguous(), first["state"][:1])["steps"] < first["steps"][0]
    assert str(Path(__file__).parents[2]).encode() not in path.read_bytes()


@pytest.mark.parametrize("build", [Explicit, partial(ProgressiveTransformer, past=PAST, width=16, depth=1)])
def test_an_explicit_model_has_no_state(build, tmp_path, capfd):
    model, history = randomize_weights(build(LEGS)), wandering(3)
    export_onnx(model, tmp_path / "model.onnx")
    assert_close(run(tmp_path / "model.onnx", history), {"positions": model(history).positions})
    assert "onnxruntime" not in capfd.readouterr().err


class Branching(Explicit):
    def forward(self, history):
        return super().forward(history) if history.sum() > 0 else Forecast(history[:, 1:])


@pytest.mark.parametrize(
    ("model", "name", "options", "cause"),
    [
        (Branching(LEGS), "m.onnx", {}, "must not branch"),
        (Explicit(LEGS), "model.safetensors", {}, r"end in \.onnx"),
        (Explicit(LEGS).double(), "m.onnx", {}, r"model\.float\(\)"),
        (Explicit(LEGS), "m.onnx", {"rtol": 0.1}, "no tolerance"),
    ],
)
def test_what_cannot_be_exported_is_refused_and_writes_nothing(model, name, options, cause, tmp_path):
    with pytest.raises(ValueError, match=cause):
        export_onnx(model, tmp_path / name, **options)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("stop", [Stop(rtol=1e-3), Stop(rtol=0.025, advance=True)], ids=["tight", "warm"])
@torch.no_grad()
def test_the_shortcut_vouches_only_for_what_the_solver_would_answer(stop, monkeypatch):
    def python_loop(condition, body, carry):
        while condition(*carry):
            carry = body(*carry)
        return carry

    monkeypatch.setattr(torch, "while_loop", python_loop)
    # Fast, slow, alternating and diverging maps, with no fixed point or one at zero, at extreme scales too.
    rates = torch.tensor([0.0, 0.3, 0.6, 0.85, -0.7, 0.99, 0.999, 1.0, 1.1])
    large, small, shift, start, scale = torch.cartesian_prod(
        rates, rates, torch.tensor([0.0, 1]), torch.tensor([0.0, 2, 1e3]), torch.tensor([1e-25, 1, 1e25])
    ).T[..., None]
    f = lambda z: (large * z[0] + shift * scale, small * z[1] + 1e-3 * scale)  # noqa: E731
    z0, stop = (start * scale, 1e-3 * start * scale), replace(stop, max_steps=60)
    clear, quick = plain_solve(Problem(f, z0), stop, 60)
    full = solve(Problem(f, z0), FixedPoint(), stop)
    assert full.converged[clear].all()
    assert quick.steps[clear].equal(full.steps[clear])
    assert all(a[clear].equal(b[clear]) for a, b in zip(quick.value, full.value, strict=True))
    # From far off, the state shrinks so much that only the real loop can tell its fixed point from zero.
    assert clear[((large == 0.6) & (small == 0.6) & (shift == 1) & (scale == 1) & (start < 3))[:, 0]].all()
