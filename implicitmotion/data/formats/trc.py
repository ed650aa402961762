"""Track row column (TRC) files: a header, the markers' names, then frame, time and x, y, z of each marker."""

import warnings
from itertools import islice
from pathlib import Path

import numpy as np

from implicitmotion.data.formats.limits import check_size
from implicitmotion.data.formats.markers import marker_motion, spell_units, spread_frames
from implicitmotion.data.formats.rates import require_rate
from implicitmotion.data.formats.rows import Rows, split_cells
from implicitmotion.data.formats.text import TITLE_LINES, Lines, open_lines, quote
from implicitmotion.data.motion import Motion


def read_trc(path: Path, fps: float | None) -> Motion:
    """Read the markers. Empty cells and skipped frame numbers are gaps."""
    with open_lines(path) as lines:
        header = _read_header(lines)
        announced = lines.to_count(header.get("numframes", "0"), "NumFrames")
        markers = lines.to_count(header.get("nummarkers", "0"), "NumMarkers")
        check_size(path, announced, markers, lines.number)
        rate = require_rate(path, lines.to_float(header.get("datarate", "0"), "DataRate"), fps)
        names = _read_names(lines, markers)

        first = next(lines.blocks(), [])
        if first and first[0][1].lstrip('\t ,;"')[:1] in "Xx":  # the row of X1 Y1 Z1
            del first[0]
        width = 2 + 3 * len(names)
        delimiter = _delimiter(first[0][1]) if first else None
        # Editors trim the tabs that stand for gaps in the last markers.
        may_stop_at = range(2, width, 3) if delimiter else range(0)
        rows = Rows(lines, delimiter, width, len(names), [0, *range(2, width)], True, may_stop_at)
        blocks = [(v[:, 1:].astype(np.float32), v[:, 0].copy(), places) for v, places in rows.read(first)]
        positions, numbers, places = map(np.concatenate, zip(*blocks, strict=True))
        del blocks
        positions = spread_frames(lines, positions.reshape(len(positions), -1, 3), numbers, places)
        if len(positions) < announced:
            count = f"the header announces {announced} frames, but there are {len(positions)}"
            if not lines.ends_with_newline:
                raise lines.error(f"{count}; the file seems truncated. If it is whole, correct NumFrames.")
            # People cut rows out of these files in spreadsheets and leave the header as it was.
            warnings.warn(f"{path}, line {lines.number}: {count}; it was trimmed or truncated.", stacklevel=2)
    return marker_motion(positions, rate, names, spell_units(header.get("units", "")))


def _delimiter(line: str) -> str | None:
    return next((delimiter for delimiter in "\t;," if delimiter in line), None)


def _read_header(lines: Lines) -> dict[str, str]:
    for line in islice(lines, TITLE_LINES):
        if "datarate" in line.lower() and "nummarkers" in line.lower():
            keys = split_cells(line.lower(), _delimiter(line))
            line = lines.expect("the header's values")
            values = split_cells(line, _delimiter(line))
            return {
                key.strip(): value.strip() for key, value in zip(keys, values, strict=False) if value.strip()
            }
    raise lines.error("expected a TRC header with DataRate and NumMarkers by now.")


def _read_names(lines: Lines, markers: int) -> list[str]:
    line = lines.expect("the markers' names")
    cells = [cell.strip() for cell in split_cells(line, _delimiter(line))]
    names = [lines.to_name(cell) for cell in cells[2:] if cell]
    if not cells[0].lower().startswith("frame") or len(names) != markers or not names:
        raise lines.error(
            f"expected Frame#, Time and {markers} names (NumMarkers), found {quote(cells[0])} and "
            f"{len(names)} names."
        )
    return names
