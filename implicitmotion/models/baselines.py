"""Forecasts without learning, which every report shows beside the model's."""

from collections.abc import Callable

import torch
from torch import Tensor


def zero_velocity(history: Tensor, future: int) -> Tensor:
    """The last pose of `history` `(B, T, J, 3)`, held for `future` frames."""
    return history[:, -1:].expand(-1, future, -1, -1)


def constant_velocity(history: Tensor, future: int) -> Tensor:
    """The last frame's movement, repeated for `future` frames."""
    ahead = torch.arange(1, future + 1, device=history.device).view(-1, 1, 1)
    return history[:, -1:] + ahead * (history[:, -1:] - history[:, -2:-1])


BASELINES: dict[str, Callable[[Tensor, int], Tensor]] = {
    "zero-velocity": zero_velocity,
    "constant-velocity": constant_velocity,
}
