"""Per-joint operations on vector features `(B, J, 3, C)`."""

import torch
from torch import Tensor, nn

from implicitmotion.equivariant.mlp import dense


def centroid(vectors: Tensor, mask: Tensor | None = None) -> Tensor:
    """The papers' bar: the mean over channels and over the joints in `mask` `(B, J)`, as `(B, 1, 3, 1)`."""
    if mask is None:
        return vectors.mean(-3, keepdim=True).mean(-1, keepdim=True)
    mask = mask[..., None, None]
    total = torch.where(mask, vectors, 0).sum(-3, keepdim=True).mean(-1, keepdim=True)
    return total / mask.sum(-3, keepdim=True).clamp_min(1)


def lengths(vectors: Tensor) -> Tensor:
    """The length of each vector, `(..., 3, C)` to `(..., C)`, with a zero gradient at zero."""
    return vectors.square().sum(-2).clamp_min(torch.finfo(vectors.dtype).tiny).sqrt()


class VectorLinear(nn.Linear):
    """Mixes channels, `(..., 3, in_channels)` to `(..., 3, out_channels)`, with no bias.

    It follows rotations and mirrors. With `centred=True` it is `W (G - Gbar) + Gbar`, which follows
    shifts as well. `gain` scales the initial weights.

    >>> VectorLinear(8, 4)(torch.randn(2, 17, 3, 8)).shape
    torch.Size([2, 17, 3, 4])
    """

    def __init__(
        self, in_channels: int, out_channels: int, *, centred: bool = False, gain: float = 1.0
    ) -> None:
        super().__init__(in_channels, out_channels, bias=False)
        self.centred = centred
        with torch.no_grad():
            self.weight.mul_(gain)

    def forward(self, vectors: Tensor) -> Tensor:
        if vectors.shape[-2:] != (3, self.in_features):
            raise ValueError(
                f"expected vectors (..., 3, {self.in_features}), channels last, got {tuple(vectors.shape)}"
            )
        if not self.centred:
            return dense(vectors, self.weight)
        centre = centroid(vectors)
        return dense(vectors - centre, self.weight) + centre


class VectorGate(nn.Module):
    """Scalars stretch each vector about the centroid: `G + SiLU(linear(h)) (G - Gbar)` (EqMotion's step 1).

    >>> VectorGate(8, 16)(torch.randn(2, 17, 3, 8), torch.randn(2, 17, 16)).shape
    torch.Size([2, 17, 3, 8])
    """

    def __init__(self, channels: int, features: int) -> None:
        super().__init__()
        self.linear = nn.Linear(features, channels)

    def forward(self, vectors: Tensor, scalars: Tensor, mask: Tensor | None = None) -> Tensor:
        gates = nn.functional.silu(self.linear(scalars))
        return vectors + gates.unsqueeze(-2) * (vectors - centroid(vectors, mask))


class VectorReLU(nn.Module):
    """Clips a learned vector q to the half-space of a learned direction k (EqMotion's step 4).

    With `q = Wq (G - Gbar)` and `k = Wk (G - Gbar)`: `Gbar + q - min(<q, k>, 0) k / (|k|^2 + 1e-4)`.
    """

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.query = VectorLinear(channels, channels)
        self.key = VectorLinear(channels, channels)

    def forward(self, vectors: Tensor, mask: Tensor | None = None) -> Tensor:
        centre = centroid(vectors, mask)
        centred = vectors - centre
        query, key = self.query(centred), self.key(centred)
        overlap = (query * key).sum(-2, keepdim=True).clamp_max(0)
        return centre + query - overlap / (key.square().sum(-2, keepdim=True) + 1e-4) * key


def limit_lengths(vectors: Tensor, limit: float) -> Tensor:
    """Shorten vectors `(..., 3, C)` smoothly, so that short ones hardly change and none exceeds `limit`."""
    return vectors * torch.rsqrt(1 + vectors.square().sum(-2, keepdim=True) / limit**2)


def compress(products: Tensor) -> Tensor:
    """`s / sqrt(1 + |s|)`, which makes an inner product grow like a length."""
    return products * torch.rsqrt(1 + products.abs())


def bounded(state: Tensor, axes: int) -> Tensor:
    """Keep the root mean square over the last `axes` axes, which are one joint's, under 2.

    Unbounded, a state learns a huge constant part, which shrinks the relative residual without converging.
    """
    return state * torch.rsqrt(1 + state.square().mean(tuple(range(-axes, 0)), keepdim=True) / 4)
