"""Axes that turn with the body."""

import torch
from torch import Tensor, nn


class BodyAxes(nn.Module):
    """Three learned combinations of a centred pose `(B, J, 3)`, made orthonormal: the columns of `(B, 3, 3)`.

    Coordinates along them are invariant, and tell a scalar network in which direction a limb moves, which
    lengths and angles alone do not. An axis that the pose leaves undefined fades smoothly to zero.

    >>> BodyAxes(17)(torch.randn(2, 17, 3)).shape
    torch.Size([2, 3, 3])
    """

    def __init__(self, joints: int) -> None:
        super().__init__()
        self.combinations = nn.Parameter(torch.randn(3, joints, 1) * 1.5 / joints**0.5)

    def forward(self, pose: Tensor) -> Tensor:
        axes: list[Tensor] = []
        # Gram-Schmidt, and no cross product, which would not follow mirrors.
        for axis in (self.combinations * pose[:, None]).sum(2).unbind(1):
            for earlier in axes:
                axis = axis - earlier * (earlier * axis).sum(-1, keepdim=True)
            axes.append(axis * torch.rsqrt(axis.square().sum(-1, keepdim=True) + 1e-2))
        return torch.stack(axes, dim=-1)
