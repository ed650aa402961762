"""A graph DEQ on a batch of synthetic graphs of very different sizes, each with planted communities.

A node's own features barely tell its community. The fixed point gathers evidence from any distance.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from implicitmotion import ImplicitLayer
from implicitmotion.layers import Dropout, spectral_norm
from implicitmotion.solvers import Solution, Stop

COMMUNITIES, WIDTH, DEGREE = 4, 16, 6


class Graphs(NamedTuple):
    """Many graphs as one, node first, as PyTorch Geometric batches them."""

    features: Tensor  # (nodes, COMMUNITIES)
    senders: Tensor  # (nodes, DEGREE), most from the node's own community
    labels: Tensor  # (nodes,)
    graph: Tensor  # (nodes,) the graph that each node belongs to


def planted_graphs(sizes: list[int]) -> Graphs:
    graph = torch.repeat_interleave(torch.tensor(sizes))
    labels = torch.arange(len(graph)) % COMMUNITIES
    affinity = torch.where(labels[:, None] == labels, 20.0, 1.0) * (graph[:, None] == graph)
    features = functional.one_hot(labels) + torch.randn(len(graph), COMMUNITIES)
    return Graphs(features, torch.multinomial(affinity, DEGREE), labels, graph)


class Cell(nn.Module):
    """Each node averages the messages of its senders."""

    def __init__(self) -> None:
        super().__init__()
        self.message, self.dropout = nn.Linear(WIDTH, WIDTH), Dropout(0.05)

    def forward(self, nodes: Tensor, injection: Tensor, senders: Tensor) -> Tensor:
        return torch.tanh(injection + self.dropout(self.message(nodes)[senders].mean(dim=1)))


class GraphDEQ(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.inject, self.classify = nn.Linear(COMMUNITIES, WIDTH), nn.Linear(WIDTH, COMMUNITIES)
        self.layer = ImplicitLayer(spectral_norm(Cell(), bound=0.9), stop=Stop(rtol=1e-3))

    def forward(self, graphs: Graphs) -> tuple[Tensor, Solution]:
        injection = self.inject(graphs.features)
        # With segments each graph stops, mixes and reports on its own, forward and backward.
        solution = self.layer(torch.zeros_like(injection), injection, graphs.senders, segments=graphs.graph)
        return self.classify(solution.value), solution


def main(steps: int = 150, nodes: int = 400) -> tuple[float, float]:
    """Train on one batch, then return the accuracy on another, and that of the features alone."""
    torch.manual_seed(0)
    model, sizes = GraphDEQ(), [nodes // 2, nodes // 4, nodes // 8, nodes // 8]
    optimiser = torch.optim.Adam(model.parameters(), lr=0.02)
    graphs = planted_graphs(sizes)
    for _ in range(steps):
        optimiser.zero_grad()
        functional.cross_entropy(model(graphs)[0], graphs.labels).backward()
        optimiser.step()

    graphs = planted_graphs(sizes)
    with torch.no_grad():
        scores, solution = model.eval()(graphs)
    accuracy, alone = (
        (x.argmax(dim=1) == graphs.labels).float().mean().item() for x in (scores, graphs.features)
    )
    print(f"New synthetic graphs of {sizes} nodes took {solution.steps.tolist()} steps.")
    print(f"{accuracy:.1%} of their nodes are right, against {alone:.1%} from features alone.")
    return accuracy, alone


if __name__ == "__main__":
    main()
