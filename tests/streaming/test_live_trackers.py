"""Lost joints, uneven and late frames, and bad lines."""

import io
import json
from dataclasses import replace

import numpy as np
import pytest
import torch

from implicitmotion import Stream
from implicitmotion.data.synthetic import synthetic_clips
from implicitmotion.models import Forecast, Forecaster, ProgressiveTransformer
from implicitmotion.streaming import MissingFrameWarning, json_lines
from implicitmotion.streaming.timeline import Timeline
from implicitmotion.testing import randomize_weights
from tests.models.small import FUTURE, LEGS, PAST, small_deq, wandering
from tests.rigs.models import Drift
from tests.rigs.test_marker_sets import SETS, gliding

POSE = torch.linspace(0, 1, 15, dtype=torch.float64).view(5, 3).sin()


class Patient(Forecaster):
    """It holds the mean of what it saw, and keeps each history that it was given."""

    handles_missing = True

    def __init__(self):
        super().__init__(LEGS, 6, 2)
        self.fps, self.histories = 30.0, []

    def forward(self, history):
        self.histories.append(history := self.check_history(history))
        positions = history.nanmean(1, keepdim=True).nan_to_num().expand(-1, 2, -1, -1)
        return Forecast(positions, radius=positions.norm(dim=-1))


def swaying(times):
    """`(1, n, J, 3)` of a smooth motion, at any times."""
    phase = 4 * torch.as_tensor(times, dtype=torch.float64).view(1, -1, 1, 1) + 5 * POSE
    return POSE + 0.2 * phase.sin()


def deq():
    model = randomize_weights(small_deq()).double().eval()
    model.fps = 30.0
    return model


def timed(stream, times, clock=0.0):
    return [stream.push(swaying([time]), times=clock + time) for time in times]


@pytest.mark.filterwarnings("error")
def test_a_model_that_does_without_joints_is_given_their_gaps():
    model, frames = Patient(), wandering(2, 30)
    frames[torch.rand(2, 30, 5) < 0.2], frames[1, :, 4], frames[0, 20] = torch.nan, torch.inf, torch.nan
    stream = Stream(model)
    forecasts = [stream.push(frame) for frame in frames.split(1, dim=1)]
    assert forecasts[:5] == [None] * 5
    assert all(each.ready.all() and each.positions.isfinite().all() for each in forecasts[5:])
    assert model.histories[-1].isnan().equal(~frames[:, -6:].isfinite())
    assert forecasts[-1].radius.equal(forecasts[-1].positions.norm(dim=-1))


def test_someone_who_has_gone_gets_no_forecast_until_they_return():
    stream, frames = Stream(Patient()), wandering(2, 20)
    frames[1, 6:16] = torch.nan
    with pytest.warns(MissingFrameWarning, match=r"people \[1\]"):
        forecasts = [stream.push(frame) for frame in frames.split(1, dim=1)][5:]
    assert [bool(each.ready[1]) for each in forecasts] == [True] * 5 + [False] * 7 + [True] * 3
    assert forecasts[6].radius.isnan().flatten(1).all(1).tolist() == [False, True]


def test_even_times_change_nothing_even_when_rounded():
    model, times = deq(), np.arange(12) / 30
    plain, stream = Stream(model), Stream(model)
    for time in times:
        expected, got = (
            plain.push(swaying([time])),
            stream.push(swaying([time]), times=[round(1.7e9 + time, 3)]),
        )
        assert got is expected is None or got.positions.equal(expected.positions)


@pytest.mark.parametrize("interval", [0.01, 0.033, 0.08])
def test_uneven_frames_give_the_history_at_the_models_rate(interval):
    model, times = Patient(), np.random.default_rng(0).uniform(0.5, 1.5, 30).cumsum() * interval
    timed(Stream(model), times)
    truth = swaying(times[-1] - np.arange(5, -1, -1) / 30)
    assert (model.histories[-1] - truth).abs().max() < 0.1 * truth.diff(dim=1).abs().max()


