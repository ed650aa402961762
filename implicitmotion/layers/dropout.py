"""Dropout that leaves a cell with a fixed point."""

import torch
from torch import Tensor, nn

from implicitmotion.solvers import hold


class Dropout(nn.Module):
    """Dropout whose mask is held through one solve and its backward pass (variational dropout).

    Each solve draws a new mask, which follows the samples that remain under `compact=True`. Outside a
    solve this is ordinary dropout.

    Args:
        p: The chance that an entry is zeroed.
        shared: Axes along which the mask is constant: `(2, 3)` drops whole channels of an image, and the
            xyz axis of vector features keeps them equivariant.

    Example:
        >>> from implicitmotion import fixed_point
        >>> dropout = Dropout(0.5)
        >>> fixed_point(lambda z: dropout(z / 4 + 1), torch.zeros(1, 8)).converged
        tensor([True])
    """

    def __init__(self, p: float = 0.5, shared: tuple[int, ...] = ()) -> None:
        super().__init__()
        if not 0 <= p < 1:
            raise ValueError(f"p must lie in [0, 1), but got {p!r}")
        self.p, self.shared = p, tuple(shared)

    def forward(self, x: Tensor) -> Tensor:
        if not self.training or self.p == 0:
            return x
        shape = list(x.shape)
        for axis in self.shared:
            shape[axis] = 1
        keep = 1 - self.p
        return x * hold(lambda: (torch.rand(shape, device=x.device) < keep).to(x.dtype) / keep)

    def extra_repr(self) -> str:
        return f"p={self.p}, shared={self.shared}"
