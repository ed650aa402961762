"""Extending a history to the length of the forecast."""

import torch
from torch import Tensor


def pad_last_pose(history: Tensor, future: int) -> Tensor:
    """`history` `(B, T, ...)` followed by its last pose `future` times: `(B, T + future, ...)`.

    >>> pad_last_pose(torch.tensor([[1.0, 2.0]]), 2)
    tensor([[1., 2., 2., 2.]])
    """
    if future < 0:
        raise ValueError(f"future must be 0 or more frames, not {future}")
    return torch.cat([history, history[:, -1:].expand(-1, future, *history.shape[2:])], dim=1)
