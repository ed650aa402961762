"""Rows of numbers, as every text format ends with."""

import csv
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from implicitmotion.data.formats.limits import check_size
from implicitmotion.data.formats.text import LARGEST, Block, Lines, quote

_MISSING = {"", "nan", "-nan", "na", "n/a", "#n/a", "null", "none"}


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
    """

    lines: Lines
    delimiter: str | None
    width: int
    joints: int
    columns: Sequence[int] | None = None
    gaps: bool = False
    may_stop_at: range = range(0)
    _first_use: dict[str, int] = field(default_factory=dict)  # the line of each decimal mark's first use

    def read(self, first: Block | None = None) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Float64 blocks (rows, columns) and their line numbers, for `first` and the rest of the file."""
        count = 0
        for blocks in ([first] if first else [], self.lines.blocks()):
            for block in blocks:
                count += len(block)
                check_size(self.lines.path, count, self.joints, block[-1][0])
                values = self._read_plain(block)
                if values is None:
                    values = np.array([self._read_row(number, line) for number, line in block])
                yield values, np.array([number for number, _ in block])
        if not count:
            raise self.lines.error("the file ends before its first frame; it seems truncated.")

    def _read_plain(self, block: Block) -> np.ndarray | None:
        """NumPy's parser, for full rows of plain numbers. Anything else is left to `_read_row`."""
        texts = [self._spell_gaps(line) for _, line in block]
        if self.delimiter == "," or not any("," in text for text in texts):
            mark = "."
        elif any("." in text for text in texts):
            return None
        else:
            mark, texts = ",", [text.replace(",", ".") for text in texts]
        try:
            values = np.loadtxt(texts, delimiter=self.delimiter, comments=None, ndmin=2)
        except ValueError:
            return None
        if values.shape != (len(block), self.width):
            return None
        if not ((np.abs(values) < LARGEST) | (self.gaps & np.isnan(values))).all():
            return None
        for (number, _), text in zip(block, texts, strict=True):
            if "." in text:
                self._note_decimal_mark(mark, number, text)
                break
        return values if self.columns is None else values[:, self.columns]

    def _spell_gaps(self, line: str) -> str:
        """The line without surplus separators at its end, and with `nan` in its empty cells."""
        if (mark := self.delimiter) is None:
            return line
        line = line.removesuffix(mark * (line.count(mark) + 1 - self.width))
        empty, filled = mark * 2, f"{mark}nan{mark}"
        return f"{mark}{line}{mark}".replace(empty, filled).replace(empty, filled)[1:-1]

    def _read_row(self, number: int, line: str) -> list[float]:
        cells = split_cells(line, self.delimiter)
        while len(cells) > self.width and not cells[-1].strip():
            cells.pop()
        cut_off = number == self.lines.number and not self.lines.ends_with_newline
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
