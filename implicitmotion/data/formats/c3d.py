"""C3D marker files, through the c3d library."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np

from implicitmotion.data.formats.limits import MotionFileError, check_size
from implicitmotion.data.formats.markers import marker_motion, spell_units
from implicitmotion.data.formats.rates import require_rate, undo_rounding
from implicitmotion.data.motion import Motion

# Vicon stores its model's outputs as points too, and lists them under these parameters.
_NOT_POSITIONS = ("ANGLES", "FORCES", "MOMENTS", "POWERS", "SCALARS", "REACTIONS")


def read_c3d(path: Path, fps: float | None) -> Motion:
    """Read the markers. Samples flagged invalid are gaps; analogue channels are ignored."""
    try:
        import c3d
    except ImportError as error:
        raise ImportError(f"Reading {path} needs the extra implicitmotion[c3d]: pip install c3d") from error

    with path.open("rb") as handle, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about analogue data and descriptions; truncation is checked here
        try:
            reader = c3d.Reader(handle)
            positions, names = _read_points(path, reader), _read_labels(reader)
            derived = {name for kind in _NOT_POSITIONS for name in _strings(reader, kind)}
            units, stated = (
                "".join(_strings(reader, "UNITS")[:1]),
                undo_rounding(float(reader.point_rate), 1e-6),
            )
        except MotionFileError:
            raise
        except Exception as error:  # the library meets damage with asserts and whatever its unpacking raises
            raise MotionFileError(path, f"it is truncated or no C3D file ({error!r:.120}).") from error
    kept = [index for index, name in enumerate(names) if name not in derived]
    if derived:
        positions, names = positions[:, kept], [names[index] for index in kept]
    return marker_motion(positions, require_rate(path, stated, fps), names, spell_units(units))


def _read_points(path: Path, reader: Any) -> np.ndarray:
    frames, markers = int(reader.last_frame) - int(reader.first_frame) + 1, int(reader.point_used)
    if frames < 1 or markers < 1:
        raise MotionFileError(path, f"expected marker data, found {frames} frames of {markers} markers.")
    check_size(path, frames, markers)
    positions = np.empty((min(frames, path.stat().st_size // (8 * markers)), markers, 3), np.float32)
    count = 0
    for count, (_, points, _) in enumerate(reader.read_frames(copy=False), 1):
        positions[count - 1] = np.where(points[:, 3:4] < 0, np.nan, points[:, :3])
    if count < frames:
        cause = f"the header announces {frames} frames, but there are {count}; the file seems truncated."
        raise MotionFileError(path, cause)
    return positions


def _read_labels(reader: Any) -> list[str]:
    labels, part = _strings(reader, "LABELS"), 2
    while more := _strings(reader, f"LABELS{part}"):  # one parameter holds at most 255
        labels, part = labels + more, part + 1
    labels += [""] * (reader.point_used - len(labels))
    return [label or f"marker_{index}" for index, label in enumerate(labels[: reader.point_used])]


def _strings(reader: Any, name: str) -> list[str]:
    parameter = reader.get(f"POINT:{name}")
    if parameter is None or not parameter.bytes:
        return []
    return [str(text).strip("\0 ") for text in np.ravel(parameter.string_array)]
