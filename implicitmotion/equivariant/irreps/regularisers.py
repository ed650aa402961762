"""Normalisation and dropout that scale each irrep as a whole, and so keep it equivariant."""

import torch
from e3nn.o3 import Irreps
from torch import Tensor, nn

from implicitmotion.equivariant.irreps.conversion import check_width


def _channel_of_each_component(irreps: Irreps) -> Tensor:
    return torch.repeat_interleave(2 * torch.tensor(irreps.ls) + 1)


class IrrepsNorm(nn.Module):
    """`gain x / sqrt(softening + mean(x^2))`, with the mean over each term of `irreps` and a gain a channel.

    Every node is normalised alone. A `softening` near 1 leaves small features as they are and only bounds
    large ones, which suits an implicit layer: it never amplifies.

    >>> IrrepsNorm("2x0e + 1x1o", softening=0)(torch.tensor([3.0, -3.0, 5.0, 5.0, 5.0])).tolist()
    [1.0, -1.0, 1.0, 1.0, 1.0]
    """

    channel: Tensor

    def __init__(self, irreps: Irreps | str, *, softening: float = 1e-5) -> None:
        super().__init__()
        self.irreps, self.softening = Irreps(irreps), softening
        self.widths = [entry.dim for entry in self.irreps if entry.mul]
        self.gain = nn.Parameter(torch.ones(self.irreps.num_irreps))
        self.register_buffer("channel", _channel_of_each_component(self.irreps), persistent=False)

    def forward(self, features: Tensor) -> Tensor:
        check_width(features, self.channel.shape[0])
        terms = [
            term * (self.softening + term.square().mean(-1, keepdim=True)).rsqrt()
            for term in features.split(self.widths, dim=-1)
        ]
        return torch.cat(terms, dim=-1) * self.gain.index_select(0, self.channel)


class IrrepsDropout(nn.Module):
    """Lets an ordinary `dropout` module decide once for all components of each irrep.

    Inside an implicit layer, pass one that holds its mask for the whole solve: `layers.Dropout`.

    >>> IrrepsDropout("4x0e + 2x2e", nn.Dropout(0.1))(torch.randn(5, 14)).shape
    torch.Size([5, 14])
    """

    channel: Tensor

    def __init__(self, irreps: Irreps | str, dropout: nn.Module) -> None:
        super().__init__()
        if not isinstance(dropout, nn.Module):
            raise ValueError(f"expected a dropout module, such as layers.Dropout(0.1), got {dropout!r}")
        self.irreps, self.dropout = Irreps(irreps), dropout
        self.channels = self.irreps.num_irreps
        self.register_buffer("channel", _channel_of_each_component(self.irreps), persistent=False)

    def forward(self, features: Tensor) -> Tensor:
        check_width(features, self.channel.shape[0])
        mask = self.dropout(features.new_ones(*features.shape[:-1], self.channels))
        return features * mask.index_select(-1, self.channel)
