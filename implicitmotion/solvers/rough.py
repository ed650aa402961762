"""Plain steps in bfloat16 that correct a float32 state, however small its residual.

bfloat16 holds under three digits, so it cannot iterate on the state for long. It can iterate on the error.
"""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from implicitmotion.solvers.evaluation import Evaluation
from implicitmotion.solvers.state import Leaves, as_matrix, join, split

ROUGH = torch.bfloat16  # It has float32's range, so no state or residual needs scaling to fit.
ROUGH_STEPS = 9  # About as many as gain the one digit that a correction is good for.
# The residual is magnified to this share of the state. Less drowns in rounding, and more meets f's curvature.
_SWING = 0.15

Map = Callable[[Leaves], Leaves]


def corrected(f: Map, latest: Evaluation, damping: float) -> Tensor:
    """(B, N) about where plain steps would lead from the latest point z, with `f` evaluated in bfloat16.

    With r the residual and e the error, `y = f(y) + (s - 1) r` is solved by `y = z + s e`, to first order.
    So the rounding of y reaches e divided by s.
    """
    swing = _SWING * latest.size / np.where(latest.norm > 0, latest.norm, np.inf)
    z, scale = latest.z, latest.column(np.where(swing > 1, swing, 1.0))
    source = _rough(latest.residual * (scale - 1), latest) if np.count_nonzero(swing > 1) else None
    start = _rough(torch.addcmul(z, latest.residual, scale, value=damping), latest)
    with torch.autocast(z.device.type, ROUGH):
        magnified = _iterate(f, start, source, damping)
    return torch.lerp(z, _matrix(magnified, latest), 1 / scale)


def corrected_linearly(product: Map, latest: Evaluation, damping: float) -> Tensor:
    """The same for an affine map, given the `product` with its matrix A: the error solves `e = A e + r`."""
    source = _rough(latest.residual, latest)
    start = source if damping == 1 else [damping * leaf for leaf in source]
    return latest.z + _matrix(_iterate(product, start, source, damping), latest)


def _iterate(f: Map, point: Leaves, source: Leaves | None, damping: float) -> Leaves:
    """Damped steps on `f + source`."""
    for _ in range(ROUGH_STEPS):
        image = f(point)
        if source:
            image = [leaf + term for leaf, term in zip(image, source, strict=True)]
        if damping != 1:
            image = [torch.lerp(z.to(fz.dtype), fz, damping) for z, fz in zip(point, image, strict=True)]
        point = image
    return point


def _matrix(state: Leaves, like: Evaluation) -> Tensor:
    return join([as_matrix(leaf, like.batch) for leaf in state])


def _rough(matrix: Tensor, like: Evaluation) -> Leaves:
    return [leaf.to(ROUGH) for leaf in split(matrix, like.point)]
