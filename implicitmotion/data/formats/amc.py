"""Acclaim motion (AMC) files, played on the skeleton (ASF) file that lies beside them."""

import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch

from implicitmotion.data.formats.asf import Asf, read_asf
from implicitmotion.data.formats.clock import require_rate, spread_frames
from implicitmotion.data.formats.euler import euler_rotations
from implicitmotion.data.formats.limits import MotionFileError, check_file, check_size
from implicitmotion.data.formats.text import LARGEST, Lines, open_lines, quote
from implicitmotion.data.kinematics import forward_kinematics
from implicitmotion.data.motion import Motion

_POSES_AT_ONCE = 2**16  # frames x joints


def read_amc(path: Path, fps: float | None) -> Motion:
    """Each joint is the far end of the bone whose name it has. Lengths stay in the ASF file's own unit."""
    asf = read_asf(_find_asf(path))
    with open_lines(path) as lines:
        degrees, stated = asf.degrees, None
        while (line := lines.expect("the first frame").strip().lower()).startswith((":", "#")):
            keyword, *rest = line.split()
            if keyword in (":degrees", ":radians"):
                degrees = keyword == ":degrees"
            elif keyword == ":samples-per-second" and rest:
                stated = lines.to_float(rest[0], keyword)
        rate = require_rate(path, stated, fps)
        numbers = [(lines.to_count(line, "the first frame's number"), lines.number)]
        blocks = [_pose(asf, values, degrees) for values in _read_frames(lines, asf, numbers)]
        positions = spread_frames(path, np.concatenate(blocks), *np.array(numbers, float).T)
    return Motion(positions, rate, asf.skeleton)


def _find_asf(path: Path) -> Path:
    """The skeleton named for the take (walk.asf) or its subject (02.asf for 02_01.amc), or the only one."""
    beside = {
        file.stem.lower(): file
        for file in path.parent.iterdir()
        if file.suffix.lower() == ".asf" and not file.name.startswith(".")
    }
    stem = path.stem.lower()
    named = [name for name in beside if stem.startswith(name) and not stem[len(name) :][:1].isalnum()]
    if named:
        found = beside[max(named, key=len)]
    elif len(beside) == 1:
        (found,) = beside.values()
        warnings.warn(f"Playing {path.name} on {found.name}, the only skeleton beside it.", stacklevel=2)
    else:
        subject = path.stem.split("_")[0]
        raise MotionFileError(path, f"it needs its ASF skeleton in the same folder, as {subject}.asf.")
    check_file(found)
    return found


def _read_frames(lines: Lines, asf: Asf, numbers: list[tuple[int, int]]) -> Iterator[np.ndarray]:
    """Blocks of channel values (frames, C), in the skeleton's order. Appends (frame, line) to `numbers`."""
    widths = {name.lower(): len(dofs) for name, dofs in zip(asf.skeleton.names, asf.dofs, strict=True)}
    moving = [name for name, width in widths.items() if width]
    block: list[list[float]] = []
    frame: dict[str, list[float]] = {}

    def finish_frame() -> None:
        if missing := [name for name in moving if name not in frame]:
            raise lines.error(
                f"frame {numbers[-1][0]} lacks bone {quote(missing[0])}; the file seems truncated."
            )
        block.append([value for name in moving for value in frame[name]])
        frame.clear()

    for line in lines:
        if not (words := line.partition("#")[0].lower().split()):
            continue
        name, *cells = words
        if name.isdecimal() and not cells:
            finish_frame()
            numbers.append((lines.to_count(name, "a frame's number"), lines.number))
            check_size(lines.path, len(numbers), len(widths), lines.number)
            if len(block) * len(widths) >= _POSES_AT_ONCE:
                yield np.array(block)
                block.clear()
        elif name not in widths:
            raise lines.error(f"bone {quote(name)} is not in {asf.path.name}; is that this take's skeleton?")
        elif name in frame:
            raise lines.error(f"bone {quote(name)} appears twice in frame {numbers[-1][0]}.")
        elif len(cells) != widths[name]:
            raise lines.error(f"expected {widths[name]} values for bone {quote(name)}, found {len(cells)}.")
        else:
            frame[name] = _to_floats(lines, cells, name)
    finish_frame()
    yield np.array(block)


def _to_floats(lines: Lines, cells: list[str], bone: str) -> list[float]:
    try:
        values = list(map(float, cells))
        if sum(map(abs, values)) < LARGEST:
            return values
    except ValueError:
        pass  # the slower way below names the culprit
    return [lines.to_float(cell, f"bone {quote(bone)}") for cell in cells]


def _pose(asf: Asf, values: np.ndarray, degrees: bool) -> np.ndarray:
    """Positions (T, J, 3). A bone turns by C M C^-1, with C its axes and M its channels' rotation."""
    shifts = np.zeros((len(values), len(asf.skeleton), 3))
    reaches = np.tile(asf.directions * asf.lengths[:, None], (len(values), 1, 1))
    turns, start = [], 0
    for bone, dofs in enumerate(asf.dofs):
        columns = dict(zip(dofs, range(start, start + len(dofs)), strict=True))
        start += len(dofs)
        rotating = [dof for dof in dofs if dof[0] == "r"]
        turns.append(("".join(dof[1] for dof in rotating), [columns[dof] for dof in rotating]))
        for dof, column in columns.items():
            if dof[0] == "t":
                shifts[:, bone] += values[:, column, None] * asf.axes[bone, :, "xyz".index(dof[1])]
            elif dof == "l":
                reaches[:, bone] += values[:, column, None] * asf.directions[bone]
    local = (
        asf.axes @ euler_rotations(values if degrees else np.degrees(values), turns) @ asf.axes.swapaxes(1, 2)
    )
    local[:, 0] = asf.root_orientation @ local[:, 0]
    shifts[:, 0] += asf.root_position
    # A bone's own rotation moves its far end, which is where its children start.
    offsets = shifts + np.einsum("tjab,tjb->tja", local, reaches)
    return (
        forward_kinematics(torch.from_numpy(local), torch.from_numpy(offsets), asf.skeleton).float().numpy()
    )
