"""How large a motion file may be, and the error that a bad one raises."""

from pathlib import Path

MAX_BYTES = 2**31
MAX_JOINTS = 4096
MAX_DEPTH = 256
MAX_PEOPLE = 256
MAX_COORDINATES = 2**29  # frames x joints x 3: 2 GiB of float32
MAX_LINE = 2**20  # characters


class MotionFileError(ValueError):
    """A motion file cannot be read. The message gives the file, the line if it has lines, and the cause."""

    def __init__(self, path: Path, cause: str, line: int | None = None) -> None:
        super().__init__(path, cause, line)
        self.path, self.cause, self.line = path, cause, line

    def __str__(self) -> str:
        return f"{self.path}{f', line {self.line}' if self.line else ''}: {self.cause}"


class NotMotionError(MotionFileError):
    """A table holds something else than positions, such as forces. In a folder of clips it is passed over."""


def check_file(path: Path) -> None:
    """Refuse anything but an ordinary file of an allowed size."""
    size = path.stat().st_size
    if not path.is_file():
        raise MotionFileError(path, "this is not a file; expected one motion file.")
    if size == 0:
        raise MotionFileError(path, "the file is empty.")
    if size > MAX_BYTES:
        raise MotionFileError(
            path, f"its {size:,} bytes are over the limit of {MAX_BYTES:,}. Split the take."
        )


def check_size(path: Path, frames: int, joints: int, line: int | None = None) -> None:
    """Refuse a size, found or merely claimed, that is past the limits."""
    if joints > MAX_JOINTS:
        raise MotionFileError(path, f"{joints:,} joints are over the limit of {MAX_JOINTS:,}.", line)
    if frames * max(joints, 1) * 3 > MAX_COORDINATES:
        cause = f"{frames:,} frames of {joints} joints are over the limit of {MAX_COORDINATES:,} coordinates."
        raise MotionFileError(path, cause, line)


def check_depth(path: Path, depth: int, line: int | None = None) -> None:
    """Refuse a tree that nests too deeply."""
    if depth > MAX_DEPTH:
        raise MotionFileError(path, f"joints are nested deeper than the limit of {MAX_DEPTH}.", line)
