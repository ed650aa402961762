"""A deep equilibrium classifier, on synthetic spirals.

One weight-tied layer is run to its fixed point, and trained with exact implicit gradients.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from implicitmotion import ImplicitLayer
from implicitmotion.layers import jacobian_loss, spectral_radius, weight_norm
from implicitmotion.solvers import Stop

CLASSES, WIDTH = 3, 48


def spirals(count: int) -> tuple[Tensor, Tensor]:
    """Noisy points `(count, 2)` on interleaved arms, and the arm of each."""
    labels, radius = torch.randint(CLASSES, (count,)), 0.2 + 2 * torch.rand(count)
    angle = 2 * math.pi * labels / CLASSES + 2.5 * radius + 0.2 * torch.randn(count)
    return radius[:, None] * torch.stack([angle.cos(), angle.sin()], dim=1), labels


class Cell(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.mix = nn.Linear(WIDTH, WIDTH, bias=False)

    def forward(self, z: Tensor, injection: Tensor) -> Tensor:
        return torch.tanh(self.mix(z) + injection)


def main(steps: int = 400) -> float:
    """Train, then report and return the accuracy on fresh points."""
    torch.manual_seed(0)
    inject, classify = nn.Linear(2, WIDTH), nn.Linear(WIDTH, CLASSES)
    layer = ImplicitLayer(
        weight_norm(Cell()),
        stop=Stop(rtol=1e-3, max_steps=20, strict=False),  # A truncated solve is fine while training.
        eval_stop=Stop(rtol=1e-4, max_steps=200, strict=False),
    )
    parameters = list(nn.ModuleList([inject, layer, classify]).parameters())
    optimiser = torch.optim.Adam(parameters, lr=0.01)

    for _ in range(steps):
        points, labels = spirals(128)
        injection = inject(points)
        state = layer(torch.zeros_like(injection), injection).value
        loss = functional.cross_entropy(classify(state), labels)
        loss = loss + jacobian_loss(layer.cell, state, injection).mean()  # Keeps the solves short.
        optimiser.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(
            parameters, 1.0
        )  # Exact gradients spike where a fixed point is barely stable.
        optimiser.step()

    with torch.no_grad():
        points, labels = spirals(1000)
        injection = inject(points)
        solution = layer.eval()(torch.zeros_like(injection), injection, compact=True)
        accuracy = (classify(solution.value).argmax(dim=1) == labels).float().mean().item()
        radius = spectral_radius(layer.cell, solution.value, injection).median()
    print(
        f"Synthetic spirals: {accuracy:.1%} right. {solution.converged.float().mean():.1%} converged, "
        f"in a median of {solution.steps.median()} steps, at a median spectral radius of {radius:.2f}."
    )
    return accuracy


if __name__ == "__main__":
    main()
