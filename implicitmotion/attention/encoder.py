"""From the joints' histories to their context."""

import torch
from torch import Tensor, nn

from implicitmotion.attention.block import TransformerBlock
from implicitmotion.attention.bones import parent_matrix
from implicitmotion.attention.shapes import check_tokens
from implicitmotion.data import Skeleton


class JointEmbedding(nn.Module):
    """One linear map for all joints plus a learned vector for each: `(B, J, features)` to `(B, J, width)`."""

    def __init__(self, joints: int, features: int, width: int) -> None:
        super().__init__()
        self.input = nn.Linear(features, width, bias=False)
        self.identity = nn.Parameter(0.5 * torch.randn(joints, width))

    def forward(self, tokens: Tensor) -> Tensor:
        return self.input(tokens) + self.identity


class JointEncoder(nn.Module):
    """A transformer over joints: histories X_h `(B, J, features)` to the context C `(B, J, width)`.

    Beside its own token a joint gets a learned, signed blend of all the tokens (ours), which starts as
    the movement of its bone. Softmax weights are positive, so attention is slow to learn such differences.

    >>> encoder = JointEncoder(Skeleton(["hip", "knee", "ankle"], [-1, 0, 1]), features=12, width=16)
    >>> encoder(torch.randn(5, 3, 12)).shape
    torch.Size([5, 3, 16])
    """

    def __init__(
        self, skeleton: Skeleton, features: int, *, width: int = 64, heads: int = 4, depth: int = 2
    ) -> None:
        super().__init__()
        if depth < 1:
            raise ValueError(f"depth must be 1 block or more, got {depth}")
        self.joints, self.features = len(skeleton), features
        self.blocks = nn.Sequential(*(TransformerBlock(skeleton, width, heads) for _ in range(depth)))
        self.blend = nn.Parameter(torch.eye(self.joints) - parent_matrix(skeleton))
        self.embedding = JointEmbedding(self.joints, 2 * features, width)

    def forward(self, tokens: Tensor) -> Tensor:
        check_tokens("tokens", tokens, self.joints, self.features)
        blended = self.blend.expand(tokens.shape[0], -1, -1) @ tokens
        return self.blocks(self.embedding(torch.cat([tokens.to(blended.dtype), blended], dim=-1)))
