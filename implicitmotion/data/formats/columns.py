"""Finding the header of a table of positions, and what each of its columns holds."""

import re
import warnings
from collections import Counter
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

from implicitmotion.data.formats import dialects
from implicitmotion.data.formats.dialects import DIALECTS, SECONDS, Dialect
from implicitmotion.data.formats.limits import MotionFileError, NotMotionError, check_size
from implicitmotion.data.formats.markers import distinct, spell_units
from implicitmotion.data.formats.rows import split_cells
from implicitmotion.data.formats.text import TITLE_LINES, Lines, quote, unescape
from implicitmotion.data.motion import MILLIMETRES

_LONGEST_LABEL = 1000
_UNIT = re.compile(rf"(.*?)[ _]?(?:\(([^()]*)\)|\[([^\[\]\d]*)\]|_(mm|cm|m|{'|'.join(SECONDS)}))")
_OTHER_UNIT = re.compile(r"deg(rees?)?|°|rad(ians?)?|n|n[.* -]?[mc]?m|w|v|mv|g|.+/.+", re.IGNORECASE)
_WORD = re.compile(r"2[dD]|[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_NUMBER = re.compile(r"[-+]?[\d.,]+([eE][-+]?\d+)?|nan|NaN")


class Column(NamedTuple):
    """A column's label, made whole from the header's rows, and its unit."""

    label: str
    unit: str


@dataclass
class Header:
    """A table's columns, and what its title says.

    Attributes:
        points: the x, y and z column of each point, and a fourth if it has a w.
    """

    delimiter: str | None
    dialect: Dialect
    columns: list[Column]
    points: dict[str, list[int]] = field(default_factory=dict)
    units: str | None = None
    rate: float | None = None

    def find(self, pattern: re.Pattern[str]) -> list[int]:
        """The columns with such a label."""
        return [index for index, (label, _) in enumerate(self.columns) if label and pattern.fullmatch(label)]


def is_position(name: str) -> bool:
    """Whether a triple of columns with this name can be a point, and not angles, forces or the like."""
    return not any(map(dialects.OTHER_QUANTITY.fullmatch, _WORD.findall(name.rpartition(":")[2])))


def read_header(lines: Lines, joints: int | None = None) -> Header:
    """Read the title and the header, and stop before the first row of numbers.

    A table with no header is accepted if its title lists the points, or if it has three or four columns
    for each of a known number of `joints`.
    """
    above: list[str] = []
    numbers = 0  # rows of numbers so far; a title has few
    for line in islice(lines, TITLE_LINES):
        marks = sorted((mark for mark in ",;\t|" if mark in line), key=lambda mark: -line.count(mark))
        for delimiter in marks or (None,):
            cells = _cells(line.lstrip("#"), delimiter)
            check_size(lines.path, 0, len(cells) // 8, lines.number)  # before any work on an absurd header
            numeric = sum(bool(_NUMBER.fullmatch(cell)) for cell in cells) > max(2, len(cells) / 2)
            if not numeric and not _names_axes(cells):
                continue
            if numeric and numbers > 2:
                break
            numbers += numeric
            rows = [_cells(other, delimiter) for other in above]
            title = "\n".join("\t".join(row) for row in rows)
            dialect = next(d for d in DIALECTS if _search(d.mark, title) is not None)
            start = lines.number
            if numeric:
                listed = dialect.names and _search(dialect.names, title)
                names = listed.split("\t") if listed else [f"joint_{j}" for j in range(joints or 0)]
                spanned = _spanned_columns(rows[-1], len(cells)) if rows else []
                if not (columns := spanned or _implied_columns(names, len(cells))):
                    break
                if list(filter(None, cells)) != list(map(str, range(len(cells) - (not cells[0])))):
                    lines.put_back(line)  # else it is the columns' numbers, which pandas writes as a header
            else:
                columns = _join_rows(cells, rows)
                columns = _read_units(lines, columns, delimiter)
            try:
                return _describe(lines, Header(delimiter, dialect, columns), title)
            except MotionFileError as error:
                raise type(error)(error.path, error.cause, start) from None
        above.append(line)
    raise NotMotionError(
        lines.path,
        "found no header by now. Expected a column for each coordinate, such as time,hip_x,hip_y,hip_z. "
        "For rows of bare x, y and z, give --layout.",
        lines.number,
    )


def _cells(line: str, delimiter: str | None) -> list[str]:
    cells = [cell.strip() for cell in split_cells(line, delimiter)]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _search(pattern: str, title: str) -> str | None:
    match = re.search(pattern, title, re.IGNORECASE | re.MULTILINE)
    return match and match[min(1, match.re.groups)]


def _split_unit(cell: str) -> Column:
    match = _UNIT.fullmatch(cell) if len(cell) < _LONGEST_LABEL else None
    if not match:
        return Column(cell[:_LONGEST_LABEL], "")
    label, unit = match[1], match[match.lastindex or 0].strip()
    return Column(f"{label}_{unit}", "") if unit.lower() in ("x", "y", "z") else Column(label, unit)


def _implied_columns(names: list[str], width: int) -> list[Column]:
    """The columns of a table with no header: perhaps clocks, then each point's x, y, z and perhaps a score."""
    for axes in ("xyz", "xyzw"):
        clocks = {0: [], 1: ["time"], 2: ["frame", "time"]}.get(width - len(axes) * len(names))
        if names and clocks is not None:
            return [
                Column(label, "") for label in clocks + [f"{n}_{a}" for n in distinct(names) for a in axes]
            ]
    return []


def _spanned_columns(cells: list[str], width: int) -> list[Column]:
    """The columns under a header that names no axes, but gives each of many names three columns."""
    cells = cells + [""] * (width - len(cells))
    for start in range(3):
        names = cells[start::3]
        spans = ([name for name in names for _ in "xyz"], [cell for name in names for cell in (name, "", "")])
        if len(set(names)) == len(names) > 3 and all(names) and cells[start:] in spans:
            labels = cells[:start] + [f"{name}_{axis}" for name in names for axis in "xyz"]
            return list(map(_split_unit, labels))
    return []


def _join_rows(cells: list[str], above: list[list[str]]) -> list[Column]:
    """Give each bare X, Y and Z the name that stands above it or just before it."""

    def labelled(pattern: re.Pattern[str]) -> list[str]:
        return next((row for row in above[::-1] if any(map(pattern.fullmatch, row[:2]))), [])

    def made_of(pattern: re.Pattern[str]) -> int | None:
        """The row that mostly holds such words: a maker's next release may add some."""
        for index, row in enumerate(above):
            if 2 * sum(bool(text and pattern.fullmatch(text)) for text in row) > sum(map(bool, row)):
                return index if len(row) > 2 else None
        return None

    def cell(row: list[str], column: int) -> str:
        return row[column] if column < len(row) else ""

    kind_row, quantity_row = made_of(dialects.KIND), made_of(dialects.QUANTITY)
    kinds, quantities = ([] if row is None else above[row] for row in (kind_row, quantity_row))
    # Visual3D follows the names with rows that say the same of every column.
    varied = [row for row in above if len(row) < 6 or len(set(row[1:])) > 1 or not row[1]]
    unlabelled = varied[-1:] if kind_row is None else above[kind_row + 1 :]
    names = labelled(dialects.NAME_ROW) or next(iter(unlabelled), [])
    owners = labelled(dialects.OWNER_ROW)
    measured = {name for name, kind in zip(names, kinds, strict=False) if kind.lower() == "marker"}

    columns = [_split_unit(text) for text in cells]
    bare = [dialects.BARE_AXIS.fullmatch(label) for label, _ in columns]
    starts = [index for index, match in enumerate(bare) if match and match[1] in "xX"]
    named_beside = len(starts) > 1 and all(index and not bare[index - 1] for index in starts)
    name, above_name, uses = "", "", Counter[tuple[str, str]]()
    for index, (match, (label, unit)) in enumerate(zip(bare, columns, strict=True)):
        above_name = cell(names, index) or above_name
        if not match:
            # Qualisys names a rigid body in its first column only: "Head X", "Y", "Z".
            name = label[:-2] if label.endswith(" X") else ""
            continue
        if match[1] in "xX" or (kinds and cell(names, index)):
            beside = columns[index - 1].label if named_beside else ""
            # A title that only happens to be wide enough names nothing, so a name must stand over the X.
            spans = label[0] in "tT" or bool(cell(names, index)) or bool(kinds)
            name = above_name if spans and len(names) > 1 else "" if label[-1].isdigit() else beside
            name = f"{cell(owners, index)}:{name}" if cell(owners, index) else name
            solved = dialects.SOLVED.fullmatch(cell(kinds, index)) and name in measured
            if solved or cell(quantities, index).lower() not in ("", "position"):
                name = "\0"
            elif name:
                uses[key := (name, match[1])] += 1
                name += f"_{uses[key]}" if uses[key] > 1 else ""
        if name:
            columns[index] = Column("" if name == "\0" else f"{name}_{match[1]}", unit)
    return columns


def _read_units(lines: Lines, columns: list[Column], delimiter: str | None) -> list[Column]:
    """Take in a row of units such as `s,mm,mm,mm`, if one follows."""
    if (line := next(lines, None)) is None:
        return columns
    cells = [cell.strip("()[] ") for cell in split_cells(line, delimiter)]
    if any(map(_NUMBER.fullmatch, cells)) or not any(
        spell_units(cell) in (*MILLIMETRES, "-") or _OTHER_UNIT.fullmatch(cell) for cell in cells
    ):
        lines.put_back(line)
        return columns
    cells += [""] * len(columns)
    return [
        Column(label, cell.strip("-") or unit) for (label, unit), cell in zip(columns, cells, strict=False)
    ]


def _names_axes(cells: list[str]) -> bool:
    labels = [_split_unit(cell).label for cell in cells]
    bare = "".join(match[1] for match in map(dialects.BARE_AXIS.fullmatch, labels) if match).lower()
    return "yz" in bare or bool(_find_triples(labels))


def _find_triples(labels: list[str]) -> dict[str, list[tuple[str, int]]]:
    """Each name's axes and their columns, under the spelling that explains the most columns."""
    best: dict[str, list[tuple[str, int]]] = {}
    most = (0, 0)
    labels = [dialects.AFTER_AXIS.sub(r"\2_\1", label) for label in labels]
    for pattern in dialects.COORDINATES:
        found: dict[str, list[tuple[str, int]]] = {}
        for column, label in enumerate(labels):
            if match := pattern.fullmatch(label):
                axis = {"0": "x", "1": "y", "2": "z", "3": "w"}.get(match["axis"], match["axis"].lower())
                found.setdefault(match["name"], []).append((axis, column))
        # A matrix has more than four numbered columns, and a lone word that ends in x is no coordinate.
        found = {name: axes for name, axes in found.items() if not any(a.isdigit() for a, _ in axes)}
        if pattern is dialects.COORDINATES[-1]:
            found = {name: axes for name, axes in found.items() if len(axes) > 1}
        whole = [name for name, axes in found.items() if {axis for axis, _ in axes} >= set("xyz")]
        symbols = pattern is dialects.COORDINATES[-1]
        points = sum(is_position(name) and not (symbols and len(name) < 3) for name in whole)
        if (points, len(whole)) > most:
            best, most = found, (points, len(whole))
    return best


def _describe(lines: Lines, header: Header, title: str) -> Header:
    dialect, columns = header.dialect, header.columns
    if dialect.relative and _search(dialect.relative, title) is not None:
        raise lines.error(
            f"its bones are placed relative to their parents. Export it from {dialect.maker} in global coordinates."
        )
    triples = _find_triples([label for label, _ in columns])
    if not columns[0].label and columns[-1].label.endswith("]"):
        columns[0] = Column("time", "s")  # Kinetics Toolkit's index of times has no name
    others, partial = [], []
    for name, axes in triples.items():
        present = "".join(sorted(axis for axis, _ in axes)).lstrip("w")
        label, unit = columns[axes[0][1]]
        run_in = label[:-1] == name and name[:-1] + "L" not in triples
        said_so = unit == "length" or (spell_units(unit) in MILLIMETRES and not dialect.ragged)
        if _OTHER_UNIT.fullmatch(unit) or not (
            said_so or (is_position(name) and not (run_in and dialects.OTHER_SYMBOL.fullmatch(name)))
        ):
            others.append(name)
        elif present == "xyz":
            order = sorted(axes, key=lambda item: "xyzw".index(item[0]))[:4]
            header.points[unescape(lines.to_name(name)) or "joint"] = [column for _, column in order]
        elif present:
            partial.append(
                f"expected one x, y and z column for {quote(name)}, found {', '.join(present[:6])}"
            )
    if partial and len(header.points) < 10:
        raise lines.error(f"{partial[0]}.")
    if partial:
        warnings.warn(f"{lines.path}: {partial[0]}; {len(partial)} such name(s) left out.", stacklevel=2)
    if not header.points or ("F" in header.points and set(header.points) <= set("FMT")):
        held = quote(", ".join(others or header.points))
        raise NotMotionError(
            lines.path, f"it holds no positions, only {held}; it is not motion.", lines.number
        )
    check_size(lines.path, 0, len(header.points), lines.number)

    units = {spell_units(columns[column].unit) for point in header.points.values() for column in point[:3]}
    if len(units := units - {None, "length"}) > 1:
        found = quote(" ".join(sorted(map(str, units))))
        raise lines.error(f"expected one unit for all coordinates, found {found}.")
    header.units = next(
        iter(units), spell_units(_search(dialect.units, title) or "") or dialect.implied_units
    )
    if rate := _search(dialect.rate, title):
        header.rate = lines.to_float(rate.strip(".,"), "the frame rate")
    return header