def test_a_joint_is_interpolated_over_a_short_gap_only():
    timeline, times = Timeline(np.full((15, 5, 3), np.nan), -1, 30), np.arange(20) / 30
    frames = swaying(times)[0].numpy().copy()
    frames[10:13, 0], frames[7:17, 1], frames[18:, 2] = np.nan, np.nan, np.nan
    timeline.add(times, frames)
    history = timeline.history()
    assert np.isnan(history).all(2).sum(0).tolist() == [0, 10, 2, 0, 0]
    straight = np.linspace(frames[9, 0], frames[13, 0], 5)[1:-1]
    truth = swaying(times[10:13])[0, :, 0].numpy()
    assert np.abs(history[5:8, 0] - truth).max() < 0.8 * np.abs(straight - truth).max()


def test_late_and_repeated_frames_take_their_place():
    model, order = Patient(), [0, 1, 2, 4, 3, 5, 6, 9, 7, 9, 8]
    timed(stream := Stream(model), np.array(order) / 30)
    torch.testing.assert_close(model.histories[-1], swaying(np.arange(4, 10) / 30).float())
    with pytest.warns(MissingFrameWarning, match="older than the whole history"):
        timed(stream, [-5.0])
    assert model.histories[-1].equal(model.histories[-2])
    assert stream.time == pytest.approx([0.3])


@pytest.mark.filterwarnings("ignore::implicitmotion.streaming.MissingFrameWarning")
def test_a_clock_that_is_set_back_restarts_the_stream():
    model, times = deq(), np.arange(15) / 30
    timed(stream := Stream(model), times, clock=1000)
    last = timed(stream, times)[-1]
    torch.testing.assert_close(last.positions, model(swaying(times[-PAST:])).positions, atol=5e-3, rtol=0)
    assert stream.time == pytest.approx([times[-1]])


@pytest.mark.parametrize("build", [deq, Patient])
def test_times_in_milliseconds_give_warnings_and_no_forecast(build):
    stream = Stream(build())
    with pytest.warns(MissingFrameWarning, match="in seconds"):
        assert timed(stream, 33.0 * np.arange(12)) == [None] * 12


def test_each_person_has_their_own_clock():
    model, times = deq(), np.stack([np.arange(14) / 30, 7 + np.arange(14) / 20])
    together, frames = Stream(model), torch.cat([swaying(own) for own in times])
    for now in range(14):
        forecast = together.push(frames[:, now, None], times=times[:, now, None])
    for person, own in enumerate(times):
        torch.testing.assert_close(forecast.positions[person], timed(Stream(model), own)[-1].positions[0])
    together.reset([0])
    assert together.push(frames[:, :1], times=times[:, -1:] + 0.03).ready.tolist() == [False, True]


def test_a_frame_with_no_time_follows_the_last_evenly():
    stream = Stream(model := Patient())
    stream.push(None)
    for frame in range(7):
        stream.push(swaying([frame / 30]), 50 + frame / 30 if frame in (3, 4, 6) else None)
    assert stream.push(None) is None
    torch.testing.assert_close(model.histories[-1], swaying(np.arange(1, 7) / 30).float())


def test_bad_times_are_refused():
    timed(stream := Stream(deq()), [0.0])
    for times, complaint in (
        (np.nan, "finite time"),
        ([1, 2], "each of 1 frame"),
    ):
        with pytest.raises(ValueError, match=complaint):
            stream.push(swaying([0.1]), times)
    with pytest.raises(ValueError, match="need a frame rate"):
        Stream(small_deq()).push(swaying([0.1]), 0.1)


def test_map_coordinates_stream_as_well_as_any():
    model, frames, shift = (
        deq().float(),
        swaying(np.arange(PAST) / 30),
        torch.tensor([5e5, 0, 5.4e6]).double(),
    )
    far, near = (Stream(model).push(each).positions for each in (frames + shift, frames))
    torch.testing.assert_close(far - shift, near.double(), atol=1e-4, rtol=0)


