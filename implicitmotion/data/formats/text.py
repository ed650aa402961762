"""Text files, read a line or a block at a time so that errors have a line number and memory stays small."""

import csv
import math
import re
import reprlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import NamedTuple, TextIO

from implicitmotion.data.formats.limits import MAX_LINE, MotionFileError

TITLE_LINES = 100  # how many may precede a header
LARGEST = 1e30  # well inside float32, also after summing along a chain of bones
_BLOCK = 2**20  # characters
_COMMENT = re.compile(r"#(?!N/A|[A-Z/0]+[!?]|#+[,;\t])")  # but not a spreadsheet's #N/A, #DIV/0! or ###

_BLANK = " \t\n,;\x1a"  # a spreadsheet saves an empty row as separators
# A spreadsheet takes a cell that starts so for a formula, and may start a cell at any semicolon or comma.
_FORMULA = r"""(?=[-=+@ '"\uff1d\uff0b\uff0d\uff20])"""


class Block(NamedTuple):
    """Some lines of a file and their numbers."""

    numbers: Sequence[int]
    texts: list[str]


def escape(name: str) -> str:
    """A name as a spreadsheet must get it to show plain text."""
    if not name or not name.isprintable():
        raise ValueError(f"Cannot write joint {name!r} as text; names must be printable. Use .npz.")
    return re.sub(rf"(^|[;,]){_FORMULA}", r"\1'", name)


def unescape(name: str) -> str:
    """The name that `escape` was given."""
    return re.sub(rf"(^|[;,])'{_FORMULA}", r"\1", name)


def quote(text: str) -> str:
    """A piece of a file, made short and printable for a message."""
    return reprlib.repr(text.strip())


class Lines:
    """The lines of a file that are not blank, without their ends.

    Attributes:
        number: that of the last line read.
        until: a pattern for the line at which `blocks` stops, if not at the file's end.
    """

    def __init__(self, path: Path, handle: TextIO) -> None:
        self.path, self.number = path, 0
        self.ends_with_newline = True
        self.until: re.Pattern[str] | None = None
        self._handle = handle
        self._held: list[str] = []

    def __iter__(self) -> Lines:
        return self

    def __next__(self) -> str:
        if self._held:
            return self._held.pop()
        while lines := self._read(0):
            if lines[0].strip(_BLANK):
                return lines[0]
        raise StopIteration

    def _read(self, size: int) -> list[str]:
        """Whole lines: `size` characters and the rest of the line in which they end."""
        text = self._handle.read(size) + self._handle.readline(MAX_LINE + 1)
        if not text:
            return []
        if "\0" in text:
            line = self.number + 1 + text.count("\n", 0, text.index("\0"))
            raise self.error("this is not UTF-8 text. Save the file as UTF-8, not as UTF-16 or binary.", line)
        self.ends_with_newline = text.endswith("\n")
        lines = text.split("\n")[: -1 if self.ends_with_newline else None]
        self.number += len(lines)
        if len(lines[-1]) > MAX_LINE:
            raise self.error(f"the line is longer than the limit of {MAX_LINE:,} characters.")
        return lines

    def put_back(self, line: str) -> None:
        """Have the line that was just read come again."""
        self._held.append(line)

    def expect(self, what: str) -> str:
        """The next line, which must exist."""
        if (line := next(self, None)) is None:
            raise self.error(f"the file ends where {what} should follow; it seems truncated.")
        return line

    def blocks(self, delimiter: str | None = None) -> Iterator[Block]:
        """The remaining lines, about a megabyte at a time, less comments.

        With a table's `delimiter`, a quoted cell may run over several lines.
        """
        while texts := self._held + self._read(_BLOCK):
            self._held = []
            block = Block(range(self.number + 1 - len(texts), self.number + 1), texts)
            # Nearly always every line is a row of numbers, and none needs a closer look.
            if "-" <= min(texts)[:1] <= max(texts)[:1] <= "9" and '"' not in "".join(texts):
                yield block
                continue
            numbers, kept, pending = [], [], zip(*block, strict=True)
            for number, text in pending:
                if self.until and self.until.fullmatch(text):
                    self._handle.seek(0, 2)
                    break
                if text.strip(_BLANK) and not _COMMENT.match(text):
                    if delimiter and text.count('"') % 2:
                        text = self._join_row(
                            chain([text], (more for _, more in pending), self), delimiter, number
                        )
                    numbers.append(number)
                    kept.append(text)
            if kept:
                yield Block(numbers, kept)

    def _join_row(self, texts: Iterator[str], delimiter: str, number: int) -> str:
        try:
            cells = next(csv.reader(texts, delimiter=delimiter, strict=True))
        except csv.Error as error:
            raise self.error(f"a quoted cell does not end as it should ({error}).", number) from error
        return delimiter.join('"' + cell.replace('"', "") + '"' for cell in cells)

    def error(self, cause: str, line: int | None = None) -> MotionFileError:
        """An error at this line, or at the last one read."""
        return MotionFileError(self.path, cause, line or self.number)

    def to_float(self, word: str, what: str) -> float:
        """A finite number, written with a decimal point or comma."""
        try:
            value = float(word.replace(",", "."))
        except ValueError:
            value = math.nan
        if not abs(value) < LARGEST:
            raise self.error(f"expected a finite number for {what}, found {quote(word)}.")
        return value

    def to_count(self, word: str, what: str) -> int:
        """A whole number, zero or more."""
        value = self.to_float(word, what)
        if value < 0 or not value.is_integer():
            raise self.error(f"expected a whole number for {what}, found {quote(word)}.")
        return int(value)

    def to_name(self, name: str) -> str:
        """A joint's name, if it was decoded whole."""
        if "\ufffd" in name:
            raise self.error(f"the name {quote(name)} is not UTF-8 text. Save the file as UTF-8.")
        return name


@contextmanager
def open_lines(path: Path) -> Iterator[Lines]:
    """Open UTF-8 text with any line ends. Stray bytes are let pass in titles and comments only."""
    with path.open(encoding="utf-8-sig", errors="replace") as handle:
        yield Lines(path, handle)
