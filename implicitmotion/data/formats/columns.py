"""Finding the header of a table of positions, and what each of its columns holds."""

import re
from dataclasses import dataclass
from itertools import islice

from implicitmotion.data.formats.limits import check_size
from implicitmotion.data.formats.markers import spell_units
from implicitmotion.data.formats.rows import split_cells
from implicitmotion.data.formats.text import TITLE_LINES, Lines, quote

_LONGEST_LABEL = 1000
_UNIT = re.compile(r"(.*?)[ _]?(?:\(([^()]*)\)|\[([^\[\]]*)\]|_(mm|cm|m|ms|s))")
# The axis set apart at the end or the start (hip_x, x_hip), numbered (X1), or run in (hipX).
_COORDINATES = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        r"(?P<name>.+)[_.:/ -](?P<axis>[xyz])(?:position|pos)?",
        r"(?P<axis>[xyz])[_.:/ -](?P<name>.+)",
        r"(?P<axis>[xyz])(?P<name>\d*)",
        r"(?P<name>.+)(?P<axis>[xyz])",
    )
]
_FRAME = re.compile(r"frame[ _]?(#|no\.?|num|number|index|idx|id)?", re.IGNORECASE)
_TIME = re.compile(r"t|time|timestamp|seconds", re.IGNORECASE)
_JOINT_COLUMNS = {"joint", "joint_name", "marker", "bone", "landmark", "keypoint"}
_RATE = re.compile(r"\b(?:fps|frame[ _]?rate)\"?\s*[:=,;\t]\s*\"?(\d+(?:[.,]\d+)?)(?![\w.])", re.IGNORECASE)
SECONDS = {"": 1.0, "s": 1.0, "sec": 1.0, "seconds": 1.0, "ms": 1e-3, "milliseconds": 1e-3}
# A spreadsheet would take a cell that starts with one of these for a formula.
_FORMULA_STARTS = ("=", "+", "-", "@", " ", "'", *"\uff1d\uff0b\uff0d\uff20")


def escape(name: str) -> str:
    """A name as a spreadsheet must get it to show plain text. Reading a header undoes this."""
    return f"'{name}" if name.startswith(_FORMULA_STARTS) else name


def _unescape(name: str) -> str:
    return name[1:] if name.startswith("'") and name[1:].startswith(_FORMULA_STARTS) else name


@dataclass
class Header:
    """Where a table keeps each joint's x, y and z, its time and its frame number."""

    delimiter: str
    width: int
    joints: dict[str, list[int]]
    units: str | None
    time: int | None
    seconds_per_tick: float
    frame: int | None
    stated_rate: float | None


def read_header(lines: Lines) -> Header:
    """Read up to and including the first line that names the x, y and z of some joint."""
    above, rate = "", None
    for line in islice(lines, TITLE_LINES):
        if (match := _RATE.search(line)) and rate is None:
            rate = float(match[1].replace(",", "."))
        for delimiter in sorted(",;\t|", key=lambda mark: -line.count(mark)):
            if delimiter not in line:
                break
            labels = _labels(lines, line.lstrip("#"), above, delimiter)
            if joints := _find_joints(lines, [label for label, _ in labels]):
                return _describe(lines, delimiter, labels, joints, rate)
        above = line
    raise lines.error(
        "found no header by now. Expected a column for each coordinate, such as time,hip_x,hip_y,hip_z, "
        "separated by commas, semicolons or tabs."
    )


def _labels(lines: Lines, line: str, above: str, delimiter: str) -> list[tuple[str, str]]:
    """Each column's label and unit. Bare X, Y and Z take their joint's name from the line above."""
    cells = [cell.strip() for cell in split_cells(line, delimiter)]
    while cells and not cells[-1]:
        cells.pop()
    check_size(lines.path, 0, len(cells) // 8, lines.number)  # before any work on an absurd header
    names = [cell.strip() for cell in split_cells(above, delimiter)]
    labels, name = [], ""
    for column, cell in enumerate(cells):
        match = _UNIT.fullmatch(cell) if len(cell) < _LONGEST_LABEL else None
        label, unit = (match[1], match[match.lastindex or 0]) if match else (cell, "")
        if label.lower() == "x":
            name = names[column] if 1 < len(names) > column else ""
        labels.append(
            (f"{name}_{label}" if name and label.lower() in ("x", "y", "z") else label, unit.strip())
        )
    return labels


def _find_joints(lines: Lines, labels: list[str]) -> dict[str, list[int]]:
    """The x, y and z columns of each joint, under the spelling that explains the most columns."""
    spellings = []
    for pattern in _COORDINATES:
        found: dict[str, list[tuple[str, int]]] = {}
        for column, label in enumerate(labels):
            if match := pattern.fullmatch(label):
                found.setdefault(match["name"], []).append((match["axis"].lower(), column))
        spellings.append(found)
    whole = [sum({axis for axis, _ in axes} == set("xyz") for axes in found.values()) for found in spellings]
    if not max(whole):
        return {}
    best = whole.index(max(whole))
    joints = {}
    for name, axes in spellings[best].items():
        present = [axis for axis, _ in sorted(axes)]
        if present == list("xyz"):
            joints[_unescape(lines.to_name(name)) or "joint"] = [column for _, column in sorted(axes)]
        elif len(axes) > 1 or best < 3:  # a lone word that ends in x, such as index, is no coordinate
            raise lines.error(
                f"expected one x, y and z column for {quote(name)}, found {', '.join(present[:6])}."
            )
    check_size(lines.path, 0, len(joints), lines.number)
    return joints


def _describe(
    lines: Lines,
    delimiter: str,
    labels: list[tuple[str, str]],
    joints: dict[str, list[int]],
    rate: float | None,
) -> Header:
    if len(joints) == 1 and any(label.lower() in _JOINT_COLUMNS for label, _ in labels):
        raise lines.error(
            "this table has a row for each joint; expected a row for each frame. Pivot it first."
        )
    units = {spell_units(labels[column][1]) for columns in joints.values() for column in columns} - {None}
    if len(units) > 1:
        raise lines.error(
            f"expected one unit for all coordinates, found {quote(' '.join(sorted(map(str, units))))}."
        )
    times = [
        c for c, (label, unit) in enumerate(labels) if _TIME.fullmatch(label) and unit.lower() in SECONDS
    ]
    frames = [column for column, (label, _) in enumerate(labels) if _FRAME.fullmatch(label)]
    tick = SECONDS[labels[times[0]][1].lower()] if times else 1.0
    time, frame = (next(iter(found), None) for found in (times, frames))
    return Header(delimiter, len(labels), joints, next(iter(units), None), time, tick, frame, rate)
