"""EqMotion's exchanges between joints: who interacts with whom, and what passes between them."""

from functools import partial
from typing import cast

import torch
from torch import Tensor, nn

from implicitmotion.equivariant.edge_list import EdgeList
from implicitmotion.equivariant.mlp import MLP
from implicitmotion.equivariant.pairs import ListedPairs, PairMLP, Pairs
from implicitmotion.equivariant.state import CATEGORIES, State

ACTIVE_CATEGORIES = 2
"""The other categories stand for no interaction."""


class InteractionGraph(nn.Module):
    """Sorts every ordered pair of joints softly into four categories, `(B, J, J, 4)`; invariant.

    `d_ij = MLP'(|G_i - G_j| per channel)`; `n_i = MLP'([h_i; mean over j != i of MLP'([h_i; h_j; d_ij])])`;
    `c_ij = softmax(MLP'([n_i; n_j; d_ij]))`. From EqMotion, with our mean in place of its sum.

    >>> InteractionGraph(17, 8, 16)(torch.randn(2, 17, 3, 8), torch.randn(2, 17, 16)).shape
    torch.Size([2, 17, 17, 4])
    """

    def __init__(self, joints: int, channels: int, features: int) -> None:
        super().__init__()
        self.pairs = Pairs(joints)
        self.distance = MLP(channels, channels, channels, activated=True)
        self.edge = PairMLP(features, channels, features)
        self.node = MLP(2 * features, features, features, activated=True)
        self.category = PairMLP(features, channels, CATEGORIES)

    def forward(self, vectors: Tensor, scalars: Tensor) -> Tensor:
        return self.pairs.in_chunks(self._categorise, vectors, scalars)[0]

    def _categorise(self, vectors: Tensor, scalars: Tensor) -> tuple[Tensor]:
        pairs = self.pairs
        distances = self.distance(pairs.distances(vectors))
        nodes = self.node(torch.cat([scalars, pairs.mean(self.edge.over(pairs, scalars, distances))], dim=-1))
        return (self.category.over(pairs, nodes, distances).softmax(-1),)


class MessagePassing(nn.Module):
    """What each joint hears from the others: a change to its vectors and one to its scalars.

    With `e_ij = [h_i; h_j; |G_i - G_j| per channel]` and means over j != i (EqMotion sums):

    - vectors (step 2): `mean of MLP'(sum over k of c_ijk MLP'_k(e_ij)) (G_i - G_j)`
    - scalars (step 5): `MLP([h_i; mean of MLP'(e_ij)])`, or zero if `update_scalars` is off.

    The graph holds c: `(B, J, J, 4)`, or an `EdgeList`, whose features `(B, E, 4)` are equal shares if it has none.
    An edge list needs no `joints`.
    """

    def __init__(
        self, joints: int | None, channels: int, features: int, *, update_scalars: bool = True
    ) -> None:
        super().__init__()
        self.pairs = None if joints is None else Pairs(joints)
        self.categories = nn.ModuleList(
            PairMLP(features, channels, channels) for _ in range(ACTIVE_CATEGORIES)
        )
        self.strength = MLP(channels, channels, channels, activated=True)
        self.edge = PairMLP(features, channels, features) if update_scalars else None
        self.node = MLP(2 * features, features, features) if update_scalars else None

    def forward(self, state: State, graph: Tensor | EdgeList) -> State:
        vectors, scalars = state
        if isinstance(graph, EdgeList):
            shares = (
                vectors.new_full((CATEGORIES,), 1 / CATEGORIES) if graph.features is None else graph.features
            )
            if shares.shape[-1] < ACTIVE_CATEGORIES:
                raise ValueError(
                    f"expected edge features with {CATEGORIES} categories, got {shares.shape[-1]}"
                )
            pull, *heard = self._exchange(ListedPairs(graph), vectors, scalars, shares)
        elif self.pairs is None:
            raise ValueError("with joints=None the graph must be an EdgeList, from `neighbours`")
        else:
            pull, *heard = self.pairs.in_chunks(partial(self._exchange, self.pairs), vectors, scalars, graph)
        if self.node is None:
            return pull, torch.zeros_like(scalars)
        return pull, self.node(torch.cat([scalars, *heard], dim=-1))

    def _exchange(
        self, pairs: Pairs | ListedPairs, vectors: Tensor, scalars: Tensor, graph: Tensor
    ) -> tuple[Tensor, ...]:
        distances = pairs.distances(vectors)
        first, second = (cast(PairMLP, mlp).over(pairs, scalars, distances) for mlp in self.categories)
        graph = graph.to(first.dtype)
        pull = pairs.pull(
            self.strength(torch.addcmul(graph[..., :1] * first, graph[..., 1:2], second)), vectors
        )
        if self.edge is None:
            return (pull,)
        return pull, pairs.mean(self.edge.over(pairs, scalars, distances))
