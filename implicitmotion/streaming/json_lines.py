"""A stream as lines of JSON."""

import json
import math
import time
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import IO, Any, NamedTuple

import numpy as np
import orjson
import torch
from torch import Tensor

from implicitmotion.streaming.stream import MissingFrameWarning, Stream, StreamForecast

LONGEST_LINE = 16 << 20
"""Bytes. A frame of 1,000 joints takes under a hundredth of this."""
_BINS_A_DECADE = 500


class Push(NamedTuple):
    """What one line of input holds: a person's frames `(1, n, J, 3)`, their times, or what is wrong with it."""

    frames: Tensor | None = None
    times: Any = None
    line: int | None = None
    error: str | None = None


def read_frames(lines: IO[bytes], joints: int) -> Iterator[Push]:
    """Each line that is not blank.

    A line is a frame `[[x, y, z], ...]`, a list of frames, or either under "positions" beside a "time".
    `null` stands for a joint or coordinate that was not seen.
    """
    for number, line in enumerate(iter(lambda: lines.readline(LONGEST_LINE + 1), b""), start=1):
        if len(line) > LONGEST_LINE:
            yield Push(line=number, error=f"it is longer than the limit of {LONGEST_LINE:,} bytes")
            while line and not line.endswith(b"\n"):
                line = lines.readline(LONGEST_LINE)
        elif line.strip():
            try:
                yield _parse(json.loads(line), joints)._replace(line=number)
            except (ValueError, TypeError, RecursionError, OverflowError) as error:
                yield Push(line=number, error=f"it is not a frame like [[x, y, z], ...]: {str(error)[:200]}")


def _parse(value: Any, joints: int) -> Push:
    times = None
    if isinstance(value, dict):
        if "positions" not in value:
            raise ValueError('it has no "positions"')
        value, times = value["positions"], value.get("time")
    if value is None or value == []:  # What a tracker says when it sees nobody: time passes all the same.
        return Push(torch.full((1, 1, joints, 3), torch.nan), times, error="it holds no positions")
    if not isinstance(value, list):
        raise ValueError("it is not a list")
    # One frame is a list of joints, each null or a list of numbers. Anything deeper is a list of frames.
    deep = any(isinstance(item, list) and any(isinstance(inner, list) for inner in item) for item in value)
    poses = [pose or [None] * joints for pose in (value if deep else [value])]
    frames = np.array(
        [[[None] * 3 if joint is None else joint for joint in pose] for pose in poses], dtype=np.float64
    )
    if frames.shape[1:] != (joints, 3):
        raise ValueError(
            f"its shape is {frames.shape[1:]}, not ({joints} joints, 3); name another skeleton with --rig or --layout"
        )
    return Push(torch.from_numpy(frames)[None], times)


def serve(stream: Stream, pushes: Iterable[Push], out: IO[str]) -> str:
    """Write a line for each forecast, gap and bad line, and return a summary of latency and solver steps.

    Raises:
        ValueError: the input had lines, and none of them was usable.
    """
    # Histograms, so that memory does not grow with the stream.
    latencies: Counter[float] = Counter()
    steps: Counter[float] = Counter()
    frame, gaps, errors, usable, first_error = -1, 0, 0, 0, None
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", MissingFrameWarning)
        for frames, times, line, error in pushes:
            row: dict[str, Any] = {}
            forecast, began = None, time.perf_counter()
            try:
                if frames is not None:
                    forecast = stream.push(frames, times)
                    frame += frames.shape[1]
                    if stream.missing.any():
                        row["missing"], gaps = True, gaps + 1
            except (ValueError, TypeError, OverflowError, FloatingPointError) as refusal:
                if line is None:  # A clip that is being replayed would fail in the same way at every frame.
                    raise
                error = error or str(refusal)[:300]
            milliseconds = 1000 * (time.perf_counter() - began)
            if error is None:
                usable += 1
            else:
                row |= {"line": line, "error": f"line {line}: {error}"}
                errors, first_error = errors + 1, first_error or row["error"]
            if forecast is not None and error is None:
                latencies[10 ** (round(math.log10(milliseconds) * _BINS_A_DECADE) / _BINS_A_DECADE)] += 1
                row |= _describe(forecast) | {"latency_ms": round(milliseconds, 3)}
                row |= {} if stream.time is None else {"time": float(stream.time[0])}
                steps.update([row["steps"]] if "steps" in row else [])
            if row:
                text = orjson.dumps({"frame": frame} | row, option=orjson.OPT_SERIALIZE_NUMPY)
                print(text.decode(), file=out, flush=True)
    if errors and not usable:
        raise ValueError(f"none of the input's {errors:,} lines is usable; {first_error}")

    summary = f"{latencies.total():,} forecasts from {frame + 1:,} frames, with {gaps:,} gaps and {errors:,} bad lines."
    for title, counts in (("Latency in ms", latencies), ("Solver steps", steps)):
        if counts:
            summary += f"\n{title}: " + ", ".join(
                f"p{p} {_percentile(counts, p):.3g}" for p in (50, 90, 95, 99)
            )
    return summary


def _describe(forecast: StreamForecast) -> dict[str, Any]:
    row: dict[str, Any] = {"positions": forecast.positions[0].contiguous().numpy(force=True)}
    if forecast.radius is not None:
        row["radius"] = forecast.radius[0].contiguous().numpy(force=True)
    if forecast.solution is not None:
        row |= {"steps": int(forecast.solution.steps), "converged": bool(forecast.solution.converged)}
    return row


def _percentile(counts: Counter[float], percent: float) -> float:
    values = sorted(counts)
    reached = np.cumsum([counts[value] for value in values])
    return values[int(np.searchsorted(reached, reached[-1] * percent / 100))]
