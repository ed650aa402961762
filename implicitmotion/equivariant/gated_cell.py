"""A cell whose cost grows with the joints, not with their pairs (ours)."""

import torch
from torch import Tensor, nn
from torch.nn.functional import layer_norm

from implicitmotion.equivariant.chunks import in_chunks
from implicitmotion.equivariant.edge_list import EdgeList
from implicitmotion.equivariant.joint_graph import mix_joints
from implicitmotion.equivariant.mlp import dense
from implicitmotion.equivariant.state import Condition, State
from implicitmotion.equivariant.vectors import VectorLinear, bounded, compress

JOINTS_IN_CACHE = 800
"""How many joints, of all samples, a CPU works on at a time in float32."""


class AdditiveInjection(nn.Module):
    """`(G + X_G, H + X_H)`. `geometric=False` leaves X_G out and `pattern=False` leaves X_H out."""

    def __init__(self, *, geometric: bool = True, pattern: bool = True) -> None:
        super().__init__()
        self.geometric, self.pattern = geometric, pattern

    def forward(self, state: State, condition: Condition) -> State:
        vectors, scalars = state
        return (
            vectors + condition.vectors if self.geometric else vectors,
            scalars + condition.scalars if self.pattern else scalars,
        )


class GatedCell(nn.Module):
    """Scalars read the vectors' inner products and gate them in return; the graph mixes the joints.

    With `(P, Q)` from the injection and Q layer-normalised: `U, V = W P`; `M = mix(V)`;
    `H, gates = MLP([Q; mix(linear(Q)); <U, M>; <U, P>])`; `G = W (2 sigmoid(gates) [U; M])`; both softly bounded
    per joint. `channels` and `features / 2` must be multiples of the graph's heads.

    >>> from implicitmotion.equivariant import JointGraph
    >>> vectors, scalars = torch.randn(2, 17, 3, 8), torch.randn(2, 17, 16)
    >>> condition = Condition(vectors, scalars, JointGraph(17, 16)(scalars))
    >>> [tuple(part.shape) for part in GatedCell(8, 16)((vectors, scalars), condition)]
    [(2, 17, 3, 8), (2, 17, 16)]
    """

    def __init__(self, channels: int, features: int, *, injection: nn.Module | None = None) -> None:
        super().__init__()
        self.hidden, self.widths = 2 * features, [features, 2 * channels]
        self.injection = AdditiveInjection() if injection is None else injection
        self.split_vectors = VectorLinear(channels, 2 * channels)
        self.messages = nn.Linear(features, features // 2, bias=False)
        self.expand = nn.Linear(features + features // 2 + 2 * channels, self.hidden)
        self.contract = nn.Linear(self.hidden, sum(self.widths))
        self.merge_vectors = VectorLinear(2 * channels, channels, gain=0.5)
        with torch.no_grad():  # Small last layers start the cell as a contraction.
            self.contract.weight.mul_(0.5)

    def forward(self, state: State, condition: Condition) -> State:
        vectors, scalars = condition.masked(self.injection(condition.masked(state), condition))
        graph, masks = condition.weights(), () if condition.mask is None else (condition.mask,)
        if isinstance(graph, EdgeList):
            vectors, scalars = self._update(vectors, scalars, graph, *masks)
        else:
            size = JOINTS_IN_CACHE * 4 // graph.element_size() // vectors.shape[1]
            vectors, scalars = in_chunks(self._update, size, vectors, scalars, graph, *masks)
        return condition.masked(
            (bounded(vectors.to(state[0].dtype), 2), bounded(scalars.to(state[1].dtype), 1))
        )

    def _update(
        self, vectors: Tensor, scalars: Tensor, graph: Tensor | EdgeList, mask: Tensor | None = None
    ) -> State:
        scalars = layer_norm(scalars, scalars.shape[-1:])
        own, sent = self.split_vectors(vectors).chunk(2, dim=-1)
        received = mix_joints(graph, sent)
        products = compress(torch.cat([(own * received).sum(-2), (own * vectors).sum(-2)], dim=-1))

        heard = mix_joints(graph, dense(scalars, self.messages.weight))
        evidence = torch.cat([scalars.to(heard.dtype), heard, products.to(heard.dtype)], dim=-1)
        hidden = dense(evidence, self.expand.weight, self.expand.bias, activated=True)
        if mask is not None:
            hidden = hidden * mask
        scalars, gates = dense(hidden, self.contract.weight, self.contract.bias).split(self.widths, dim=-1)

        gated = (2 * torch.sigmoid(gates)).unsqueeze(-2) * torch.cat([own, received], dim=-1)
        return self.merge_vectors(gated), scalars
