"""A wide network that sees all joints at once (ours)."""

from torch import Tensor, nn
from torch.nn.functional import layer_norm, silu

from implicitmotion.equivariant.mlp import MLP

_SUMMARY = 24  # How many numbers each joint sends to the body, and gets back.


class BodyContext(nn.Module):
    """Adds to each joint's scalars `(B, J, D)` what a residual MLP of `width` makes of the whole body's.

    It runs once a window, not once a joint and iteration, so it holds many weights at little cost.

    >>> import torch
    >>> BodyContext(17, 16, 32)(torch.randn(2, 17, 16)).shape
    torch.Size([2, 17, 16])
    """

    def __init__(self, joints: int, features: int, width: int, *, depth: int = 2) -> None:
        super().__init__()
        self.summarise = nn.Linear(features, _SUMMARY)
        self.gather = nn.Linear(joints * _SUMMARY, width)
        self.blocks = nn.ModuleList(MLP(width, 2 * width, width) for _ in range(depth))
        self.scatter = nn.Linear(width, joints * _SUMMARY)
        self.expand = nn.Linear(_SUMMARY, features)

    def forward(self, scalars: Tensor) -> Tensor:
        body = self.gather(self.summarise(scalars).flatten(1))
        for block in self.blocks:
            body = body + block(layer_norm(body, body.shape[-1:]))
        replies = self.scatter(layer_norm(body, body.shape[-1:])).unflatten(-1, (-1, _SUMMARY))
        return scalars + self.expand(silu(replies))
