"""Euler channels, as BVH and ASF/AMC files store rotations."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np


def euler_rotations(values: np.ndarray, channels: Sequence[tuple[str, Sequence[int]]]) -> np.ndarray:
    """(T, J, 3, 3) rotations from (T, C) channel values in degrees.

    `channels` gives each joint's axes and their columns. Upper-case axes turn with the joint, as in BVH;
    lower-case ones stay fixed, as in ASF. A joint with no axes does not turn.
    """
    alike = defaultdict(list)
    for joint, (axes, _) in enumerate(channels):
        alike[axes].append(joint)
    # Frames come last in memory, so that each entry of a matrix is one long run.
    rotations = np.empty((len(channels), 3, 3, len(values)))
    for axes, joints in alike.items():
        angles = np.radians(
            values.T[np.array([channels[joint][1] for joint in joints], int).T], dtype=np.float64
        )
        columns = list(np.eye(3)[..., None])
        turns = list(zip(axes.upper(), np.cos(angles)[:, :, None], np.sin(angles)[:, :, None], strict=True))
        # A turn about one axis mixes the other two columns. Fixed axes give the same product in reverse.
        for axis, cos, sin in turns if axes.isupper() else turns[::-1]:
            a, b = ("XYZ".index(axis) + 1) % 3, ("XYZ".index(axis) + 2) % 3
            columns[a], columns[b] = cos * columns[a] + sin * columns[b], cos * columns[b] - sin * columns[a]
        for index, column in enumerate(columns):
            rotations[joints, :, index] = column
    return rotations.transpose(3, 0, 1, 2)
