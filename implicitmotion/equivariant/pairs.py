"""Work on all pairs of joints, arranged so that little of it is done J x J times.

What is the same for (i, j) and (j, i) is held once, as `(B, J (J + 1) / 2, ...)`.
"""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn.functional import silu

from implicitmotion.equivariant.chunks import in_chunks
from implicitmotion.equivariant.edge_list import EdgeList
from implicitmotion.equivariant.mlp import MLP, dense
from implicitmotion.equivariant.vectors import lengths

PAIRS_IN_CACHE = 5000
"""How many ordered pairs a CPU works on at a time."""


class Pairs(nn.Module):
    """The pairs among `joints` joints."""

    ends: Tensor
    slots: Tensor

    def __init__(self, joints: int) -> None:
        super().__init__()
        self.joints, self.others = joints, max(joints - 1, 1)
        ends = torch.triu_indices(joints, joints)
        slots = torch.empty(joints, joints, dtype=torch.long)
        slots[ends[0], ends[1]] = slots[ends[1], ends[0]] = torch.arange(ends.shape[1])
        self.register_buffer("ends", ends, persistent=False)
        self.register_buffer("slots", slots.flatten(), persistent=False)

    def distances(self, vectors: Tensor) -> Tensor:
        """`|G_i - G_j|` per channel, once for each unordered pair."""
        if vectors.shape[1] != self.joints:
            raise ValueError(f"expected vectors (B, {self.joints} joints, 3, C), got {tuple(vectors.shape)}")
        return lengths(vectors.index_select(1, self.ends[0]) - vectors.index_select(1, self.ends[1]))

    def add(self, shared: Tensor, own: Tensor, other: Tensor) -> Tensor:
        """`shared_ij + own_i + other_j` as `(B, J, J, F)`, with `shared` laid out as `distances` is."""
        total = shared.index_select(1, self.slots).unflatten(1, (self.joints, self.joints)) + own.unsqueeze(2)
        total += other.unsqueeze(1)
        return total

    def mean(self, values: Tensor) -> Tensor:
        """The mean of `(B, J, J, F)` over j != i."""
        return (values.sum(2) - values.diagonal(dim1=1, dim2=2).mT) / self.others

    def pull(self, weights: Tensor, vectors: Tensor) -> Tensor:
        """The mean over j != i of `w_ij (G_i - G_j)`, as `G_i sum(w_ij) - sum(w_ij G_j)`."""
        weights = weights.to(vectors.dtype)
        neighbours = torch.stack([(weights * axis.unsqueeze(1)).sum(2) for axis in vectors.unbind(2)], dim=2)
        return (vectors * weights.sum(2).unsqueeze(2) - neighbours) / self.others

    def in_chunks(self, work: Callable[..., tuple[Tensor, ...]], *batches: Tensor) -> tuple[Tensor, ...]:
        """`work(*batches)`, a few samples at a time, so that their pairs stay in cache."""
        return in_chunks(work, PAIRS_IN_CACHE // self.joints**2, *batches)


class ListedPairs:
    """What `Pairs` does for all pairs, for those of an `EdgeList`: `(B, E, ...)` in place of `(B, J, J, ...)`."""

    def __init__(self, graph: EdgeList) -> None:
        self.graph = graph

    def distances(self, vectors: Tensor) -> Tensor:
        return lengths(self.graph.offsets(vectors))

    def add(self, shared: Tensor, own: Tensor, other: Tensor) -> Tensor:
        return shared + self.graph.received(own) + self.graph.sent(other)

    def mean(self, values: Tensor) -> Tensor:
        return self.graph.mean(values)

    def pull(self, weights: Tensor, vectors: Tensor) -> Tensor:
        return self.graph.mean(weights.unsqueeze(-2) * self.graph.offsets(vectors))


class PairMLP(MLP):
    """`MLP'([h_i; h_j; s_ij])` for all pairs, `(B, J, J, outputs)`, where `s_ij = s_ji`.

    The first layer is a sum of three terms: two cost once a joint, and one once an unordered pair.
    """

    def __init__(self, features: int, pair_features: int, outputs: int) -> None:
        super().__init__(2 * features + pair_features, features, outputs, activated=True)
        self.widths = [features, features, pair_features]

    def over(self, pairs: Pairs | ListedPairs, scalars: Tensor, symmetric: Tensor) -> Tensor:
        own, other, shared = self.first.weight.split(self.widths, dim=1)
        hidden = pairs.add(
            dense(symmetric, shared), dense(scalars, own, self.first.bias), dense(scalars, other)
        )
        return self.finish(silu(hidden, inplace=not hidden.requires_grad))
