"""The T-pose or rest pose that many exporters put before the first frame of motion."""

import torch
from torch import Tensor

from implicitmotion.data.motion import Motion

_LONGEST_HOLD = 10.0  # seconds
_FRAMES_AFTER = 6  # over which the speed of the real motion is judged
_SUDDEN = 3.0  # the least ratio of the jump to that speed
_LARGE = 0.05  # the least ratio of the jump to the body's radius


def calibration_frames(motion: Motion) -> int:
    """How many leading frames are a calibration pose: still, and cut off from the motion by a sudden jump.

    >>> from implicitmotion.data import Skeleton
    >>> walk = torch.arange(20.0)[:, None, None].expand(20, 1, 3) + 100
    >>> calibration_frames(Motion(torch.cat([torch.zeros(1, 1, 3), walk]), 30, Skeleton(["hips"], [-1])))
    1
    """
    positions = motion.positions[: int(min(_LONGEST_HOLD * motion.fps, len(motion))) + 5 * _FRAMES_AFTER]
    if not (count := _held_frames(positions)):
        return 0
    # Some exporters write two poses: the rig at rest, then the actor's T-pose.
    count += _held_frames(positions[count:])
    # Others smooth the clip afterwards, which smears the jump over the next frames.
    steps = _steps(positions[count : count + 4 * _FRAMES_AFTER])
    return count + int((steps[:_FRAMES_AFTER] > _SUDDEN * steps.nanmedian()).cumprod(0).sum())


def _steps(positions: Tensor) -> Tensor:
    """How far the joints move, on average, from each frame to the next."""
    return positions.diff(dim=0).norm(dim=-1).nanmean(-1)


def _held_frames(positions: Tensor) -> int:
    if len(positions) < 3:
        return 0
    radius = (positions - positions.nanmean(1, keepdim=True)).norm(dim=-1).nanmean()
    away = (positions - positions[0]).norm(dim=-1).nanmean(-1)
    left = torch.nonzero(away > _LARGE * radius).flatten()
    if not len(left):
        return 0
    held = int(left[0])
    steps = _steps(positions[held - 1 : held + _FRAMES_AFTER])
    jump, speed, drift = steps[0], steps[1:].nanmedian(), away[held - 1]
    return held if jump > _SUDDEN * speed and jump > 10 * drift else 0
