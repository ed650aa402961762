"""A cell for particles that push and pull along the lines between them (ours)."""

import torch
from torch import nn
from torch.nn.functional import silu

from implicitmotion.equivariant.edge_list import EdgeList
from implicitmotion.equivariant.mlp import MLP, dense
from implicitmotion.equivariant.state import Condition, State
from implicitmotion.equivariant.vectors import VectorLinear, bounded


class ParticleCell(nn.Module):
    """`cell(state, condition) -> state` over an `EdgeList`, for any number of particles in any order.

    The condition's vectors are C points for each particle, such as places along its path, and the state's
    vectors displace them: `P = X_G + G` and `Q = X_H + H`. Along each edge, channel by channel,
    `r = sqrt(|P_i - P_j|^2 + softening^2)`, `u = (P_i - P_j) / r` and `k = W u`. The message is
    `m = MLP'(linear([log r; 1 / (1 + r); <u, k>; Q_i + Q_j]) + edge features)`, and the next state is
    `G_i = W sum over j of linear(m) [u; k]` and `H_i = MLP([Q_i; sum over j of m])`, softly bounded.

    Only differences of points are read, so a shift leaves the state unchanged. Where each edge is listed
    both ways with the same features, pushes are equal and opposite, and G sums to zero as momentum does.

    Args:
        channels: Points, and vectors, for each particle (C).
        features: Scalars for each particle (D).
        hidden: The width of a message. The graph's features, if it has any, must be this wide.
        softening: The distance below which a direction fades out. Typical distances should be about 1.

    Example:
        >>> from implicitmotion.equivariant import neighbours
        >>> points, scalars = torch.randn(2, 50, 3, 8), torch.randn(2, 50, 16)
        >>> condition = Condition(points, scalars, neighbours(points[..., 0], cutoff=1.0))
        >>> [tuple(part.shape) for part in ParticleCell(8, 16)((0 * points, 0 * scalars), condition)]
        [(2, 50, 3, 8), (2, 50, 16)]
    """

    def __init__(self, channels: int, features: int, hidden: int = 64, *, softening: float = 0.1) -> None:
        super().__init__()
        if not softening > 0:
            raise ValueError(f"softening must be a positive distance, not {softening}")
        self.softening = softening
        self.keys = VectorLinear(channels, channels)
        self.geometry = nn.Linear(3 * channels, hidden)
        self.particles = nn.Linear(features, hidden, bias=False)
        self.message = nn.Linear(hidden, hidden)
        self.strengths = nn.Linear(hidden, 2 * channels)
        self.merge = VectorLinear(2 * channels, channels, gain=0.3)
        self.scalars = MLP(features + hidden, features, features)

    def forward(self, state: State, condition: Condition) -> State:
        graph = condition.graph
        if not isinstance(graph, EdgeList):
            raise ValueError("a ParticleCell needs a condition whose graph is an EdgeList, from `neighbours`")
        scalars = graph.masked(state[1] + condition.scalars)
        # Displacements are added after the difference, so that a far-off origin does not round them away.
        offsets = graph.offsets(condition.vectors) + graph.offsets(state[0])
        nearness = (offsets.square().sum(-2) + self.softening**2).rsqrt()
        directions = offsets * nearness.unsqueeze(-2)
        keys = self.keys(directions)

        invariants = [nearness.log(), 2 * nearness / (1 + nearness), (directions * keys).sum(-2)]
        particles = self.particles(scalars)
        hidden = (
            self.geometry(torch.cat(invariants, dim=-1)) + graph.received(particles) + graph.sent(particles)
        )
        if graph.features is not None:
            if graph.features.shape != hidden.shape:
                raise ValueError(
                    f"expected edge features {tuple(hidden.shape)}, got {tuple(graph.features.shape)}"
                )
            hidden = hidden + graph.features
        messages = dense(silu(hidden), self.message.weight, self.message.bias, activated=True)

        pushes = torch.cat([directions, keys], dim=-1) * self.strengths(messages).unsqueeze(-2)
        vectors = self.merge(graph.sum(pushes))
        scalars = self.scalars(torch.cat([scalars, graph.sum(messages)], dim=-1))
        return condition.masked((vectors.to(state[0].dtype), bounded(scalars.to(state[1].dtype), 1)))
