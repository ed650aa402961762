"""From a file's stated rate, times and frame numbers to evenly spaced frames."""

import math
import warnings
from pathlib import Path

import numpy as np

from implicitmotion.data.formats.limits import MotionFileError, check_size

_JITTER = 0.1  # of a frame: times that stray no further from a regular clock are even
_LONGEST_STEP = 0.25  # seconds: uneven rows that are further apart have a gap between them
# The unit of unlabelled times, by the step between rows. No step could be a frame in two of these units.
_UNITS = {"milliseconds": (1e-3, 8, 250), "microseconds": (1e-6, 4e3, 1.5e5), "100 ns": (1e-7, 1.5e5, 2e6)}
_UNITS["nanoseconds"] = (1e-9, 4e6, 2.5e8)


def require_rate(path: Path, stated: float | None, fps: float | None) -> float:
    """The file's own rate, else the one supplied. A rate is never guessed."""
    rate = stated or fps
    if rate is None:
        raise MotionFileError(path, "the file states no frame rate. Give it with --fps (in Python, fps=).")
    return rate


def undo_rounding(rate: float, tolerance: float = 2e-4) -> float:
    """The whole rate that a rounded time stands for: 120 for a frame time of 0.008333."""
    whole = round(rate)
    return float(whole) if abs(rate - whole) <= tolerance * rate else float(f"{rate:.7g}")


def spread_frames(path: Path, positions: np.ndarray, numbers: np.ndarray, places: np.ndarray) -> np.ndarray:
    """Put each row, read from line `places`, at its frame number, so that dropped rows become gaps.

    Numbers may rise in any regular step, as they do in a file that was thinned.
    """
    steps = np.diff(numbers)
    if len(wrong := np.flatnonzero(~(steps >= 1) | (steps % 1 != 0))):
        before, after = numbers[wrong[0] : wrong[0] + 2]
        cause = f"frame {after:g} follows frame {before:g}; expected rising whole numbers."
        raise MotionFileError(path, cause, int(places[wrong[0] + 1]))
    if (steps == steps[:1]).all():
        return positions
    return _spread(path, positions, np.append(0, np.cumsum(np.rint(steps / steps.min()))))


def _spread(path: Path, positions: np.ndarray, rows: np.ndarray) -> np.ndarray:
    if rows[-1] + 1 == len(positions):
        return positions
    check_size(path, int(rows[-1]) + 1, positions.shape[1])
    spread = np.full((int(rows[-1]) + 1, *positions.shape[1:]), np.nan, positions.dtype)
    spread[rows.astype(np.int64)] = positions
    return spread


def even_frames(
    path: Path,
    positions: np.ndarray,
    places: np.ndarray,
    *,
    times: np.ndarray | None,
    numbers: np.ndarray | None,
    stated: float | None,
    fps: float | None,
    tick: float | None = None,
) -> tuple[np.ndarray, float]:
    """Rows `(N, J, 3)` from lines `places`, as evenly spaced frames and their rate.

    Times, in units of `tick` seconds if that is known, outrank frame numbers. Where they are even up to
    rounding, every row is kept as it is and skipped rows become gaps. Otherwise the rows are resampled.
    """
    if times is not None and numbers is None and 0 < (untimed := np.isnan(times)).mean() < 0.5:
        warnings.warn(f"{path}, line {places[untimed][0]}: rows without a time were left out.", stacklevel=2)
        positions, places, times = positions[~untimed], places[~untimed], times[~untimed]
    if times is None or (seconds := _in_seconds(path, times, places, tick, stated or fps)) is None:
        rate = require_rate(path, stated, fps)
        return (positions if numbers is None else spread_frames(path, positions, numbers, places)), rate
    if even := _fit_clock(seconds, numbers, [rate for rate in (stated, fps) if rate]):
        rows, rate = even
        if stated and not math.isclose(rate, stated, rel_tol=2e-3):
            if fps and math.isclose(fps, stated, rel_tol=2e-3):
                return _spread(path, positions, rows), stated
            warnings.warn(
                f"{path} states {stated:g} frames a second, but its times give {rate:g}, which is used. "
                f"If the times are wrong, give --fps {stated:g}.",
                stacklevel=2,
            )
        return _spread(path, positions, rows), rate
    return _resample(path, positions, seconds, stated or fps)


