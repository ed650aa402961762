"""What equivariant blocks pass to one another."""

from typing import NamedTuple

from torch import Tensor
from torch.nn.functional import pad

from implicitmotion.equivariant.edge_list import EdgeList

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
    graph: Tensor | EdgeList
    """X_C, invariant: a `JointGraph`'s `(B, heads, J, J)`, an `InteractionGraph`'s `(B, J, J, 4)`, or edges."""
    velocities: Tensor | None = None
    """U, `(B, J, 3, C)`, from an encoder that keeps the velocities apart from X_G."""
    axes: Tensor | None = None
    """The body's own axes, as the columns of `(B, 3, 3)`, for the decoders that read them."""
    mask: Tensor | None = None
    """A dropout mask `(B, 1, hidden)`, the same in every iteration, for the cells that take one."""
    staleness: Tensor | None = None
    """`(B, J)`, the share of the history for which each joint has now been unseen, where there may be gaps."""

    def weights(self) -> Tensor | EdgeList:
        """The graph for `mix_joints`: edges, or `(B, heads, J, J)`. Each category becomes a head that averages."""
        if isinstance(self.graph, EdgeList) or not self._are_categories(self.graph):
            return self.graph
        return self.graph.movedim(-1, 1) * (CATEGORIES / self.graph.shape[1])

    def categories(self) -> Tensor | EdgeList:
        """The graph for `MessagePassing`: edges, or shares `(B, J, J, 4 or more)`. Heads become their logits."""
        if isinstance(self.graph, EdgeList) or self._are_categories(self.graph):
            return self.graph
        logits = self.graph.movedim(1, -1)
        missing = CATEGORIES - logits.shape[-1]
        return (pad(logits, (0, missing)) if missing > 0 else logits).softmax(-1)

    def present(self) -> Tensor | None:
        """`(B, J)`, False for a joint that only pads the batch; None where there can be none."""
        return self.graph.mask if isinstance(self.graph, EdgeList) else None

    def masked(self, state: State) -> State:
        """`state` with zero for padding, which then counts in no residual and spoils no gradient."""
        if not isinstance(self.graph, EdgeList):
            return state
        return self.graph.masked(state[0]), self.graph.masked(state[1])

    def _are_categories(self, graph: Tensor) -> bool:
        joints = self.vectors.shape[1]
        # Four heads on four joints have the same shape, but only the paper's encoder also gives velocities.
        return graph.shape[1:] == (joints, joints, CATEGORIES) and (
            joints != CATEGORIES or self.velocities is not None
        )
