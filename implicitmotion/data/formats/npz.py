"""The project's own .npz file, and bare .npy arrays."""

from pathlib import Path
from typing import Any

import numpy as np

from implicitmotion.data.formats.arrays import list_archive, load_archive, load_array
from implicitmotion.data.formats.clock import require_rate
from implicitmotion.data.formats.expmap import BODIES, pose_body
from implicitmotion.data.formats.limits import MAX_PEOPLE, MotionFileError, check_depth, check_size
from implicitmotion.data.formats.markers import spell_units
from implicitmotion.data.motion import Motion
from implicitmotion.data.skeleton import Skeleton


def read_npz(path: Path, fps: float | None, layout: int | None = None) -> Motion | dict[str, Motion]:
    """Read `positions` (T, J, 3) and, where present, `fps`, `joint_names`, `parents` and `units`."""
    names = list_archive(path)
    if "positions" not in names:
        if {"poses", "pose_body", "body_pose"}.intersection(names):
            raise MotionFileError(
                path,
                "it holds AMASS or SMPL joint angles. Positions need the SMPL body model, which is licensed to "
                "each user. Compute the joints with the smplx package, save them as an .npy array of shape "
                "(frames, 22, 3), and read that with --layout smpl22 and --fps.",
            )
        if len(names) != 1 or not layout:
            advice = "An archive of one array is read if you give its --layout."
            raise MotionFileError(path, f"expected an array 'positions', found {names[:10]}. {advice}")
        return _read_bare(path, load_archive(path, names)[names[0]], fps, layout)
    arrays = load_archive(path, ["positions", "fps", "joint_names", "parents", "units"])
    positions = _as_positions(path, arrays.pop("positions"))
    joints = positions.shape[1]
    expected = {
        "fps": (1, "iuf"),
        "joint_names": (joints, "US"),
        "parents": (joints, "iu"),
        "units": (1, "US"),
    }
    values: dict[str, list[Any]] = {}
    for name, array in arrays.items():
        size, kinds = expected[name]
        if array.size != size or array.dtype.kind not in kinds:
            kind = {"iuf": "number", "iu": "integer", "US": "string"}[kinds]
            cause = f"expected {size} {kind}(s) in {name!r}, found {array.dtype} of shape {array.shape}."
            raise MotionFileError(path, cause)
        values[name] = [v.decode() if isinstance(v, bytes) else v for v in array.ravel().tolist()]
    skeleton = Skeleton(values.get("joint_names", _numbered(joints)), values.get("parents", [-1] * joints))
    check_depth(path, max(skeleton.depths))
    rate = require_rate(path, values.get("fps", [None])[0], fps)
    return Motion(positions, rate, skeleton, spell_units(values.get("units", [""])[0]))


def write_npz(motion: Motion, path: Path) -> None:
    """Write all five arrays; unknown units are the empty string."""
    positions = motion.positions.detach().cpu()
    with path.open("wb") as handle:
        np.savez(
            handle,
            positions=(positions if positions.element_size() >= 4 else positions.float()).numpy(),
            fps=motion.fps,
            joint_names=np.array(motion.skeleton.names),
            parents=np.array(motion.skeleton.parents),
            units=motion.units or "",
        )


def read_npy(path: Path, fps: float | None, layout: int | None = None) -> Motion | dict[str, Motion]:
    """Read positions (T, J, 3) or (T, 3 J), or a benchmark's exponential maps (T, 99) or (T, 117)."""
    array = load_array(path)
    if not layout and array.ndim == 2 and array.shape[1] in BODIES and array.dtype.kind == "f" and len(array):
        skeleton = BODIES[array.shape[1]].skeleton
        rotations = array[:, 3:].reshape(len(array), -1, 3)
        tips = [joint for joint, children in enumerate(skeleton.children) if not children]
        if not rotations[:, tips].any():  # the benchmarks' end sites never turn
            return pose_body(path, array)
        if not (np.abs(rotations) > 4 * np.pi).any():
            raise MotionFileError(
                path,
                f"{array.shape[1]} columns may be joint angles or positions. For angles give --protocol; "
                f"for positions give --layout, or save the array with shape (frames, {array.shape[1] // 3}, 3).",
            )
    return _read_bare(path, array, fps, layout)


def _read_bare(path: Path, array: np.ndarray, fps: float | None, layout: int | None) -> dict[str, Motion]:
    """Estimators may put an axis of people first, and a confidence after x, y and z."""
    if array.shape[-2:] == (layout, 4) and array.dtype.kind == "f":
        if np.allclose(np.linalg.norm(array.clip(-9, 9), axis=-1), 1, atol=0.02):
            raise MotionFileError(path, "it holds quaternions, which are no positions.")
        array = array[..., :3]
    if array.ndim == 4 and array.shape[1] == 1:
        array = array[:, 0]
    people = array if array.ndim == 4 and 0 < len(array) <= min(MAX_PEOPLE, array.shape[1]) else array[None]
    found = {}
    for person, one in enumerate(people):
        positions = _as_positions(path, one)
        skeleton = Skeleton(_numbered(positions.shape[1]), [-1] * positions.shape[1])
        found[str(person)] = Motion(positions, require_rate(path, None, fps), skeleton)
    return found


def _numbered(joints: int) -> list[str]:
    return [f"joint_{joint}" for joint in range(joints)]


def _as_positions(path: Path, array: np.ndarray) -> np.ndarray:
    if array.ndim == 2 and array.size and array.shape[1] % 3 == 0:
        array = array.reshape(len(array), -1, 3)
    if array.ndim != 3 or array.shape[2] != 3 or not array.size or array.dtype.kind not in "iuf":
        cause = f"expected numbers of shape (frames, joints, 3), found {array.dtype} of shape {array.shape}."
        raise MotionFileError(path, cause)
    check_size(path, array.shape[0], array.shape[1])
    wide = array.dtype.kind == "f" and array.dtype.itemsize >= 8
    return array.astype(np.float64 if wide else np.float32, copy=False)
