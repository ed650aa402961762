"""What training minimises."""

import torch
from torch import Tensor


def forecast_loss(
    prediction: Tensor,
    truth: Tensor,
    *,
    unit: float = 1.0,
    squared: bool = False,
    horizon_power: float = 0.0,
    joint_weights: Tensor | None = None,
    window_weights: Tensor | None = None,
) -> Tensor:
    """The mean distance, or squared distance, between two motions `(B, T, J, 3)`, in multiples of `unit`.

    Frame t is weighted by `t ** -horizon_power`, scaled so that an error which grows in proportion to t
    keeps its mean. `joint_weights` `(J,)` and `window_weights` `(B,)` should average about 1.

    >>> forecast_loss(torch.tensor([[[[3.0, 4.0, 0.0]]]]), torch.zeros(1, 1, 1, 3))
    tensor(5.)
    """
    distance = torch.linalg.vector_norm(prediction - truth, dim=-1) / unit
    frames = torch.arange(1, truth.shape[1] + 1, dtype=distance.dtype, device=distance.device)
    weights = frames**-horizon_power
    weights = weights * frames.mean() / (weights * frames).sum()
    errors = distance.square() if squared else distance
    if window_weights is not None:
        errors = errors * window_weights[:, None, None]
    errors = errors.mean(0)
    if joint_weights is not None:
        errors = errors * joint_weights.to(errors)
    return (errors.mean(1) * weights).sum()
