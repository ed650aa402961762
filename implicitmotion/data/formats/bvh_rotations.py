"""Recovering a BVH rig's channel values from its joints' positions."""

import warnings
from typing import Any

import numpy as np

from implicitmotion.data.formats.bvh import BvhSource
from implicitmotion.data.formats.euler import euler_rotations

# Weights beside that of a joint's own bones. Both only settle what those leave open: the twist about a bone.
_GRANDCHILDREN, _INERTIA = 1e-3, 1e-4


def recover_channels(rig: BvhSource, positions: np.ndarray) -> np.ndarray:
    """(T, C) channel values that put the rig's joints at, or as near as they can go to, (T, J, 3) positions.

    From the root outwards, each joint takes the rotation that best aims its bones at its children. What that
    leaves open stays as in the rig's last row of values.
    """
    skeleton, frames = rig.skeleton, len(positions)
    (turns,), (offsets,) = rig.local_transforms(rig.values[-1:])
    starts = np.cumsum([0, *map(len, rig.channels)])
    values = np.tile(rig.values[-1].astype(float), (frames, 1))
    # Each joint's rotation and place in the world; -1 is the world itself.
    placed = {-1: (np.tile(np.eye(3), (frames, 1, 1)), np.zeros((frames, 3)))}
    for joint in skeleton.order:
        frame, origin = placed[skeleton.parents[joint]]
        offset = np.tile(offsets[joint], (frames, 1))
        wanted = np.einsum("tji,tj->ti", frame, positions[:, joint] - origin)
        axes, columns = "", []
        for column, channel in enumerate(rig.channels[joint], starts[joint]):
            if channel.endswith("position"):
                axis = "XYZ".index(channel[0])
                values[:, column] = offset[:, axis] = wanted[:, axis]
            else:
                axes += channel[0]
                columns.append(column)
        place = origin + np.einsum("tij,tj->ti", frame, offset)

        if axes and (children := skeleton.children[joint]):
            bones = {child: offsets[child] for child in children}
            further = {
                grandchild: offsets[child] + turns[child] @ offsets[grandchild]
                for child in children
                for grandchild in skeleton.children[child]
            }
            targets = (positions[:, [*bones, *further]] - place[:, None]) @ frame
            rest = np.array([*bones.values(), *further.values()])
            turn = _aim(turns[joint], rest, targets, len(bones))
            values[:, columns] = _euler_angles(turn, axes, values[0, columns])
        placed[joint] = (frame @ euler_rotations(values, [(axes, columns)])[:, 0], place)
    return values


def _aim(turn: np.ndarray, rest: np.ndarray, targets: np.ndarray, own: int) -> np.ndarray:
    """Rotations near `turn` from (N, 3) `rest` to (T, N, 3) `targets`, the first `own` foremost."""
    for weight in (_GRANDCHILDREN, 0.0):
        weighted = rest * np.where(np.arange(len(rest)) < own, 1.0, weight)[:, None]
        scale = np.sum(weighted * rest) or 1.0
        # Kabsch's method: the rotation nearest the cross-covariance.
        left, _, right = np.linalg.svd(targets.swapaxes(1, 2) @ weighted / scale + _INERTIA * turn)
        left[..., -1] *= np.linalg.det(left @ right)[:, None]
        turn = left @ right
    return turn


def _euler_angles(turns: np.ndarray, axes: str, start: np.ndarray) -> np.ndarray:
    """Angles in degrees that run on from `start` without jumps, since animation tools interpolate them."""
    from scipy.spatial.transform import Rotation

    order: Any = axes + "".join(axis for axis in "XYZ" if axis not in axes)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Gimbal lock")  # the angles still give the right rotation
        angles = Rotation.from_matrix(turns).as_euler(order, degrees=True)
    angles = np.vstack([np.pad(start, (0, 3 - len(axes))), angles])
    twins = angles * [1, -1, 1] + 180  # the same rotations

    def jumps(following: np.ndarray) -> np.ndarray:
        return np.abs((following[1:] - angles[:-1] + 180) % 360 - 180).sum(1)

    swapped = np.cumsum(np.append(False, jumps(twins) < jumps(angles))) % 2 == 1
    return np.unwrap(np.where(swapped[:, None], twins, angles), period=360, axis=0)[1:, : len(axes)]
