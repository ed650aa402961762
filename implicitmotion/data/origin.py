"""Coordinates that are huge beside the body: map coordinates, which float32 cannot hold, and stray values."""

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


def body_extent(positions: Tensor) -> float:
    """The typical distance of a joint from the others in `(T, J, 3)`, by medians, which a bad value cannot move."""
    sample = positions[:: 1 + len(positions) // 16]
    if not sample.numel():
        return 0.0
    distances = (sample - sample.nanmedian(1, keepdim=True).values).abs().amax(-1)
    return float(distances[distances > 0].median().nan_to_num())


def stray_points(positions: Tensor) -> Tensor | None:
    """`(T, J)` the points that lie absurdly far from the rest of their frame, or None if there is none."""
    limit = _FAR * body_extent(positions)
    # With fewer than three joints, nothing tells which one has strayed.
    if positions.shape[1] < 3 or not limit or positions.nan_to_num().abs().max() < limit / 2:
        return None
    stray = (positions - positions.nanmedian(1, keepdim=True).values).abs().amax(-1) > limit
    return stray if stray.any() else None
