"""Choosing a reader or a writer by a file's extension."""

import os
import warnings
from collections.abc import Callable
from pathlib import Path

from implicitmotion.data.formats.amc import read_amc
from implicitmotion.data.formats.atomic import atomic_path
from implicitmotion.data.formats.bvh import read_bvh
from implicitmotion.data.formats.c3d import read_c3d
from implicitmotion.data.formats.expmap import read_expmap
from implicitmotion.data.formats.limits import MotionFileError, check_file
from implicitmotion.data.formats.npz import read_npy, read_npz, write_npz
from implicitmotion.data.formats.table import read_csv, write_csv
from implicitmotion.data.formats.three_dpw import read_3dpw
from implicitmotion.data.formats.trc import read_trc
from implicitmotion.data.motion import Motion, check_rate

_READERS: dict[str, Callable[[Path, float | None], Motion | list[Motion]]] = {
    ".amc": read_amc,
    ".bvh": read_bvh,
    ".c3d": read_c3d,
    ".csv": read_csv,
    ".npy": read_npy,
    ".npz": read_npz,
    ".pkl": lambda path, _: read_3dpw(path),
    ".trc": read_trc,
    ".tsv": read_csv,
    ".txt": lambda path, _: read_expmap(path),
}
EXTENSIONS = frozenset(_READERS)


def read_motion(path: str | os.PathLike[str], fps: float | None = None) -> Motion:
    """Read every frame of a BVH, AMC, C3D, TRC, CSV, .npz, .npy, 3DPW or benchmark angle file.

    Names and units stay the file's own, and gaps are NaN. `fps` is used only if the file states no rate.

    Raises:
        MotionFileError: a ValueError that gives the file, the line and the cause.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     _ = Path(folder, "head.csv").write_text("time;head_x;head_y;head_z\\n0;0;1,5;0\\n0,04;0;1,5;1")
    ...     read_motion(Path(folder, "head.csv"))
    Motion(fps=25.0, skeleton=Skeleton(names=('head',), parents=(-1,)), units=None)
    """
    first, *others = read_people(path, fps)
    if others:
        warnings.warn(
            f"{path} holds {len(others) + 1} people; this is the first. See read_people.", stacklevel=2
        )
    return first


def read_people(path: str | os.PathLike[str], fps: float | None = None) -> list[Motion]:
    """As `read_motion`, with one motion for each person. Only 3DPW files hold more than one."""
    path = Path(path)
    fps = None if fps is None else check_rate(fps)
    check_file(path)
    if (extension := path.suffix.lower()) == ".asf":
        raise MotionFileError(path, "an ASF file holds only a skeleton. Give the .amc file beside it.")
    if extension not in _READERS:
        raise MotionFileError(path, f"unknown extension {extension!r}; expected {', '.join(_READERS)}.")
    try:
        found = _READERS[extension](path, fps)
    except MotionFileError:
        raise
    except ValueError as error:  # from Skeleton or Motion, which do not know the file
        raise MotionFileError(path, str(error)) from error
    return found if isinstance(found, list) else [found]


def write_motion(motion: Motion, path: str | os.PathLike[str]) -> None:
    """Write an .npz, .csv or .bvh file, atomically. Only .npz keeps everything; CSV has no tree."""
    extension = Path(path).suffix.lower()
    if extension == ".bvh":
        from implicitmotion.data.formats.bvh_export import write_bvh

        writer = write_bvh
    elif extension in (".npz", ".csv"):
        writer = write_npz if extension == ".npz" else write_csv
    else:
        raise ValueError(f"Cannot write {path}; expected the extension .npz, .csv or .bvh.")
    with atomic_path(path) as temporary:
        writer(motion, temporary)
