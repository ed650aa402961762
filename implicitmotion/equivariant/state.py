"""What equivariant blocks pass to one another."""

from typing import NamedTuple

from torch import Tensor

State = tuple[Tensor, Tensor]
"""Vectors G `(B, J, 3, C)`, which turn with the body, and scalars H `(B, J, D)`, which do not."""


class Condition(NamedTuple):
    """What an encoder computes once from the history, for every iteration of a cell to read."""

    vectors: Tensor
    """X_G, `(B, J, 3, C)`."""
    scalars: Tensor
    """X_H, `(B, J, D)`."""
    graph: Tensor
    """X_C, invariant weights between joints, batch first, in the layout that the cell expects."""
    velocities: Tensor | None = None
    """U, `(B, J, 3, C)`, for the cells that read it."""
    axes: Tensor | None = None
    """The body's own axes, as the columns of `(B, 3, 3)`, for the decoders that read them."""
    mask: Tensor | None = None
    """A dropout mask `(B, 1, hidden)`, the same in every iteration, for the cells that take one."""
