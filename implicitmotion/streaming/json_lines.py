"""A stream as lines of JSON."""

import json
import math
import time
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import IO, Any

import numpy as np
import orjson
import torch
from torch import Tensor

from implicitmotion.streaming.stream import MissingFrameWarning, Stream

LONGEST_LINE = 16 << 20
"""Bytes. A frame of 1,000 joints takes under a hundredth of this."""
_BINS_A_DECADE = 500


def read_frames(lines: IO[bytes], joints: int) -> Iterator[Tensor]:
    """One person's frames `(1, n, J, 3)` from each line.

    A line is a frame `[[x, y, z], ...]`, a list of frames, or either under "positions". `null` stands for
    a missing frame, joint or coordinate.
    """
    for number, line in enumerate(iter(lambda: lines.readline(LONGEST_LINE + 1), b""), start=1):
        if len(line) > LONGEST_LINE:
            raise ValueError(f"line {number} of the input is longer than the limit of {LONGEST_LINE:,} bytes")
        if not line.strip():
            continue
        try:
            value = json.loads(line)
            value = value["positions"] if isinstance(value, dict) else value
            if value is None or (isinstance(value, list) and len(value) == joints and None in value):
                value = [[None] * 3 if joint is None else joint for joint in value or [None] * joints]
            frames = np.array(value, dtype=np.float64, ndmin=3)
        except (ValueError, TypeError, KeyError, RecursionError, OverflowError) as error:
            raise ValueError(
                f'line {number} of the input is not a frame like [[x, y, z], ...] or {{"positions": ...}}: {error}'
            ) from error
        if frames.shape[1:] != (joints, 3):
            raise ValueError(
                f"line {number} of the input has shape {np.shape(value)}, but a frame is ({joints} joints, 3); "
                "name another skeleton with --rig"
            )
        yield torch.from_numpy(frames)[None]


def serve(stream: Stream, pushes: Iterable[Tensor], out: IO[str]) -> str:
    """Write a line for each forecast and for each gap, and return a summary of latency and solver steps."""
    # Histograms, so that memory does not grow with the stream.
    latencies: Counter[float] = Counter()
    steps: Counter[float] = Counter()
    frame, gaps = -1, 0
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", MissingFrameWarning)
        for frames in pushes:
            began = time.perf_counter()
            forecast = stream.push(frames)
            milliseconds = 1000 * (time.perf_counter() - began)
            frame += frames.shape[1]
            row: dict[str, Any] = {"frame": frame}
            if stream.missing.any():
                row["missing"], gaps = True, gaps + 1
            if forecast is not None:
                latencies[10 ** (round(math.log10(milliseconds) * _BINS_A_DECADE) / _BINS_A_DECADE)] += 1
                row |= {
                    "positions": forecast.positions[0].contiguous().numpy(force=True),
                    "latency_ms": round(milliseconds, 3),
                }
                if forecast.solution is not None:
                    row |= {
                        "steps": int(forecast.solution.steps),
                        "converged": bool(forecast.solution.converged),
                    }
                    steps[row["steps"]] += 1
            if len(row) > 1:
                print(orjson.dumps(row, option=orjson.OPT_SERIALIZE_NUMPY).decode(), file=out, flush=True)

    summary = f"{latencies.total():,} forecasts from {frame + 1:,} frames, with {gaps:,} gaps."
    for title, counts in (("Latency in ms", latencies), ("Solver steps", steps)):
        if counts:
            summary += f"\n{title}: " + ", ".join(
                f"p{p} {_percentile(counts, p):.3g}" for p in (50, 90, 95, 99)
            )
    return summary


def _percentile(counts: Counter[float], percent: float) -> float:
    values = sorted(counts)
    reached = np.cumsum([counts[value] for value in values])
    return values[int(np.searchsorted(reached, reached[-1] * percent / 100))]
