"""Removing where a body is and how large it is."""

from typing import NamedTuple

import torch
from torch import Tensor


class BodyFrame(NamedTuple):
    """The centre `(B, 1, 1, 3)` and size `(B, 1, 1, 1)` of each window's last pose.

    A model that works on `frame.encode(x)` and answers through `frame.decode` follows any shift and
    any change of unit.

    >>> x = torch.randn(2, 10, 17, 3)
    >>> frame = BodyFrame.of(x)
    >>> torch.allclose(frame.decode(frame.encode(x)), x, atol=1e-6)
    True
    """

    centre: Tensor
    size: Tensor

    @classmethod
    def of(cls, history: Tensor) -> BodyFrame:
        """Measure `history` `(B, T, J, 3)`. The size is the joints' root-mean-square distance from the centre."""
        # Measured from one joint, so that coincident joints give exactly zero however far away they are.
        anchor = history[:, -1:, :1]
        relative = history - anchor
        offset = relative[:, -1:].mean(2, keepdim=True)
        spread = (relative - offset).square().mean((2, 3), keepdim=True) * 3
        # A single point has no extent: its path stands in, and at rest a negligible size keeps it there.
        squared = torch.where(spread[:, -1:] > 0, spread[:, -1:], spread.mean(1, keepdim=True))
        return cls(anchor + offset, squared.clamp_min(torch.finfo(history.dtype).tiny).sqrt())

    def encode(self, positions: Tensor) -> Tensor:
        return (positions - self.centre) / self.size

    def decode(self, positions: Tensor) -> Tensor:
        return torch.addcmul(self.centre, positions.to(self.size.dtype), self.size)
