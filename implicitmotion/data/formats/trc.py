"""Track row column (TRC) files: a header, the markers' names, then frame, time and x, y, z of each marker."""

import re
import warnings
from itertools import groupby, islice
from pathlib import Path
from typing import Any

import numpy as np

from implicitmotion.data.formats.clock import even_frames
from implicitmotion.data.formats.limits import check_size
from implicitmotion.data.formats.markers import mark_gaps, marker_motion, spell_units
from implicitmotion.data.formats.rows import Rows, split_cells
from implicitmotion.data.formats.text import TITLE_LINES, Lines, escape, open_lines, quote, unescape
from implicitmotion.data.motion import MILLIMETRES, Motion

_KEYS = "DataRate CameraRate NumFrames NumMarkers Units OrigDataRate OrigDataStartFrame OrigNumFrames"
_OPENSIM_UNITS = ("mm", "cm", "m")


def read_trc(path: Path, fps: float | None) -> Motion:
    """Read the named markers. Empty cells and skipped frames are gaps."""
    with open_lines(path) as lines:
        header = _read_header(lines)
        announced = lines.to_count(header.get("numframes", "0"), "NumFrames")
        markers = lines.to_count(header.get("nummarkers", "0"), "NumMarkers")
        check_size(path, announced, markers, lines.number)
        stated = lines.to_float(header.get("datarate", "0"), "DataRate")
        names, names_line = _read_names(lines, markers), lines.number

        line = lines.expect("the first frame")
        if line.lstrip('\t ,;"')[:1] in "Xx":  # the row of X1 Y1 Z1
            line = lines.expect("the first frame")
        lines.put_back(line)
        width, delimiter = 2 + 3 * len(names), _delimiter(line)
        if delimiter == "\t" and _is_padded(line):
            delimiter = None
        # Cortex counts unnamed markers in NumMarkers and virtual ones not, so the rows must settle it.
        found = len(split_cells(line, delimiter))
        if (len(names) != markers and found < width) or (
            len(names) < markers and width + 2 < found < 3 * markers
        ):
            cause = (
                f"expected {markers} names (NumMarkers), found {len(names)} names and rows of {found} values."
            )
            raise lines.error(cause, names_line)
        rows = Rows(
            lines,
            delimiter,
            width,
            len(names),
            gaps=True,
            may_stop_at=range(2, width) if line.endswith(delimiter or "\0") else range(2, width, 3),
            may_run_on=delimiter in ("\t", ";"),
        )
        if delimiter is None:
            rows.may_stop_at = range(0)
        blocks = [(v[:, 2:].astype(np.float32), v[:, :2].copy(), places) for v, places in rows.read()]
        positions, clocks, places = map(np.concatenate, zip(*blocks, strict=True))
        del blocks
        numbers, times = clocks.T
        if max(len(positions), float(np.ptp(numbers)) + 1) < announced:
            count = f"the header announces {announced} frames, but there are {len(positions)}"
            if not lines.ends_with_newline:
                raise lines.error(f"{count}; the file seems truncated. If it is whole, correct NumFrames.")
            # People cut rows out of these files in spreadsheets and leave the header as it was.
            warnings.warn(f"{path}, line {lines.number}: {count}; it was trimmed or truncated.", stacklevel=2)
    positions = mark_gaps(positions.reshape(len(positions), -1, 3), names)
    positions, rate = even_frames(
        path, positions, places, times=times, numbers=numbers, stated=stated, fps=fps
    )
    return marker_motion(positions, rate, names, spell_units(header.get("units", "")))


def _delimiter(line: str) -> str | None:
    return next((delimiter for delimiter in "\t;," if delimiter in line), None)


def _is_padded(row: str) -> bool:
    """Whether a row is laid out with extra tabs or spaces. Empty cells for a lost marker come in threes."""
    cells = [cell.strip() for cell in row.strip().split("\t")]
    runs = (len(list(run)) for filled, run in groupby(cells, bool) if not filled)
    return any(" " in cell for cell in cells) or any(length % 3 for length in runs)


def _read_header(lines: Lines) -> dict[str, str]:
    for line in islice(lines, TITLE_LINES):
        if "datarate" in line.lower() and "nummarkers" in line.lower():
            keys = re.findall(r"\w+", line.lower())
            line = lines.expect("the header's values")
            values = [value.strip() for value in split_cells(line, _delimiter(line))]
            if _delimiter(line) == "\t" and len(line.split()) >= len(keys):
                values = line.replace('"', "").split()
            return {key: value for key, value in zip(keys, values, strict=False) if value}
    raise lines.error("expected a TRC header with DataRate and NumMarkers by now.")


def _read_names(lines: Lines, markers: int) -> list[str]:
    line = lines.expect("the markers' names")
    cells = [cell.strip() for cell in split_cells(line, _delimiter(line))]
    names = [cell for cell in cells if cell][2:]
    if not names or not re.match(r"\W*frame", line, re.IGNORECASE):
        raise lines.error(f"expected Frame#, Time and the markers' names, found {quote(line)}.")
    if len(names) == 3 * markers:  # a name over every column
        names = [re.sub(r"[_ .:]?[xX]$", "", name) for name in names[::3]]
    elif len(names) == sum(map(bool, spaced := cells[2::3])):
        # Names stand over their X columns, so a blank between two of them is a marker without a name.
        spaced = spaced[: len(spaced) - spaced[::-1].index(names[-1])]
        names = [name or f"marker_{index}" for index, name in enumerate(spaced)]
    check_size(lines.path, 0, len(names), lines.number)
    return [unescape(lines.to_name(name)) for name in names]


def write_trc(motion: Motion, path: Path) -> None:
    """Write the joints as markers, laid out as OpenSim reads them. It knows only mm, cm and m."""
    names = [escape(name) for name in motion.skeleton.names]
    if motion.units in MILLIMETRES and motion.units not in _OPENSIM_UNITS:
        motion = motion.to_units("mm")
    poses, units = motion.positions.detach().cpu().double(), motion.units
    if units not in _OPENSIM_UNITS:
        # An adult's joints lie about 450 mm from their centre.
        size = float((poses - poses.nanmean(1, keepdim=True)).norm(dim=-1).nanmean())
        units = "mm" if size > 140 else "cm" if size > 4.5 else "m"
        warnings.warn(
            f"TRC needs a unit, and the motion has none; {units} suits the body's size.", stacklevel=3
        )
    rate, count = f"{motion.fps:.9g}", len(motion)
    header: list[list[Any]] = [
        ["PathFileType", 4, "(X/Y/Z)", "motion.trc"],
        _KEYS.split(),
        [rate, rate, count, len(names), units, rate, 1, count],
        ["Frame#", "Time", *(f"{name}\t\t" for name in names)],
        ["", "", *(f"{axis}{number}" for number in range(1, len(names) + 1) for axis in "XYZ")],
        [],
    ]
    table = np.column_stack([np.arange(count) + 1, np.arange(count) / motion.fps, poses.flatten(1).numpy()])
    title = "\n".join("\t".join(map(str, row)) for row in header)
    np.savetxt(path, table, "%.9g", "\t", header=title, comments="", encoding="utf-8")
