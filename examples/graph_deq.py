"""A graph DEQ whose state is a dict, on a synthetic graph with planted communities.

A node's own features barely tell its community. The fixed point gathers evidence from any distance.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from implicitmotion import ImplicitLayer
from implicitmotion.layers import Dropout, spectral_norm
from implicitmotion.solvers import Stop

COMMUNITIES, WIDTH, DEGREE = 4, 16, 6
State = dict[str, Tensor]


def planted_graph(nodes: int) -> tuple[Tensor, Tensor, Tensor]:
    """Noisy features, each node's `DEGREE` senders (most from its own community), and the communities."""
    labels = torch.arange(nodes) % COMMUNITIES
    affinity = torch.where(labels[:, None] == labels, 20.0, 1.0)
    features = functional.one_hot(labels) + torch.randn(nodes, COMMUNITIES)
    return features, torch.multinomial(affinity, DEGREE), labels


class Cell(nn.Module):
    """Edges read their senders, and nodes average their edges."""

    def __init__(self) -> None:
        super().__init__()
        self.message, self.dropout = nn.Linear(WIDTH, WIDTH), Dropout(0.05)

    def forward(self, state: State, injection: Tensor, senders: Tensor) -> State:
        edges = torch.tanh(self.message(state["nodes"]))[senders]
        return {"nodes": torch.tanh(injection + self.dropout(edges.mean(dim=1))), "edges": edges}


class GraphDEQ(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.inject, self.classify = nn.Linear(COMMUNITIES, WIDTH), nn.Linear(2 * WIDTH, COMMUNITIES)
        # The first axis is nodes, which depend on each other: the whole graph is one sample.
        self.layer = ImplicitLayer(spectral_norm(Cell(), bound=0.9), stop=Stop(rtol=1e-3), batched=False)

    def forward(self, features: Tensor, senders: Tensor) -> Tensor:
        injection = self.inject(features)
        start = {"nodes": torch.zeros_like(injection), "edges": injection.new_zeros(*senders.shape, WIDTH)}
        state = self.layer(start, injection, senders).value
        return self.classify(torch.cat([state["nodes"], state["edges"].mean(dim=1)], dim=1))


def main(steps: int = 150, nodes: int = 400) -> tuple[float, float]:
    """Train on one graph, then return the accuracy on another, and that of the features alone."""
    torch.manual_seed(0)
    model = GraphDEQ()
    optimiser = torch.optim.Adam(model.parameters(), lr=0.02)
    features, senders, labels = planted_graph(nodes)
    for _ in range(steps):
        optimiser.zero_grad()
        functional.cross_entropy(model(features, senders), labels).backward()
        optimiser.step()

    features, senders, labels = planted_graph(nodes)
    with torch.no_grad():
        scores = model.eval()(features, senders)
    accuracy, alone = ((guess.argmax(dim=1) == labels).float().mean().item() for guess in (scores, features))
    print(f"A new synthetic graph: {accuracy:.1%} of nodes right, against {alone:.1%} from features alone.")
    return accuracy, alone


if __name__ == "__main__":
    main()
