"""NumPy files, opened without pickles and without trusting the sizes that they claim."""

import math
import tokenize
import zipfile
import zlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy

from implicitmotion.data.formats.limits import MAX_BYTES, MotionFileError

# What NumPy's and zipfile's parsers raise on damaged input; an encrypted entry gives a RuntimeError.
_DAMAGE = (ValueError, TypeError, EOFError, OSError, RuntimeError, SyntaxError, OverflowError)


@contextmanager
def _open(path: Path) -> Iterator[IO[bytes]]:
    with path.open("rb") as handle:
        try:
            yield handle
        except MotionFileError:
            raise
        except (*_DAMAGE, tokenize.TokenError, zipfile.BadZipFile, zlib.error) as error:
            raise MotionFileError(
                path, f"it is truncated or no {path.suffix} file ({error!s:.120})."
            ) from error


def _read_array(path: Path, handle: IO[bytes], size: int) -> np.ndarray:
    header = npy.read_array_header_1_0 if npy.read_magic(handle) == (1, 0) else npy.read_array_header_2_0
    shape, _, dtype = header(handle)
    if dtype.hasobject:
        raise MotionFileError(path, "it holds pickled objects, which could run code. Save plain arrays.")
    claimed = math.prod(shape) * max(dtype.itemsize, 1)
    if claimed > MAX_BYTES:
        raise MotionFileError(path, f"an array of shape {shape} is over the limit of {MAX_BYTES:,} bytes.")
    if claimed > size:
        raise MotionFileError(path, f"it is too short for its array of shape {shape}; it seems truncated.")
    handle.seek(0)
    return npy.read_array(handle, allow_pickle=False)


def load_array(path: Path) -> np.ndarray:
    """The array in an .npy file."""
    with _open(path) as handle:
        return _read_array(path, handle, path.stat().st_size)


def list_archive(path: Path) -> list[str]:
    """The names of the arrays in an .npz file."""
    with _open(path) as handle, zipfile.ZipFile(handle) as archive:
        return [name.removesuffix(".npy") for name in archive.namelist()]


def load_archive(path: Path, names: Collection[str]) -> dict[str, np.ndarray]:
    """Those of these arrays that an .npz file has. The others are never unpacked."""
    with _open(path) as handle, zipfile.ZipFile(handle) as archive:
        arrays = {}
        for entry in archive.infolist():
            if (name := entry.filename.removesuffix(".npy")) in names:
                with archive.open(entry) as member:
                    arrays[name] = _read_array(path, member, entry.file_size)
        return arrays
