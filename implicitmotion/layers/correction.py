"""Sparse correction: supervising a few iterates along with the fixed point."""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from implicitmotion.solvers import Solution
from implicitmotion.solvers.stop import check_count


def evenly_spaced(count: int, max_steps: int) -> tuple[int, ...]:
    """Up to `count` distinct steps that divide a budget evenly and come before its end, for `record`.

    Example:
        >>> evenly_spaced(3, max_steps=20)
        (5, 10, 15)
    """
    check_count("count", count, 0)
    check_count("max_steps", max_steps, 1)
    return tuple(sorted({max_steps * index // (count + 1) for index in range(1, count + 1)} - {0}))


def correction_loss(
    loss: Callable[[Any], Tensor], solution: Solution, weight: float = 0.8, decay: float = 1.0
) -> Tensor:
    """`loss(value) + weight * sum_i decay^i loss(iterate_i)`, with i = 0 for the last recorded iterate.

    This is the fixed-point correction of Bai et al. (2022), which rewards paths that arrive early.

    Args:
        loss: Maps a state to its loss against the target.
        solution: A solve with `record`. Without iterates the result is `loss(solution.value)`.

    Example:
        >>> import torch
        >>> from implicitmotion import fixed_point
        >>> solution = fixed_point(torch.cos, torch.zeros(1), record=[1])
        >>> round(correction_loss(torch.sum, solution).item(), 3)  # 0.739 + 0.8 cos(1)
        1.171
    """
    total = loss(solution.value)
    for age, iterate in enumerate(reversed(solution.iterates)):
        total = total + weight * decay**age * loss(iterate)
    return total
