"""C3D files. The c3d library parses their parameters, and NumPy reads the frames in bulk."""

import warnings
from pathlib import Path
from typing import IO, Any

import numpy as np

from implicitmotion.data.formats.clock import require_rate, undo_rounding
from implicitmotion.data.formats.limits import MotionFileError, check_size
from implicitmotion.data.formats.markers import mark_gaps, marker_motion, spell_units
from implicitmotion.data.motion import Motion

# Vicon stores its model's outputs as points too, and lists them under these parameters.
_NOT_POSITIONS = ("ANGLES", "FORCES", "MOMENTS", "POWERS", "SCALARS", "REACTIONS")
_BLOCK = 512  # bytes, the unit in which the file is laid out
_MOST_FRAMES = 65535  # that the header can count


def read_c3d(path: Path, fps: float | None) -> Motion:
    """Read the markers or, if there are none, the origins of the segments. Invalid samples are gaps."""
    try:
        import c3d
    except ImportError as error:
        raise ImportError(f"Reading {path} needs the extra implicitmotion[c3d]: pip install c3d") from error

    class Reader(c3d.Reader):
        def _check_metadata(self) -> None:
            """The library wants an exact ratio of analogue to point rates, which no file at 59.94 Hz has."""

    with path.open("rb") as handle:
        try:
            with warnings.catch_warnings(action="ignore"):  # the library's, about descriptions
                reader = Reader(handle)
                segments = not reader.header.point_count and reader.get("ROTATION:USED") is not None
                positions, announced = (_read_segments if segments else _read_points)(path, handle, reader)
                names = _read_labels(reader, "ROTATION" if segments else "POINT", positions.shape[1])
                derived = {name for kind in _NOT_POSITIONS for name in _strings(reader, f"POINT:{kind}")}
                units = "".join(_strings(reader, "POINT:UNITS")[:1]) or ("mm" if segments else "")
                rate = reader.get("ROTATION:RATE" if segments else "POINT:RATE")
                stated = undo_rounding(float((rate and rate.float_value) or reader.header.frame_rate), 1e-6)
        except MotionFileError:
            raise
        except Exception as error:  # the library meets damage with asserts and whatever its unpacking raises
            raise MotionFileError(path, f"it is truncated or no C3D file ({error!r:.120}).") from error
    count = f"the header announces {announced} frames, but there are {len(positions)}"
    if len(positions) < max(announced - 1, 1):
        raise MotionFileError(path, f"{count}; the file seems truncated.")
    if len(positions) < announced:  # some writers count the last frame twice
        warnings.warn(f"{path}: {count}; those were read.", stacklevel=2)
    if derived:
        kept = [index for index, name in enumerate(names) if name not in derived]
        positions, names = positions[:, kept], [names[index] for index in kept]
    return marker_motion(
        mark_gaps(positions, names), require_rate(path, stated, fps), names, spell_units(units)
    )


def _count_frames(reader: Any) -> int | None:
    """How many frames the file announces, or None if they are more than it has a way to say."""
    first, last = int(reader.header.first_frame), int(reader.header.last_frame)
    counts = [last - first + 1]
    start, end = (reader.get(f"TRIAL:ACTUAL_{which}_FIELD") for which in ("START", "END"))
    if start and end and len(start.bytes) == len(end.bytes) == 4:
        low, high = end.uint16_array.astype(np.int64) - start.uint16_array
        counts.append(int(low + (high << 16)) + 1)
    for name in ("POINT:LONG_FRAMES", "POINT:FRAMES"):
        if (parameter := reader.get(name)) and parameter.bytes_per_element == 4:
            counts.append(int(parameter.float_value))
    # The header's count holds unless its last frame has stuck at the limit, or wrapped around.
    longer = [n for n in counts[1:] if last == _MOST_FRAMES or (n - counts[0]) % (_MOST_FRAMES + 1) == 0]
    return max(longer) if longer else None if last == _MOST_FRAMES else counts[0]


def _read_rows(
    path: Path, handle: IO[bytes], reader: Any, block: int, frames: int | None, words: int, floats: bool
) -> np.ndarray:
    """The whole rows of `words` numbers from a block on, at most `frames` of them."""
    size = words * (4 if floats else 2)
    handle.seek(start := (block - 1) * _BLOCK)
    data = handle.read(min(path.stat().st_size - start, size * (frames or 2**32)))
    count = len(data) // size
    if path.stat().st_size - handle.tell() < _BLOCK:
        # Zeros fill up the last block. They stand in for a frame that the header counts and the file lacks.
        padding = len(data[-_BLOCK:]) - len(data[-_BLOCK:].rstrip(b"\0"))
        count = min(count, max(-((padding - len(data)) // size), (frames or 1) - 1))
    if floats and reader.proc_type == "DEC":
        # DEC's floats have their two halves swapped, and an exponent that is larger by 2.
        halves = np.frombuffer(data, "<u2", count * words * 2).reshape(-1, 2)
        return halves[:, ::-1].copy().view("<f4").reshape(count, words) / 4
    order = ">" if reader.proc_type == "MIPS" else "<"
    return np.frombuffer(data, order + ("f4" if floats else "i2"), count * words).reshape(count, words)


def _read_points(path: Path, handle: IO[bytes], reader: Any) -> tuple[np.ndarray, int]:
    header, frames = reader.header, _count_frames(reader)
    markers, scale = int(header.point_count), float(reader.point_scale)
    if markers < 1 or (frames is not None and frames < 1):
        raise MotionFileError(path, f"expected marker data, found {frames} frames of {markers} markers.")
    check_size(path, frames or 0, markers)
    words = 4 * markers + int(header.analog_count)
    rows = _read_rows(path, handle, reader, int(header.data_block), frames, words, scale < 0)
    points = rows[:, : 4 * markers].reshape(len(rows), markers, 4)
    positions = points[..., :3].astype(np.float32, order="C")
    if scale > 0:
        positions *= scale
    positions[points[..., 3] <= -1] = np.nan
    return positions, frames or len(positions)


def _read_segments(path: Path, handle: IO[bytes], reader: Any) -> tuple[np.ndarray, int]:
    """Markerless systems such as Theia give each segment a 4 x 4 pose, column by column, and a reliability."""
    used, block = (int(reader.get(f"ROTATION:{name}").uint16_value) for name in ("USED", "DATA_START"))
    ratio, frames = reader.get("ROTATION:RATIO"), _count_frames(reader)
    frames = frames and frames * max(1, int(ratio.uint16_value) if ratio else 1)
    if used < 1:
        raise MotionFileError(path, "expected marker data, found neither points nor segments.")
    check_size(path, frames or 0, used)
    poses = _read_rows(path, handle, reader, block, frames, 17 * used, True).reshape(-1, used, 17)
    return np.where(poses[..., 16:] < 0, np.nan, poses[..., 12:15]).astype(np.float32), frames or len(poses)


def _read_labels(reader: Any, group: str, count: int) -> list[str]:
    labels, part = _strings(reader, f"{group}:LABELS"), 2
    while more := _strings(reader, f"{group}:LABELS{part}"):  # one parameter holds at most 255
        labels, part = labels + more, part + 1
    labels += [""] * (count - len(labels))
    return [label or f"marker_{index}" for index, label in enumerate(labels[:count])]


def _strings(reader: Any, name: str) -> list[str]:
    parameter = reader.get(name)
    if parameter is None or not parameter.bytes:
        return []
    return [str(text).strip("\0 ") for text in np.ravel(parameter.string_array)]