def _in_seconds(
    path: Path, times: np.ndarray, places: np.ndarray, tick: float | None, rate: float | None
) -> np.ndarray | None:
    """The times in seconds from the first, or None if they are no clock of the frames."""
    if np.isnan(times).any() or not (steps := np.diff(times)).any():
        return None
    if (steps < 0).any():
        row = int(np.argmax(steps < 0)) + 1
        cause = f"time runs back to {times[row]:g}; expected one take in order."
        raise MotionFileError(path, cause, int(places[row]))
    step = float(np.median(steps[steps > 0]))
    # A clock that ticks only every few rows, such as one in whole seconds, cannot place them.
    if (steps == 0).mean() > 0.85:
        return None
    if tick is None and step >= 1:
        unit = next((name for name, (_, low, high) in _UNITS.items() if low <= step < high), None)
        if unit is None:
            if rate:
                return None
            cause = f"times are {step:g} apart, so they cannot be seconds. Name the column time_ms, or give --fps."
            raise MotionFileError(path, cause, int(places[1]))
        warnings.warn(f"{path}: its times are {step:g} apart, and were read as {unit}.", stacklevel=2)
        tick = _UNITS[unit][0]
    seconds = ((times - times[0]) * (tick or 1)).round(12)
    return seconds if seconds[-1] > 1e-6 * len(seconds) else None


def _fit_clock(
    seconds: np.ndarray, numbers: np.ndarray | None, known: list[float]
) -> tuple[np.ndarray, float] | None:
    """Each row's frame and the rate, if the times are those of a regular clock, rounded."""
    steps = np.diff(seconds)
    digits = next((d for d in range(1, 6) if np.abs(seconds - seconds.round(d)).max() < 1e-6), 6)
    rounding = 10.0**-digits

    def strays(rows: np.ndarray, rate: float) -> float:
        return float(np.ptp(seconds - rows / rate))

    def fits(rows: np.ndarray, rate: float) -> bool:
        return strays(rows, rate) <= max(1.05 * rounding, 2 * _JITTER / rate)

    every = np.arange(len(seconds), dtype=float)
    usual = np.quantile(steps[steps > 0], 0.5, method="lower")
    multiples = np.rint(steps / steps[(steps > 0) & (steps < 1.6 * usual)].mean())
    skipping = np.append(0, np.cumsum(multiples))
    counts = np.diff(numbers if numbers is not None else every)
    numbered = np.append(0, np.cumsum(np.rint(counts / counts.min()))) if (counts >= 1).all() else every

    # A long step that comes again and again is rounding, as of 90 Hz to 0.01 s; one or two are lost rows.
    guesses = [numbered, every]
    if (multiples >= 1).all():
        if rounding < 0.5 * usual or (multiples > 1).mean() < 0.05 or len(steps) < 20:
            guesses.append(skipping)
        if 0 < (multiples > 1).sum() < 3 and strays(skipping, skipping[-1] / seconds[-1]) < 1e-6:
            guesses.insert(1 if numbered[-1] != every[-1] else 0, skipping)
    for rate in known:
        for rows in (guesses[0], np.rint(seconds * rate), *guesses[1:]):
            if _mostly_successive(rows) and fits(rows, rate) and abs(rows[-1] - seconds[-1] * rate) < 2:
                return rows, rate
        # Some writers add up a rounded step, such as 0.017 s for 60 Hz, so that their times drift.
        if np.abs(steps - round(1 / rate, digits)).max() < 1e-6:
            return every, rate
    for rows in guesses:
        spread = rows - rows.mean()
        rate = float(spread @ spread / (spread @ seconds))
        allowed = 1e-6 if strays(rows, rate) < 1e-6 else max(1.001 * rounding, 1.2 * strays(rows, rate))
        candidates = (round(rate), round(rate, 2), round(rate * 1.001) / 1.001)
        rate = next((plain for plain in candidates if plain and strays(rows, plain) <= allowed), rate)
        if fits(rows, rate):
            return rows, float(f"{rate:.7g}")
    return None


def _mostly_successive(rows: np.ndarray) -> bool:
    steps = np.diff(rows)
    return bool(steps.min() >= 1 and (steps == 1).mean() >= 0.5)


def _resample(
    path: Path, positions: np.ndarray, seconds: np.ndarray, rate: float | None
) -> tuple[np.ndarray, float]:
    seconds, rows = np.unique(seconds, return_index=True)
    steps = np.diff(seconds)
    longest = max(_LONGEST_STEP, 3 * float(np.median(steps)))
    mean = 1 / steps[steps <= longest].mean()
    rate = rate or float(round(mean) or mean)
    frames = int(min(seconds[-1] * rate + 1e-6, 1e18)) + 1
    check_size(path, frames, positions.shape[1])
    warnings.warn(
        f"{path} has uneven times ({mean:.4g} rows a second), and was resampled by them to {rate:g} fps.",
        stacklevel=2,
    )
    ticks = np.arange(frames) / rate
    before = np.minimum(np.searchsorted(seconds, ticks + 1e-9, "right") - 1, len(steps) - 1)
    share = ((ticks - seconds[before]) / steps[before]).astype(positions.dtype)[:, None, None]
    start, end = positions[rows[before]], positions[rows[before + 1]]
    between = start + share * (end - start)
    between[steps[before] > longest] = np.nan
    return np.where(share < 1e-6, start, np.where(share > 1 - 1e-6, end, between)), rate
