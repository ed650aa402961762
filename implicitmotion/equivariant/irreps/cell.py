"""A cell with tensor-product messages, for the fixed point of a set of particles."""

import math
from typing import NamedTuple

import torch
from e3nn import o3
from e3nn.nn import Gate
from torch import Tensor, nn

from implicitmotion.equivariant.edge_list import EdgeList, neighbours
from implicitmotion.equivariant.irreps.conversion import check_width
from implicitmotion.equivariant.irreps.regularisers import IrrepsDropout, IrrepsNorm
from implicitmotion.equivariant.mlp import MLP

RADIAL_FUNCTIONS = 8
STATE_SHARE = 0.3
"""How much of the state joins the injected features: little enough that an untrained cell contracts."""


class Edges(NamedTuple):
    """The geometry of each edge, computed once for a solve."""

    harmonics: Tensor
    """`(B, E, (lmax + 1)^2)`."""
    weights: Tensor
    """`(B, E, paths)`, invariant."""
    graph: EdgeList


class IrrepsCell(nn.Module):
    """`cell(state, injected, edges) -> state`, with `state` and `injected` `(B, N, irreps.dim)`.

    With `x = injected + 0.3 state` and the spherical harmonics Y up to `lmax`, the message
    `m_i = sum over neighbours j of x_j (x) Y(r_i - r_j)` is a tensor product whose paths are weighted by a learned
    function of the distance. The next state is `norm(gate(linear([x; m])))`. All of it is smooth, for
    coincident particles too, so second derivatives exist. `length` is a typical distance between particles.

    >>> cell = IrrepsCell("4x0e + 2x1o + 1x2e")
    >>> injected, edges = torch.randn(2, 5, 15), cell.edges(torch.randn(2, 5, 3))
    >>> cell(torch.zeros_like(injected), injected, edges).shape
    torch.Size([2, 5, 15])
    """

    def __init__(
        self,
        irreps: o3.Irreps | str,
        *,
        lmax: int = 2,
        length: float = 1.0,
        edge_features: int = 0,
        dropout: nn.Module | None = None,
    ) -> None:
        super().__init__()
        self.irreps = irreps = o3.Irreps(irreps)
        if not irreps.count("0e") or irreps[0].ir != o3.Irrep("0e") or irreps[1:].count("0e"):
            raise ValueError(f"expected irreps whose scalars (0e) are the first term, got {irreps}")
        # torch.compile cannot read an Irreps, so forward uses only plain numbers.
        self.width, self.length, self.edge_features = irreps.dim, length, edge_features
        self.harmonics = o3.SphericalHarmonics(list(range(lmax + 1)), False, "component")
        self.product = _channelwise_product(irreps, self.harmonics.irreps_out)
        self.radial = MLP(RADIAL_FUNCTIONS + edge_features, 32, self.product.weight_numel)
        gated = irreps[1:]
        gates = [(gated.num_irreps, "0e")] if gated else []
        self.gate = Gate(irreps[:1], [nn.functional.silu], gates, [torch.sigmoid] * len(gates), gated)
        self.linear = o3.Linear(irreps + self.product.irreps_out, self.gate.irreps_in, biases=True)
        self.norm = IrrepsNorm(irreps, softening=1.0)
        self.dropout = nn.Identity() if dropout is None else IrrepsDropout(irreps, dropout)

    def edges(
        self, positions: Tensor, features: Tensor | None = None, graph: EdgeList | None = None
    ) -> Edges:
        """The geometry that `forward` reads.

        Args:
            positions: `(B, N, 3)`, or `(N, 3)` for one graph.
            features: Invariants for each pair, `(B, N, N, edge_features)` with the receiver first, or for each
                edge, `(B, E, edge_features)`. By default the graph's.
            graph: From `neighbours`, for an edge list, a cutoff or padding. By default all pairs.
        """
        graph = neighbours(positions) if graph is None else graph
        offsets = graph.offsets(positions) / self.length
        if features is not None:
            if features.shape[:-1] == (*graph.mask.shape, graph.mask.shape[-1]):
                pairs = graph.receivers * graph.mask.shape[-1] + graph.senders
                pairs = pairs.unsqueeze(-1).expand(*pairs.shape, features.shape[-1])
                features = features.flatten(-3, -2).gather(-2, pairs)
            graph = graph.with_features(features)
        if (given := 0 if graph.features is None else graph.features.shape[-1]) != self.edge_features:
            raise ValueError(f"the cell was built for {self.edge_features} edge features, but got {given}")
        # Nearness falls from 1 to 0, and offset * nearness is a direction that fades out at zero distance.
        nearness = (1 + offsets.square().sum(-1, keepdim=True)).rsqrt()
        waves = torch.cos(math.pi * nearness * torch.arange(1, RADIAL_FUNCTIONS + 1, device=positions.device))
        radial = self.radial(waves if graph.features is None else torch.cat([waves, graph.features], dim=-1))
        return Edges(self.harmonics(offsets * nearness), radial * nearness, graph)

    def forward(self, state: Tensor, injected: Tensor, edges: Edges) -> Tensor:
        check_width(state, self.width)
        check_width(injected, self.width)
        graph = edges.graph
        features = graph.masked(injected + STATE_SHARE * state)
        messages = graph.sum(self.product(graph.sent(features), edges.harmonics, edges.weights))
        update = self.norm(self.gate(self.linear(torch.cat([features, messages], dim=-1))))
        return graph.masked(self.dropout(update))


def _channelwise_product(irreps: o3.Irreps, harmonics: o3.Irreps) -> o3.TensorProduct:
    """Each channel times each harmonic, into every irrep that the state holds, with a weight per edge."""
    paths = [
        (feature_index, harmonic_index, (channels, result))
        for feature_index, (channels, feature) in enumerate(irreps)
        for harmonic_index, (_, harmonic) in enumerate(harmonics)
        for result in feature * harmonic
        if result in irreps
    ]
    instructions = [(feature, harmonic, out, "uvu", True) for out, (feature, harmonic, _) in enumerate(paths)]
    results = o3.Irreps([result for _, _, result in paths])
    return o3.TensorProduct(irreps, harmonics, results, instructions, shared_weights=False)
