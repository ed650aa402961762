"""Plain and damped iteration."""

from dataclasses import dataclass

import torch
from torch import Tensor

from implicitmotion.solvers.base import Evaluation, Run, Solver
from implicitmotion.solvers.stop import check_damping


@dataclass(frozen=True)
class FixedPoint(Solver):
    """Iterate `z <- z + damping (f(z) - z)`: the cheapest step, and no memory.

    Args:
        damping: The share of each step to take. Below 1 it calms a map that oscillates.

    Example:
        >>> from implicitmotion import fixed_point
        >>> solution = fixed_point(lambda z: 3 - 2 * z, torch.zeros(1), solver=FixedPoint(damping=1 / 3))
        >>> solution.value
        tensor([1.])
    """

    damping: float = 1.0

    def __post_init__(self) -> None:
        check_damping(self.damping)

    def start(self, first: Evaluation) -> Run:
        return _PlainRun(self.damping)


class _PlainRun(Run):
    def __init__(self, damping: float) -> None:
        self.damping = damping

    def propose(self, evaluation: Evaluation) -> Tensor | None:
        if self.damping == 1:
            return None
        return torch.add(evaluation.z, evaluation.residual, alpha=self.damping)
