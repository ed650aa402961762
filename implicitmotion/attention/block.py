"""Attention between joints, the feed-forward layer, and the transformer block made of the two."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from implicitmotion.attention.bones import bones_between
from implicitmotion.attention.shapes import check_tokens
from implicitmotion.data import Skeleton

BIAS_GAIN = 8.0
"""The bias must move by whole logits at a learning rate that suits weights."""


def normalise(x: Tensor) -> Tensor:
    """Layer normalisation with no gain or bias: the linear map that follows supplies them."""
    return F.layer_norm(x, x.shape[-1:])


def attend(
    queries: Tensor, keys: Tensor, values: Tensor, bias: Tensor | None = None, scale: float | None = None
) -> Tensor:
    """`scaled_dot_product_attention`, in float32 or better on a CPU.

    With a few dozen tokens the CPU's bfloat16 kernel is several times slower than its float32 one.
    """
    if queries.device.type != "cpu":
        return F.scaled_dot_product_attention(queries, keys, values, bias, scale=scale)
    dtype = torch.promote_types(queries.dtype, torch.float32)
    with torch.autocast("cpu", enabled=False):
        bias = None if bias is None else bias.to(dtype)
        mixed = F.scaled_dot_product_attention(
            queries.to(dtype), keys.to(dtype), values.to(dtype), bias, scale=scale
        )
    return mixed.to(queries.dtype)


class JointAttention(nn.Module):
    """Multi-head attention `softmax(q k^T / sqrt d + b) v` from joints to joints.

    The bias b (ours) is learned for each head and pair. It starts by favouring joints a few bones
    away, strongly in the first head and not at all in the last.

    >>> attention = JointAttention(Skeleton(["hip", "knee", "ankle"], [-1, 0, 1]), width=16, heads=2)
    >>> attention(torch.randn(5, 3, 16)).shape
    torch.Size([5, 3, 16])
    """

    def __init__(self, skeleton: Skeleton, width: int = 64, heads: int = 4) -> None:
        super().__init__()
        if heads < 1 or width < 1 or width % heads:
            raise ValueError(f"width must be a positive multiple of heads, got {width} and {heads}")
        self.joints, self.width, self.heads = len(skeleton), width, heads
        self.query = nn.Linear(width, width, bias=False)
        self.key_value = nn.Linear(width, 2 * width, bias=False)
        self.merge = nn.Linear(width, width, bias=False)
        slopes = torch.linspace(1, 0, heads).square()[:, None, None]
        self.pair_bias = nn.Parameter(-slopes * bones_between(skeleton, limit=6) / BIAS_GAIN)

    def forward(self, x: Tensor) -> Tensor:
        """Self-attention over `x` `(B, J, width)`."""
        check_tokens("tokens", x, self.joints, self.width)
        return self.read(self.query(x), self.key_value(x), self.bias())

    def bias(self) -> Tensor:
        """`(1, heads, J, J)`, added to the logits."""
        return BIAS_GAIN * self.pair_bias[None]

    def read(self, queries: Tensor, memory: Tensor, bias: Tensor) -> Tensor:
        """Attend from the output of `query` to that of `key_value`, which a caller may compute just once."""
        keys, values = memory.unflatten(-1, (2 * self.heads, -1)).transpose(1, 2).chunk(2, dim=1)
        mixed = attend(queries.unflatten(-1, (self.heads, -1)).transpose(1, 2), keys, values, bias)
        return self.merge(mixed.transpose(1, 2).flatten(2))


class FeedForward(nn.Module):
    """The per-joint layer `W3 (W1 x * SiLU(W2 x))`, twice as wide inside."""

    def __init__(self, width: int = 64) -> None:
        super().__init__()
        self.expand = nn.Linear(width, 4 * width)
        self.contract = nn.Linear(2 * width, width, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        signal, gate = self.expand(x).chunk(2, dim=-1)
        return self.contract(signal * F.silu(gate))


class TransformerBlock(nn.Module):
    """Self-attention, then feed-forward, each a residual on its normalised input `(B, J, width)`.

    >>> block = TransformerBlock(Skeleton(["hip", "knee", "ankle"], [-1, 0, 1]), width=16, heads=2)
    >>> block(torch.randn(5, 3, 16)).shape
    torch.Size([5, 3, 16])
    """

    def __init__(self, skeleton: Skeleton, width: int = 64, heads: int = 4) -> None:
        super().__init__()
        self.attention = JointAttention(skeleton, width, heads)
        self.feed_forward = FeedForward(width)

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.attention(normalise(x))
        return x + self.feed_forward(normalise(x))
