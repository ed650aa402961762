"""Choosing a reader or a writer by a file's extension."""

import math
import os
import warnings
from collections.abc import Callable
from pathlib import Path

from implicitmotion.data.bodies import LAYOUTS
from implicitmotion.data.formats.amc import read_amc
from implicitmotion.data.formats.atomic import atomic_path
from implicitmotion.data.formats.bvh import read_bvh
from implicitmotion.data.formats.bvh_export import write_bvh
from implicitmotion.data.formats.c3d import read_c3d
from implicitmotion.data.formats.expmap import read_expmap
from implicitmotion.data.formats.limits import MotionFileError, NotMotionError, check_file
from implicitmotion.data.formats.mvnx import read_mvnx
from implicitmotion.data.formats.npz import read_npy, read_npz, write_npz
from implicitmotion.data.formats.ntu import read_ntu
from implicitmotion.data.formats.table import read_table, write_csv
from implicitmotion.data.formats.three_dpw import read_3dpw
from implicitmotion.data.formats.trc import read_trc, write_trc
from implicitmotion.data.motion import Motion, check_rate
from implicitmotion.data.rigs.people import choose_person, find_people


def _read_text(path: Path, fps: float | None, joints: int | None) -> Motion | dict[str, Motion]:
    try:
        return read_table(path, fps, joints)
    except NotMotionError:
        return read_expmap(path)


# Each takes the path, the rate supplied and the layout's number of joints.
_READERS: dict[str, Callable[[Path, float | None, int | None], Motion | dict[str, Motion]]] = {
    ".amc": lambda path, fps, _: read_amc(path, fps),
    ".bvh": lambda path, fps, _: read_bvh(path, fps),
    ".c3d": lambda path, fps, _: read_c3d(path, fps),
    ".csv": read_table,
    ".mvnx": lambda path, fps, _: read_mvnx(path, fps),
    ".npy": read_npy,
    ".npz": read_npz,
    ".pkl": lambda path, *_: {str(index): one for index, one in enumerate(read_3dpw(path))},
    ".skeleton": lambda path, *_: read_ntu(path),
    ".trc": lambda path, fps, _: read_trc(path, fps),
    ".tsv": read_table,
    ".txt": _read_text,
}
_WRITERS = {".npz": write_npz, ".csv": write_csv, ".trc": write_trc, ".bvh": write_bvh}
EXTENSIONS, WRITTEN = frozenset(_READERS), tuple(_WRITERS)

_TO_BVH = "Import it into Blender, select the armature and use File > Export > Motion Capture (.bvh)."
_NOT_READ = {
    ".asf": "an ASF file holds only a skeleton. Give the .amc file beside it.",
    ".fbx": f"FBX is not read, as it is a closed format for whole scenes. {_TO_BVH}",
    **dict.fromkeys(
        [".gltf", ".glb"], f"glTF is not read, as it holds scenes, whose bones need posing. {_TO_BVH}"
    ),
    **dict.fromkeys(
        [".mot", ".sto"], "it holds OpenSim's joint angles or forces. Give the trial's .trc file."
    ),
    ".mvn": "MVN's own format is closed. Export the take from MVN as MVNX or BVH.",
}


def read_motion(
    path: str | os.PathLike[str],
    fps: float | None = None,
    *,
    layout: str | None = None,
    person: str | None = None,
) -> Motion:
    """Read every frame of a BVH, AMC, C3D, TRC, CSV, MVNX, NTU, NumPy, 3DPW or benchmark angle file.

    Names and units stay the file's own, and gaps are NaN.

    Args:
        fps: the rate of a file that states none. The file's own outranks it, with a warning.
        layout: the order of a pose estimator's joints, which gives them names and a tree: "h36m17",
            "coco17", "mediapipe33", "smpl22", "smpl24" or "ntu25".
        person: whose motion to read. Without it, people who share a marker set (`Ann:LKNE`, `Bo:LKNE`) are
            read together, a 3DPW file gives its first, and any other file of several people is refused.

    Raises:
        MotionFileError: a ValueError that gives the file, the line and the cause.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     _ = Path(folder, "head.csv").write_text("time;head_x;head_y;head_z\\n0;0;1,5;0\\n0,04;0;1,5;1")
    ...     read_motion(Path(folder, "head.csv"))
    Motion(fps=25.0, skeleton=Skeleton(names=('head',), parents=(-1,)), units=None)
    """
    people = read_named(path, fps, layout=layout, person=person)
    if len(people) > 1 and Path(path).suffix.lower() == ".pkl":
        warnings.warn(f"{path} holds {len(people)} people; this is the first. See read_people.", stacklevel=2)
        return people["0"]
    motion = _choose(path, people, None)
    if conflict := rate_conflict(motion, fps):
        warnings.warn(f"{path}: {conflict}; the file's is used.", stacklevel=2)
    return motion


