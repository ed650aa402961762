"""Rows of numbers, as every text format ends with."""

import csv
import math
import struct
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain

import numpy as np

from implicitmotion.data.formats.limits import check_size
from implicitmotion.data.formats.text import LARGEST, Block, Lines, quote

_WIDE = 24  # cells in a row, from which orjson repays a call for each row
_GAP = "9.87e307"  # stands for NaN, which JSON lacks
_MISSING = {"", "nan", "-nan", "-nan(ind)", "1.#qnan", "-1.#ind", "na", "n/a", "#n/a", "null", "none"}


def split_cells(line: str, delimiter: str | None) -> list[str]:
    """A line's cells, unquoted. A delimiter of None is any run of white space."""
    if delimiter is None or '"' not in line:
        return line.split(delimiter)
    try:
        return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    except csv.Error:
        return [line]  # one overlong cell, which the caller refuses as the wrong number of cells


@dataclass
class Rows:
    """A reader for rows of `width` cells.

    Attributes:
        joints: how many joints a row stands for, to hold the size limit.
        columns: the cells to read; all by default.
        gaps: whether a cell may be empty or NaN.
        may_stop_at: widths at which a row may end early, the rest being gaps.
        may_run_on: whether a row may have more cells, which are ignored.
        words: for each column of text, what turns a cell into a number.
    """

    lines: Lines
    delimiter: str | None
    width: int
    joints: int
    columns: Sequence[int] | None = None
    gaps: bool = False
    may_stop_at: range = range(0)
    may_run_on: bool = False
    words: dict[int, Callable[[str], float]] = field(default_factory=dict)
    _has_gaps: bool = False
    _first_use: dict[str, int] = field(default_factory=dict)  # the line of each decimal mark's first use

    def read(self, first: Block | None = None) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Float64 blocks (rows, columns) and their line numbers, for `first` and the rest of the file."""
        count = 0
        for block in chain([first] if first else [], self.lines.blocks(self.delimiter)):
            count += len(block.texts)
            check_size(self.lines.path, count, self.joints, block.numbers[-1])
            values = self._read_plain(block)
            if values is None:
                values = np.array([self._read_row(*row) for row in zip(*block, strict=True)])
            yield values, np.fromiter(block.numbers, np.int64)
        if not count:
            raise self.lines.error("the file ends before its first frame; it seems truncated.")

    def _read_plain(self, block: Block) -> np.ndarray | None:
        """A library's parser, for rows of plain numbers. Anything else is left to `_read_row`."""
        texts, mark = block.texts, "."
        if self.delimiter != "," and any("," in text for text in texts):
            if any("." in text for text in texts):
                return None
            mark, texts = ",", [text.replace(",", ".") for text in texts]
        values = None if self._has_gaps else self._parse(texts)
        if values is None and self.delimiter:
            self._has_gaps = True
            last = len(texts) - 1 if self._is_cut_off(block.numbers[-1]) else -1
            values = self._parse([self._mend(text, row == last) for row, text in enumerate(texts)])
        if values is None or (np.abs(values) >= LARGEST).any() or (not self.gaps and np.isnan(values).any()):
            return None
        for number, text in zip(block.numbers, texts, strict=True):
            if "." in text:
                self._note_decimal_mark(mark, number, text)
                break
        return values

    def _parse(self, texts: list[str]) -> np.ndarray | None:
        if self.width >= _WIDE and not self.words and (values := self._parse_json(texts)) is not None:
            return values
        try:
            rows = np.loadtxt(
                texts, self._dtype, None, self.delimiter, self.words or None, ndmin=1, quotechar='"'
            )
        except ValueError:
            return None
        values = rows.view(np.float64).reshape(-1, self.width)[:, : len(self.columns or range(self.width))]
        return values if len(values) == len(texts) else None

    def _parse_json(self, texts: list[str]) -> np.ndarray | None:
        """A row of numbers alone is a JSON array, which orjson parses two to four times as fast as NumPy."""
        import orjson

        pack, rows = struct.Struct(f"{self.width}d").pack, []
        for text in texts:
            if "u" in text or "s" in text:  # true and false would pass for numbers
                return None
            cells = text.replace(self.delimiter, ",") if self.delimiter else text.strip().replace(" ", ",")
            try:
                rows.append(pack(*orjson.loads(f"[{cells.replace('nan', _GAP) if 'n' in text else cells}]")))
            except orjson.JSONDecodeError, struct.error:
                return None
        values = np.frombuffer(bytearray().join(rows)).reshape(-1, self.width)
        values[values == float(_GAP)] = np.nan
        return values if self.columns is None else values.take(self.columns, 1)

    @cached_property
    def _dtype(self) -> np.dtype:
        """A row in which the wanted cells come first, and the others are not parsed."""
        wanted = self.columns or range(self.width)
        place = {column: 8 * i for i, column in enumerate(dict.fromkeys([*wanted, *range(self.width)]))}
        return np.dtype(
            {
                "names": [str(column) for column in range(self.width)],
                "formats": ["f8" if place[c] < 8 * len(wanted) else "U2" for c in range(self.width)],
                "offsets": [place[column] for column in range(self.width)],
            }
        )

    def _is_cut_off(self, number: int) -> bool:
        return number == self.lines.number and not self.lines.ends_with_newline

    def _mend(self, line: str, cut_off: bool) -> str:
        """The line at the table's width where it may be, and with `nan` in its empty cells."""
        mark = str(self.delimiter)
        surplus = 0 if '"' in line else line.count(mark) + 1 - self.width
        if surplus > 0:
            line = line.rsplit(mark, surplus)[0] if self.may_run_on else line.removesuffix(mark * surplus)
        elif surplus and self.width + surplus in self.may_stop_at and not cut_off:
            line += mark * -surplus
        empty, filled = mark * 2, f"{mark}nan{mark}"
        before, gap, after = f"{mark}{line}{mark}".partition(empty)
        return (before + (gap + after).replace(empty, filled).replace(empty, filled))[1:-1]

    def _read_row(self, number: int, line: str) -> list[float]:
        cells = split_cells(line, self.delimiter)
        while len(cells) > self.width and (self.may_run_on or not cells[-1].strip()):
            cells.pop()
        cut_off = self._is_cut_off(number)
        if len(cells) in self.may_stop_at and not cut_off:
            cells += [""] * (self.width - len(cells))
        if len(cells) != self.width:
            hint = "; the file seems truncated" if cut_off and len(cells) < self.width else ""
            if self.delimiter == "," and len(cells) > 1.5 * self.width:
                hint = "; with decimal commas, separate the columns with semicolons"
            raise self.lines.error(f"expected {self.width} values, found {len(cells)}{hint}.", number)
        return [
            self._read_cell(number, column, cells[column]) for column in self.columns or range(self.width)
        ]

    def _read_cell(self, number: int, column: int, cell: str) -> float:
        if column in self.words:
            return self.words[column](cell)
        if self.gaps and cell.strip().lower() in _MISSING:
            return math.nan
        try:
            value = float(cell.replace(",", ".").replace("\N{MINUS SIGN}", "-"))
        except ValueError:
            value = math.nan
        if not abs(value) < LARGEST or "_" in cell:
            cause = f"expected a plain, finite number in column {column + 1}, found {quote(cell)}."
            raise self.lines.error(cause, number)
        mark = "," if "," in cell else "."
        if mark not in self._first_use and mark in cell:
            self._note_decimal_mark(mark, number, cell)
        return value

    def _note_decimal_mark(self, mark: str, number: int, text: str) -> None:
        self._first_use.setdefault(mark, number)
        if len(self._first_use) > 1:
            raise self.lines.error(
                f"{quote(text)} is ambiguous, as numbers have a comma on line {self._first_use[',']} and a "
                f"point on line {self._first_use['.']}. Use one decimal mark and no thousands separator.",
                number,
            )
