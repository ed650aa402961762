"""What equivariant blocks pass to one another."""

from typing import NamedTuple

from torch import Tensor
from torch.nn.functional import pad

State = tuple[Tensor, Tensor]
"""Vectors G `(B, J, 3, C)`, which turn with the body, and scalars H `(B, J, D)`, which do not."""

CATEGORIES = 4
"""How many kinds of interaction EqMotion's graph tells apart."""


class Condition(NamedTuple):
    """What an encoder computes once from the history, for every iteration of a cell to read.

    A cell that reads the graph through `weights()` or `categories()` works with either encoder.
    """

    vectors: Tensor
    """X_G, `(B, J, 3, C)`."""
    scalars: Tensor
    """X_H, `(B, J, D)`."""
    graph: Tensor
    """X_C, invariant: a `JointGraph`'s `(B, heads, J, J)` or an `InteractionGraph`'s `(B, J, J, 4)`."""
    velocities: Tensor | None = None
    """U, `(B, J, 3, C)`, from an encoder that keeps the velocities apart from X_G."""
    axes: Tensor | None = None
    """The body's own axes, as the columns of `(B, 3, 3)`, for the decoders that read them."""
    mask: Tensor | None = None
    """A dropout mask `(B, 1, hidden)`, the same in every iteration, for the cells that take one."""

    def weights(self) -> Tensor:
        """The graph as `(B, heads, J, J)`, for `mix_joints`. Each category becomes a head that averages."""
        if not self._has_categories():
            return self.graph
        return self.graph.movedim(-1, 1) * (CATEGORIES / self.graph.shape[1])

    def categories(self) -> Tensor:
        """The graph as shares `(B, J, J, 4 or more)`, for `MessagePassing`. Heads become a softmax's logits."""
        if self._has_categories():
            return self.graph
        logits = self.graph.movedim(1, -1)
        return pad(logits, (0, max(CATEGORIES - logits.shape[-1], 0))).softmax(-1)

    def _has_categories(self) -> bool:
        joints = self.vectors.shape[1]
        # Four heads on four joints have the same shape, but only the paper's encoder also gives velocities.
        return self.graph.shape[1:] == (joints, joints, CATEGORIES) and (
            joints != CATEGORIES or self.velocities is not None
        )
