"""Broyden's method."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from implicitmotion.solvers.base import Run, Solver
from implicitmotion.solvers.evaluation import Evaluation
from implicitmotion.solvers.history import add_combination, inner, length, project
from implicitmotion.solvers.stop import check_count

MOST_HALVINGS = 4
ALLOWED_RISE = 1.5  # Broyden's residuals rise now and then on a good path, so a strict search slows it.


@dataclass(frozen=True)
class Broyden(Solver):
    """Broyden's first method: `z <- z + H r`, where `r = f(z) - z` and H estimates `(I - J)^-1`.

    H is the identity plus one rank-one term a step, chosen so that it explains the last change in the
    residual (Broyden, 1965). A step that ends in NaN is halved.

    Args:
        memory: The terms kept before H restarts from the identity. Each takes two states of memory.
        line_search: Also halve, up to four times, a step that raises the residual by more than half.
            Each try counts as a step and still teaches H.

    Example:
        >>> from implicitmotion import fixed_point
        >>> fixed_point(lambda z: 3 * z - 4, torch.zeros(1), solver=Broyden()).value
        tensor([2.])
    """

    memory: int = 12
    line_search: bool = False
    retries: ClassVar[int] = MOST_HALVINGS

    def __post_init__(self) -> None:
        check_count("memory", self.memory, 1)

    def start(self, first: Evaluation) -> Run:
        return _BroydenRun(self, first)


class _BroydenRun(Run):
    """Holds `H = I + sum_i left_i right_i^T`, the last finite point with its residual and step `H r`."""

    buffers = ("left", "right")

    def __init__(self, settings: Broyden, first: Evaluation) -> None:
        batch, width = first.residual.shape
        self.settings, self.used, self.started = settings, 0, False
        self.left = first.residual.new_zeros(batch, settings.memory, width)
        self.right = torch.zeros_like(self.left)
        self.z, self.residual, self.step = first.z, first.residual, first.residual
        self.accepted, self.accepted_norm = self.z, first.norm
        self.halvings = np.zeros(batch)

    def propose(self, evaluation: Evaluation) -> Tensor | None:
        if not self.started:
            self.started = True
            return None
        z, residual = evaluation.z, evaluation.residual
        rejected = np.isnan(evaluation.norm)
        if np.count_nonzero(rejected):
            # As if the sample had not moved, which leaves its H alone.
            failed = evaluation.column(rejected)
            z, residual = torch.where(failed, self.z, z), torch.where(failed, self.residual, residual)
        self._update(z, residual, evaluation.inverse_norm())
        if self.settings.line_search:
            rejected |= (evaluation.norm > ALLOWED_RISE * self.accepted_norm) & (
                self.halvings < MOST_HALVINGS
            )
        self.halvings = (self.halvings + 1) * rejected
        self.accepted_norm = np.where(rejected, self.accepted_norm, evaluation.norm)
        if not np.count_nonzero(rejected):
            self.accepted = z
            return z + self.step
        self.accepted = torch.where(evaluation.column(rejected), self.accepted, z)
        return torch.lerp(self.accepted, z + self.step, evaluation.column(0.5**self.halvings))

    def _update(self, z: Tensor, residual: Tensor, unit: Tensor) -> None:
        """Make H map the fall in the residual to the move that caused it (Sherman-Morrison)."""
        if self.used == self.settings.memory:
            self.used, self.step = 0, self.residual
        move, fall = z - self.z, self.residual - residual
        step, right = residual, move * unit
        if self.used:
            lefts, rights = self.left[:, : self.used], self.right[:, : self.used]
            step = add_combination(residual, project(rights, residual), lefts)
            right = add_combination(right, project(lefts, right), rights)
        overlap = inner(right, fall)
        # With no move, or a fall at right angles to it, the term would be unbounded: leave it out.
        usable = (overlap * unit).abs() > 1e-6 * length(right) * length(fall * unit)
        left = (move - self.step).add_(step).div_(torch.where(usable, overlap, torch.inf))
        self.left[:, self.used], self.right[:, self.used] = left, right
        self.used += 1
        self.z, self.residual, self.step = z, residual, torch.addcmul(step, left, inner(right, residual))
