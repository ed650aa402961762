"""The joint-angle files of the CMU and Human3.6M benchmarks.

A row is the root's translation, then an axis-angle vector r for each joint, whose rotation is exp(-r).
The benchmarks discard the root's translation and rotation, and so do these readers.
"""

import re
from itertools import islice
from pathlib import Path

import numpy as np
import torch

from implicitmotion.data import bodies
from implicitmotion.data.angles import rotation_matrices
from implicitmotion.data.formats.arrays import load_array
from implicitmotion.data.formats.limits import MotionFileError, check_file, check_size
from implicitmotion.data.formats.rows import Rows, split_cells
from implicitmotion.data.formats.text import TITLE_LINES, open_lines
from implicitmotion.data.kinematics import forward_kinematics
from implicitmotion.data.motion import Motion

BODIES = {99: bodies.H36M, 117: bodies.CMU}
_WORD = re.compile(r"[^\W\d_]{2}")
_EXPECTED = "expected rows of 99 numbers (Human3.6M) or 117 (CMU)"


def read_angles(path: Path) -> Motion:
    """Every row of a .txt or .npy file, with exponential maps (T, J, 3) in place of positions."""
    return _angles(path, _read_table(path))


def read_expmap(path: Path) -> Motion:
    """Every row of a .txt or .npy file, as positions on the benchmark's body."""
    return pose_body(path, _read_table(path))


def pose_body(path: Path, table: np.ndarray) -> Motion:
    """The positions of the body that has as many joints as `table` describes."""
    angles = _angles(path, table)
    offsets = torch.tensor(BODIES[table.shape[1]].offsets, device="cpu")
    blocks = [
        forward_kinematics(rotation_matrices(-block), offsets, angles.skeleton)
        for block in angles.positions.split(2048)
    ]
    return Motion(torch.cat(blocks), angles.fps, angles.skeleton, "mm")


def _angles(path: Path, table: np.ndarray) -> Motion:
    if table.ndim != 2 or table.shape[1] not in BODIES or not table.size or table.dtype.kind not in "iuf":
        raise MotionFileError(path, f"{_EXPECTED}, found {table.dtype} of shape {table.shape}.")
    body = BODIES[table.shape[1]]
    check_size(path, len(table), len(body.skeleton))
    angles = table[:, 3:].astype(np.float32).reshape(len(table), -1, 3)
    angles[:, 0] = 0
    return Motion(angles, body.fps, body.skeleton, "rad")


def _read_table(path: Path) -> np.ndarray:
    check_file(path)
    if path.suffix.lower() == ".npy":
        return load_array(path)
    with open_lines(path) as lines:
        width = 0
        for line in islice(lines, TITLE_LINES):
            if len(line) < 2 * min(BODIES) and _WORD.search(line):  # a title
                continue
            for delimiter in (";", "\t", ",", None):
                if (count := len(split_cells(line.rstrip(",; \t"), delimiter))) in BODIES:
                    lines.put_back(line)
                    rows = Rows(lines, delimiter, count, count // 3).read()
                    return np.concatenate([values.astype(np.float32) for values, _ in rows])
                width = max(width, count)
            break
        raise lines.error(f"{_EXPECTED}, found {width}. A table of positions needs a header.")
