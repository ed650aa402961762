"""Tune one ridge penalty for each feature of a logistic regression, by the gradient of the validation loss.

The data are synthetic: only the first few features matter, and the tuning has to find that out.
"""

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from implicitmotion import argmin

FEATURES, USEFUL = 40, 4


def sample(rows: int) -> tuple[Tensor, Tensor]:
    features = torch.randn(rows, FEATURES)
    return features, torch.bernoulli(torch.sigmoid(2 * features[:, :USEFUL].sum(dim=1)))


def loss(weights: Tensor, features: Tensor, labels: Tensor) -> Tensor:
    return binary_cross_entropy_with_logits(features @ weights, labels)


def objective(weights: Tensor, log_penalties: Tensor, training: tuple[Tensor, Tensor]) -> Tensor:
    return loss(weights, *training) + (log_penalties.exp() * weights**2).sum()


def main(steps: int = 60) -> tuple[float, float]:
    """Return the test loss with the tuned penalties, and with the best single penalty."""
    torch.manual_seed(0)
    training, validation, test = sample(100), sample(300), sample(5000)

    def fit(log_penalties: Tensor, start: Tensor) -> Tensor:
        return argmin(objective, start, log_penalties, training, batched=False).value

    weights, log_penalties = torch.zeros(FEATURES), torch.full((FEATURES,), -4.0, requires_grad=True)
    grid = [fit(log_penalty, weights) for log_penalty in torch.linspace(-8, 0, 9)]
    single = min(grid, key=lambda weights: loss(weights, *validation))

    optimiser = torch.optim.Adam([log_penalties], lr=0.1)
    for _ in range(steps):
        optimiser.zero_grad()
        weights = fit(log_penalties, weights.detach())  # The last fit is a warm start.
        loss(weights, *validation).backward()
        optimiser.step()

    tuned, untuned = loss(weights, *test).item(), loss(single, *test).item()
    print(f"Test loss on synthetic data: {tuned:.3f}, against {untuned:.3f} with the best single penalty.")
    return tuned, untuned


if __name__ == "__main__":
    main()
