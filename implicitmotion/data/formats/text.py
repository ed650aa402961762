"""Text files, read a line or a block at a time so that errors have a line number and memory stays small."""

import math
import re
import reprlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from implicitmotion.data.formats.limits import MAX_LINE, MotionFileError

TITLE_LINES = 100  # how many may precede a header
LARGEST = 1e30  # well inside float32, also after summing along a chain of bones
_BLOCK = 2**20  # characters
_COMMENT = re.compile(r"#(?!N/A|[A-Z/0]+[!?]|#+[,;\t])")  # but not a spreadsheet's #N/A, #DIV/0! or ###

Block = list[tuple[int, str]]


def quote(text: str) -> str:
    """A piece of a file, made short and printable for a message."""
    return reprlib.repr(text.strip())


class Lines:
    """The lines of a file that are not blank, without their ends. `number` is that of the last one read."""

    def __init__(self, path: Path, handle: TextIO) -> None:
        self.path, self.number = path, 0
        self.ends_with_newline = True
        self._handle = handle

    def __iter__(self) -> Lines:
        return self

    def __next__(self) -> str:
        while line := self._handle.readline(MAX_LINE + 1):
            self.number += 1
            if "\0" in line:
                raise self.error("this is not UTF-8 text. Save the file as UTF-8, not as UTF-16 or binary.")
            if len(line) > MAX_LINE:
                raise self.error(f"the line is longer than the limit of {MAX_LINE:,} characters.")
            self.ends_with_newline = line.endswith("\n")
            if line.strip(" \t\n,;\x1a"):  # a spreadsheet saves an empty row as separators
                return line.rstrip("\n")
        raise StopIteration

    def expect(self, what: str) -> str:
        """The next line, which must exist."""
        if (line := next(self, None)) is None:
            raise self.error(f"the file ends where {what} should follow; it seems truncated.")
        return line

    def blocks(self) -> Iterator[Block]:
        """The remaining lines with their numbers, about a megabyte at a time. Comment lines are skipped."""
        block: Block = []
        size = 0
        for line in self:
            if not _COMMENT.match(line):
                block.append((self.number, line))
                size += len(line) + 64
            if size > _BLOCK:
                yield block
                block, size = [], 0
        if block:
            yield block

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
