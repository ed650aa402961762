"""Euler channels, as BVH and ASF/AMC files store rotations."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np


def euler_rotations(values: np.ndarray, channels: Sequence[tuple[str, Sequence[int]]]) -> np.ndarray:
    """(T, J, 3, 3) rotations from (T, C) channel values in degrees.

    `channels` gives each joint's axes and their columns. Upper-case axes turn with the joint, as in BVH;
    lower-case ones stay fixed, as in ASF. A joint with no axes does not turn.
    """
    from scipy.spatial.transform import Rotation

    alike = defaultdict(list)
    for joint, (axes, _) in enumerate(channels):
        alike[axes].append(joint)
    # Joint first in memory, so that kinematics reads each joint's frames in one run.
    rotations = np.empty((len(channels), len(values), 3, 3))
    for axes, joints in alike.items():
        if not axes:
            rotations[joints] = np.eye(3)
            continue
        angles = values[:, [channels[joint][1] for joint in joints]].swapaxes(0, 1).reshape(-1, len(axes))
        matrices = Rotation.from_euler(axes, angles, degrees=True).as_matrix()
        rotations[joints] = matrices.reshape(len(joints), -1, 3, 3)
    return rotations.swapaxes(0, 1)
