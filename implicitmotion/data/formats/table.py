"""CSV tables: a row for each frame and a column for each coordinate."""

import csv
import re
from pathlib import Path
from typing import Literal

import numpy as np

from implicitmotion.data.formats.columns import SECONDS, Header, escape, read_header
from implicitmotion.data.formats.markers import marker_motion, spell_units, spread_frames
from implicitmotion.data.formats.rates import require_rate, undo_rounding
from implicitmotion.data.formats.rows import Rows, split_cells
from implicitmotion.data.formats.text import Block, Lines, open_lines
from implicitmotion.data.motion import MILLIMETRES, Motion


def read_csv(path: Path, fps: float | None) -> Motion:
    """Read unconnected joints. The rate comes from a time column, a title such as `fps: 30`, or `fps`."""
    with open_lines(path) as lines:
        header = read_header(lines)
        first = next(lines.blocks(), [])
        _read_first_row(header, first)
        clocks = [column for column in (header.time, header.frame) if column is not None]
        coordinates = [column for columns in header.joints.values() for column in columns]
        rows = Rows(
            lines, header.delimiter, header.width, len(header.joints), coordinates + clocks, gaps=True
        )
        end = len(coordinates)
        blocks = [
            (v[:, :end].astype(np.float32), v[:, end:].copy(), places) for v, places in rows.read(first)
        ]
        positions, ticks, places = map(np.concatenate, zip(*blocks, strict=True))
        del blocks

        rate = header.stated_rate
        numbers = np.arange(len(positions)) if header.frame is None else ticks[:, -1]
        if header.time is not None and len(positions) > 1:
            times = ticks[:, 0] * header.seconds_per_tick
            rate, numbers = _read_clock(lines, times, places, may_fail=bool(rate or fps)) or (rate, numbers)
        rate = require_rate(path, rate, fps)
        positions = spread_frames(lines, positions.reshape(len(positions), -1, 3), numbers, places)
    return marker_motion(positions, rate, list(header.joints), header.units)


def _read_first_row(header: Header, first: Block) -> None:
    """Take away a row of units such as `s,mm,mm,mm`, and ignore a time column that holds no numbers."""
    cells = [cell.strip("()[] ") for cell in split_cells(first[0][1], header.delimiter)] if first else []
    time = cells[header.time] if header.time is not None and header.time < len(cells) else ""
    units = {spell_units(cells[x]) for x, _, _ in header.joints.values() if x < len(cells)}
    if len(units) == 1 and units <= {*MILLIMETRES, "-"}:
        header.units = header.units if "-" in units else units.pop()
        header.seconds_per_tick = SECONDS.get(time.lower() or "-", header.seconds_per_tick)
        del first[0]
    elif ":" in time:
        header.time = None  # a time of day or a timecode, whose rate is not stated


def _read_clock(
    lines: Lines, times: np.ndarray, places: np.ndarray, may_fail: bool
) -> tuple[float, np.ndarray] | None:
    """The rate and the rows' frame numbers, from evenly spaced times of which some may be left out."""
    intervals = np.diff(times)
    typical = float(np.quantile(np.nan_to_num(intervals), 0.5, method="lower"))
    multiples = intervals / max(typical, 1e-6)
    steps = np.rint(multiples)
    if len(uneven := np.flatnonzero(~(steps >= 1) | (np.abs(multiples - steps) > 0.4))):
        row = int(uneven[0]) + 1
        cause = f"time {times[row]:g} follows {times[row - 1]:g}, so the times are not evenly spaced"
        backwards = bool((intervals < 0).any())
        if backwards:
            row = int(np.argmax(intervals < 0)) + 1
            raise lines.error(
                f"time runs back to {times[row]:g}; expected one take in order.", int(places[row])
            )
    elif typical >= 1:
        row, cause = (
            1,
            f"times are {typical:g} apart, so they cannot be seconds; name the column time_ms if ms",
        )
    else:
        numbers = np.concatenate([[0], np.cumsum(steps)])
        duration = times[-1] - times[0]
        rounding = np.abs(times - times[0] - numbers * duration / numbers[-1]).max()
        return undo_rounding(numbers[-1] / duration, max(1e-5, 2 * rounding / duration)), numbers
    if may_fail:
        return None
    raise lines.error(f"{cause}. If each row is one frame, give the rate with --fps.", int(places[row]))


def write_csv(motion: Motion, path: Path) -> None:
    """Write `time,<joint>_x,...`, with the unit in brackets where it is known and gaps left empty."""
    if unprintable := [name for name in motion.skeleton.names if not name or not name.isprintable()]:
        raise ValueError(f"Cannot write joint {unprintable[0]!r} to CSV; names must be printable. Use .npz.")
    unit = f" ({motion.units})" if motion.units else ""
    labels = ["time", *(f"{escape(name)}_{axis}{unit}" for name in motion.skeleton.names for axis in "xyz")]
    # A spreadsheet set to semicolons or spaces must not cut a name in two and find a formula.
    quoting: Literal[0, 1] = csv.QUOTE_ALL if re.search(r"[;=+@|]", "".join(labels)) else csv.QUOTE_MINIMAL
    row = ",".join(["%.12g"] + ["%.9g"] * (len(labels) - 1)) + "\n"
    with path.open("w", encoding="utf-8", newline="") as handle:
        csv.writer(handle, quoting=quoting, lineterminator="\n").writerow(labels)
        for frame, pose in enumerate(motion.positions.detach().cpu().flatten(1).float().numpy()):
            handle.write(re.sub(r"nan|-?inf", "", row % (frame / motion.fps, *pose.tolist())))
