"""Motion in map coordinates, which float32 is too coarse to hold."""

import torch
from torch import Tensor

_FAR = 1000
"""In multiples of a motion's extent. Nearer than this, float32 resolves a ten-thousandth of the extent."""


def far_origin(positions: Tensor) -> Tensor | None:
    """What to subtract from float64 motions `(..., T, J, 3)` before a cast to float32, as `(..., 1, 1, 3)`.

    It is zero for a motion that is near the origin, and None if all of them are.

    >>> walk = torch.rand(10, 2, 3, dtype=torch.float64)
    >>> far_origin(walk) is None, far_origin(walk + 5e6).flatten().floor().tolist()
    (True, [5000000.0, 5000000.0, 5000000.0])
    """
    if positions.dtype != torch.float64 or positions.ndim < 3 or not positions.numel():
        return None
    positions = positions.detach()
    centre = positions.nanmean((-3, -2), keepdim=True)
    # The extent is that of one frame, because a long journey makes the body no larger.
    extent = (positions - positions.nanmean(-2, keepdim=True)).abs().nanmean((-3, -2, -1), keepdim=True)
    far = centre.abs().amax(-1, keepdim=True) > _FAR * extent
    return torch.where(far, centre, 0) if far.any() else None
