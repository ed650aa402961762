"""A learned memory of how motions go on."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from implicitmotion.attention.block import attend
from implicitmotion.attention.shapes import check_tokens

SHARPNESS = 10.0
"""Turns cosines into logits."""


class MotionDictionary(nn.Module):
    """`entries` pairs of an observed motion (key) and what follows it (value), for each joint.

    Joint j with history x_j reads its future dynamics `F_j = sum_n softmax_n(10 cos(x_j, key_jn)) value_jn`.
    The dictionary is the paper's; this way to address it is ours.

    >>> dictionary = MotionDictionary(joints=3, key_features=12, value_features=9, entries=8)
    >>> tokens = torch.randn(5, 3, 12)
    >>> dictionary(tokens).shape, dictionary.weights(tokens).shape
    (torch.Size([5, 3, 9]), torch.Size([5, 3, 8]))
    """

    def __init__(self, joints: int, key_features: int, value_features: int, *, entries: int = 32) -> None:
        super().__init__()
        if entries < 2:
            raise ValueError(f"a dictionary needs 2 entries or more to choose between, got {entries}")
        self.keys = nn.Parameter(0.1 * torch.randn(joints, entries, key_features))
        self.values = nn.Parameter(0.1 * torch.randn(joints, entries, value_features))

    def forward(self, tokens: Tensor) -> Tensor:
        """Histories `(B, J, key_features)` to future dynamics `(B, J, value_features)`."""
        return self._read(tokens, self.values)

    def weights(self, tokens: Tensor) -> Tensor:
        """How much each joint reads of each entry, `(B, J, entries)`."""
        joints, entries, _ = self.keys.shape
        one_hot = torch.eye(entries, dtype=self.keys.dtype, device=self.keys.device)
        return self._read(tokens, one_hot.expand(joints, -1, -1))

    def _read(self, tokens: Tensor, values: Tensor) -> Tensor:
        check_tokens("tokens", tokens, self.keys.shape[0], self.keys.shape[2])
        # Joints act as heads and the batch as a sequence of queries, so no entry is copied per sample.
        queries = F.normalize(tokens, dim=-1).transpose(0, 1)
        keys = F.normalize(self.keys, dim=-1)
        return attend(queries[None], keys[None], values[None], scale=SHARPNESS)[0].transpose(0, 1)
