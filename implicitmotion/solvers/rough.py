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

    With r the residual, `y = f(y) - f(z) + z + s r` is solved by `y = z + s e` for the error e, to first order.
    """
    scale = latest.column(np.maximum(1, _SWING * latest.size / np.where(latest.norm > 0, latest.norm, np.inf)))
    base = [leaf.to(ROUGH) for leaf in latest.point]
    origin = _matrix(base, latest)
    image = torch.addcmul(origin, latest.residual, scale)
    with torch.autocast(origin.device.type, ROUGH):
        source = _leaves(image - _matrix(f(base), latest), latest)
        state = _iterate(f, source, base, _leaves(image, latest), damping, ROUGH_STEPS - 1)
    return torch.addcdiv(latest.z, _matrix(state, latest) - origin, scale)


def corrected_linearly(product: Map, latest: Evaluation, damping: float) -> Tensor:
    """The same for an affine map, given the `product` with its matrix: the error solves `e = A e + r`."""
    source = _leaves(latest.residual, latest)
    zero = [leaf.new_zeros(()) for leaf in source]
    return latest.z + _matrix(_iterate(product, source, zero, source, damping, ROUGH_STEPS), latest)


def _iterate(f: Map, source: Leaves, point: Leaves, image: Leaves, damping: float, steps: int) -> Leaves:
    """Damped steps on `f + source`, from a point whose image is known."""
    for _ in range(steps):
        point = _damped(point, image, damping)
        image = [leaf + term for leaf, term in zip(f(point), source, strict=True)]
    return _damped(point, image, damping)


def _damped(point: Leaves, image: Leaves, damping: float) -> Leaves:
    if damping == 1:
        return image
    return [torch.lerp(z.to(fz.dtype), fz, damping) for z, fz in zip(point, image, strict=True)]


def _matrix(state: Leaves, like: Evaluation) -> Tensor:
    return join([as_matrix(leaf, like.batch) for leaf in state])


def _leaves(matrix: Tensor, like: Evaluation) -> Leaves:
    return [leaf.to(ROUGH) for leaf in split(matrix, like.point)]
