"""Entropic optimal transport as a fixed point, whose gradient carries a synthetic cloud of points on to a ring.

The gradient comes from the fixed point alone, so memory does not grow with Sinkhorn's iterations.
"""

import math

import torch
from torch import Tensor

from implicitmotion import fixed_point
from implicitmotion.solvers import Stop


def balance(scores: Tensor, dim: int) -> Tensor:
    """The potential that gives each line of `exp(scores)` along `dim` an equal share of a unit mass."""
    return -scores.logsumexp(dim, keepdim=True) - math.log(scores.shape[3 - dim])


def sinkhorn_step(potential: Tensor, scores: Tensor) -> Tensor:
    potential = balance(scores + balance(scores + potential, dim=2), dim=1)
    # Adding a constant changes no plan, so remove it: the fixed point is then unique.
    return potential - potential.mean(dim=2, keepdim=True)


def transport_plan(cost: Tensor, blur: float = 0.1) -> Tensor:
    """(B, n, m) the plan between two uniform clouds, for costs of that shape."""
    scores, stop = -cost / blur, Stop(max_steps=1000)
    potential = fixed_point(sinkhorn_step, torch.zeros_like(cost[:, :1]), scores, stop=stop).value
    return (scores + potential + balance(scores + potential, dim=2)).exp()


def main(steps: int = 50, points: int = 64) -> tuple[float, float]:
    """Return the transport cost before and after moving the points."""
    torch.manual_seed(0)
    angles = torch.arange(points) * (2 * math.pi / points)
    ring = torch.stack([angles.cos(), angles.sin()], dim=1)
    cloud = (0.3 * torch.randn(1, points, 2) + 1).requires_grad_()
    optimiser, costs = torch.optim.SGD([cloud], lr=0.1 * points), []
    for _ in range(steps):
        optimiser.zero_grad()
        cost = (cloud[:, :, None] - ring).square().sum(dim=3)
        total = (transport_plan(cost) * cost).sum()
        total.backward()
        optimiser.step()
        costs.append(total.item())
    print(f"The transport cost fell from {costs[0]:.3f} to {costs[-1]:.3f}.")
    return costs[0], costs[-1]


if __name__ == "__main__":
    main()
