"""Pairwise work done once, so that a cell needs only a small matrix product to mix joints."""

import torch
from torch import Tensor, nn

from implicitmotion.equivariant.chunks import in_chunks
from implicitmotion.equivariant.edge_list import EdgeList

WEIGHTS_IN_CACHE = 320_000
"""How many entries of the graph a CPU works on at a time."""


class JointGraph(nn.Module):
    """Signed weights between joints, `(B, heads, J, J)`, from scalars `(B, J, D)`.

    `A = A0 (1 + tanh(q k^T / sqrt(width)))`: a learned matrix for each head, modulated by the motion.

    >>> graph = JointGraph(17, 16, heads=4)(torch.randn(2, 17, 16))
    >>> mix_joints(graph, torch.randn(2, 17, 3, 8)).shape
    torch.Size([2, 17, 3, 8])
    """

    def __init__(self, joints: int, features: int, *, heads: int = 8, width: int = 8) -> None:
        super().__init__()
        self.heads, self.width = heads, width
        self.query_key = nn.Linear(features, 2 * heads * width)
        # A sum over more joints starts no larger.
        self.prior = nn.Parameter(torch.randn(heads, joints, joints) * 0.75 / joints**0.5)

    def forward(self, scalars: Tensor) -> Tensor:
        return in_chunks(self._weigh, WEIGHTS_IN_CACHE // self.prior.numel(), scalars)[0]

    def _weigh(self, scalars: Tensor) -> tuple[Tensor]:
        query, key = self.query_key(scalars).unflatten(-1, (2, self.heads, self.width)).permute(2, 0, 3, 1, 4)
        # 1 + tanh(x) is 2 sigmoid(2x), which a CPU computes several times faster.
        return ((2 * self.prior * torch.sigmoid(query * (2 / self.width**0.5) @ key.mT)).to(query.dtype),)


def mix_joints(graph: Tensor | EdgeList, features: Tensor) -> Tensor:
    """Apply each head of `graph` `(B, heads, J, J)` to its share of the channels of vectors or scalars.

    On an `EdgeList` it is a mean over the neighbours, and the edges' features, if any, are the heads' weights.
    """
    if isinstance(graph, EdgeList):
        sent = graph.sent(features)
        if graph.features is None:
            return graph.mean(sent)
        weights = graph.features.repeat_interleave(_share(features, graph.features.shape[-1]), dim=-1)
        return graph.mean(sent * (weights if weights.ndim == sent.ndim else weights.unsqueeze(-2)))
    batch, heads, joints, _ = graph.shape
    axes = 3 if features.ndim == 4 else 1
    by_head = features.reshape(batch, joints, axes, heads, _share(features, heads)).permute(0, 3, 1, 2, 4)
    mixed = (graph @ by_head.flatten(3)).view(by_head.shape)
    return mixed.permute(0, 2, 3, 1, 4).reshape(features.shape)


def _share(features: Tensor, heads: int) -> int:
    if features.shape[-1] % heads:
        raise ValueError(
            f"the graph's {heads} heads cannot share {features.shape[-1]} channels equally; "
            f"a GatedCell needs channels that are a multiple of {heads}, and features of {2 * heads}"
        )
    return features.shape[-1] // heads
