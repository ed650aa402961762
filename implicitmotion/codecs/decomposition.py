"""Splitting a motion into an equivariant and an invariant part."""

from typing import NamedTuple

import torch
from torch import Tensor


class Decomposition(NamedTuple):
    """The parts of a motion `(B, T, J, 3)`."""

    trajectory: Tensor
    """`(B, T, J, 3)`, centred on its mean: it turns with the motion."""
    rho: Tensor
    """`(B, T - 1, J)`, the speed."""
    delta: Tensor
    """`(B, T - 2, J)`, the cosine of the angle between successive velocities; 0 at rest."""

    @property
    def invariants(self) -> Tensor:
        """`[rho; delta]` as per-joint scalars, `(B, J, 2T - 3)`."""
        return torch.cat([self.rho, self.delta], dim=1).mT


def decompose(motion: Tensor, *, softening: float = 1e-8) -> Decomposition:
    """With V the frame differences, `rho = |V|` and `delta = <V', V> / (|V'| |V| + softening)`.

    `softening`, a squared speed, fades the cosine out where the direction is only noise. Values and
    gradients are finite at rest. The cosine, in place of EqMotion's angle, is our choice.

    >>> decompose(torch.arange(4.0).view(1, 4, 1, 1) * torch.tensor([3.0, 4.0, 0.0])).invariants
    tensor([[[5., 5., 5., 1., 1.]]])
    """
    if motion.ndim != 4 or motion.shape[1] < 2:
        raise ValueError(f"expected motion (B, T, J, 3) with 2 frames or more, got {tuple(motion.shape)}")
    velocity = motion.diff(dim=1)
    rho = torch.linalg.vector_norm(velocity, dim=-1)
    delta = (velocity[:, 1:] * velocity[:, :-1]).sum(-1) / (rho[:, 1:] * rho[:, :-1] + softening)
    return Decomposition(motion - motion.mean((1, 2), keepdim=True), rho, delta)