def test_frames_are_turned_to_the_models_up_axis():
    clip = synthetic_clips(1, seconds=0.4)[0]
    model = randomize_weights(ProgressiveTransformer(clip.skeleton, PAST, FUTURE, width=8)).eval()
    model.up_axis, to_z_up = "+y", torch.tensor([[1.0, 0, 0], [0, 0, 1], [0, -1, 0]])
    with pytest.warns(UserWarning, match=r"have \+z up"):
        turned = Stream(model).push(replace(clip, positions=clip.positions @ to_z_up).positions[None])
    torch.testing.assert_close(turned.positions, Stream(model).push(clip.positions[None]).positions @ to_z_up)


def answers(lines, model=None):
    source, out = (
        io.BytesIO(
            b"\n".join(line if isinstance(line, bytes) else json.dumps(line).encode() for line in lines)
        ),
        io.StringIO(),
    )
    json_lines.serve(Stream(model or Patient()), json_lines.read_frames(source, len(LEGS)), out)
    return [json.loads(row) for row in out.getvalue().splitlines()]


@pytest.mark.parametrize(
    "bad",
    [
        b"[[0.1, 0.",
        b"\xff\xfe\xfd",
        b"[" * 3000,
        b"x" * 9000,
        [[1, 2, 3]],
        [1, 2],
        7,
        "ready",
        {"status": "ok"},
        {"positions": {"a": 1}},
        {"time": [], "positions": POSE.tolist()},
    ],
    ids=lambda bad: str(bad)[:20],
)
def test_a_bad_line_gets_an_error_line_and_changes_nothing(bad, monkeypatch):
    monkeypatch.setattr(json_lines, "LONGEST_LINE", 4000)
    good = swaying(np.arange(8) / 30)[0].tolist()
    error, *rest = answers([*good[:3], bad, *good[3:]])
    assert (error["line"], error["error"][:7]) == (4, "line 4:")
    assert [(row["frame"], row["positions"]) for row in rest] == [
        (row["frame"], row["positions"]) for row in answers(good)
    ]


@pytest.mark.parametrize("empty", [None, [], {"positions": None}], ids=str)
def test_an_empty_line_is_an_error_and_a_frame_that_never_came(empty):
    good = swaying(np.arange(6) / 30)[0].tolist()
    error, after = answers([*good[:3], empty, *good[4:]])
    assert (error["missing"], "no positions" in error["error"], after["frame"]) == (True, True, 5)
    assert np.shape(after["radius"]) == (2, 5)


def test_lines_carry_times_and_lost_joints():
    model, times = Patient(), [0.0, 0.1, 0.2, 0.3]
    poses = swaying(times)[0].tolist()
    poses[3][1] = None
    lines = [{"time": times[:2], "positions": poses[:2]}, {"time": "noon", "positions": poses[2]}]
    lines += [{"time": time, "positions": pose} for time, pose in zip(times[2:], poses[2:], strict=True)]
    assert [row.get("time") for row in answers(lines, model)] == [None, 0.2, 0.3]
    assert model.histories[-1][0].isnan().all(2).sum(0).tolist() == [0, 3, 0, 0, 0]


def test_input_with_no_usable_line_is_an_error():
    with pytest.raises(ValueError, match=r"none of the input's 2 lines.*--rig"):
        answers([[[0, 0, 0]] * 3] * 2)


def test_a_motion_gives_the_rate_and_shows_which_markers_are_lost():
    clip = gliding(SETS["cortex"])
    clip.positions[:, clip.skeleton.indices(["V_L.Knee_JC"])] = torch.nan
    model, knee = Drift(), clip.skeleton.names.index("L.Knee")
    model.fps = 15.0
    stream = Stream(model, clip)
    forecast = stream.push(clip.positions[None, :-1])
    assert stream.fps == 30
    torch.testing.assert_close(forecast.positions[0, 0, knee], clip.positions[-1, knee])