def read_clip(
    path: str | os.PathLike[str], fps: float | None, layout: str | None, person: str | None
) -> Motion:
    """`read_motion` for the command line, which refuses where that only warns."""
    motion = _choose(path, read_named(path, fps, layout=layout, person=person), None)
    if conflict := rate_conflict(motion, fps):
        raise MotionFileError(Path(path), f"{conflict}. Leave --fps out.")
    return motion


def rate_conflict(motion: Motion, fps: float | None) -> str | None:
    """What is wrong with `fps` as this motion's rate, if anything."""
    if fps is None or math.isclose(fps, motion.fps, rel_tol=2e-3):  # 30 may stand for 29.97
        return None
    return f"its rate is {motion.fps:g} frames a second, which contradicts the {fps:g} given"


def _choose(path: str | os.PathLike[str], people: dict[str, Motion], person: str | None) -> Motion:
    try:
        return choose_person(people, person)
    except ValueError as error:
        raise MotionFileError(Path(path), str(error)) from None


def read_named(
    path: str | os.PathLike[str], fps: float | None, *, layout: str | None, person: str | None = None
) -> dict[str, Motion]:
    """The people that a file keeps apart, by name; or only `person`, who may share a marker set."""
    people = _read(Path(path), fps, layout)
    if person is None:
        return people
    if len(people) == 1 and (groups := find_people((whole := _choose(path, people, None)).skeleton)):
        people = {name: whole.subset(joints) for name, joints in groups.items()}
    return {str(person): _choose(path, people, person)}


def read_people(
    path: str | os.PathLike[str], fps: float | None = None, *, layout: str | None = None
) -> list[Motion]:
    """As `read_motion`, with one motion for each person that the file keeps apart."""
    return list(_read(Path(path), fps, layout).values())


def _read(path: Path, fps: float | None, layout: str | None) -> dict[str, Motion]:
    fps = None if fps is None else check_rate(fps)
    if layout is not None and layout not in LAYOUTS:
        raise ValueError(f"There is no layout {layout!r}; expected one of {', '.join(LAYOUTS)}.")
    check_file(path)
    if (extension := path.suffix.lower()) not in _READERS:
        unknown = f"unknown extension {extension!r}; expected {', '.join(_READERS)}."
        raise MotionFileError(path, _NOT_READ.get(extension, unknown))
    try:
        found = _READERS[extension](path, fps, None if layout is None else len(LAYOUTS[layout]))
        people = found if isinstance(found, dict) else {"0": found}
        return people if layout is None else {name: _lay_out(one, layout) for name, one in people.items()}
    except MotionFileError:
        raise
    except ValueError as error:  # from Skeleton or Motion, which do not know the file
        raise MotionFileError(path, str(error)) from error


def _lay_out(motion: Motion, layout: str) -> Motion:
    skeleton, count = LAYOUTS[layout], len(motion.skeleton)
    body = [name for name in motion.skeleton.names if name.lower().startswith(("pose", "body"))]
    if len(body) == len(skeleton):  # beside a face and hands
        motion = motion.subset(body)
    elif count != len(skeleton):
        fitting = " or ".join(name for name, other in LAYOUTS.items() if len(other) == count)
        advice = f"; {fitting} would fit" if fitting else ""
        raise ValueError(f"it has {count} joints, but the layout {layout} has {len(skeleton)}{advice}.")
    if set(motion.skeleton.names) == set(skeleton.names):
        motion = motion.subset(skeleton.names)
    return Motion(motion.positions, motion.fps, skeleton, motion.units)


def write_motion(motion: Motion, path: str | os.PathLike[str]) -> None:
    """Write an .npz, .csv, .trc or .bvh file, atomically. Only .npz keeps everything; CSV and TRC have no tree."""
    if (writer := _WRITERS.get(Path(path).suffix.lower())) is None:
        raise ValueError(f"Cannot write {path}; expected the extension {', '.join(_WRITERS)}.")
    with atomic_path(path) as temporary:
        writer(motion, temporary)
