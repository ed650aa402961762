"""Flaws that the eye sees in a forecast and a joint error does not."""

from collections.abc import Sequence

import torch
from torch import Tensor

from implicitmotion.data.skeleton import Skeleton


def bone_length_error(positions: Tensor, pose: Tensor, skeleton: Skeleton) -> Tensor:
    """`(B, T)` mean of |length / length in `pose` - 1| over the bones of `positions` `(B, T, J, 3)`.

    `pose` `(B, J, 3)` is usually the last observed frame. Bones without length there are left out.

    >>> pose = torch.tensor([[[0.0, 0, 0], [0, 2, 0]]])
    >>> bone_length_error(1.5 * pose[:, None], pose, Skeleton(["hip", "knee"], [-1, 0]))
    tensor([[0.5000]])
    """
    ends = [joint for joint, parent in enumerate(skeleton.parents) if parent >= 0]
    if not ends:
        raise ValueError("The skeleton has no bones to measure; expected at least one joint with a parent.")
    starts = [skeleton.parents[end] for end in ends]
    lengths, rest = ((x[:, :, ends] - x[:, :, starts]).norm(dim=-1) for x in (positions, pose[:, None]))
    real = rest > 1e-3 * rest.amax(-1, keepdim=True)
    return ((lengths / rest - 1).abs().where(real, 0)).sum(-1) / real.sum(-1)


def foot_sliding(
    positions: Tensor, truth: Tensor, feet: Sequence[int], fps: float, *, planted: float
) -> Tensor:
    """`(B, T - 1, feet)` speeds of the `feet` in `positions` `(B, T, J, 3)`, NaN unless truly planted.

    A foot is planted while its speed in `truth` is below `planted`, so no floor or up axis is needed.
    Speeds are in the positions' units a second.
    """
    speeds, true_speeds = (x[:, :, list(feet)].diff(dim=1).norm(dim=-1) * fps for x in (positions, truth))
    return speeds.masked_fill(true_speeds >= planted, torch.nan)
