"""Broyden's method."""

from dataclasses import dataclass

import torch
from torch import Tensor

from implicitmotion.solvers.base import Evaluation, Run, Solver
from implicitmotion.solvers.control import choose, everywhere
from implicitmotion.solvers.history import History, add_combination, inner, inverse_norm, project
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

    def __post_init__(self) -> None:
        check_count("memory", self.memory, 1)

    @property
    def retries(self) -> int:
        return MOST_HALVINGS

    def start(self, first: Evaluation) -> Run:
        return _BroydenRun(self, first)


class _BroydenRun(Run):
    """Holds `H = I + sum_i left_i right_i^T`, the last finite point with its residual and step `H r`."""

    def __init__(self, settings: Broyden, first: Evaluation) -> None:
        self.line_search, self.terms = settings.line_search, History(first, settings.memory)
        self.z, self.residual, self.step = first.z, first.residual, first.residual
        self.accepted, self.accepted_norm = self.z, first.measure()[0]
        self.halvings = torch.zeros_like(self.accepted_norm)

    def propose(self, evaluation: Evaluation) -> Tensor | None:
        if evaluation.step == 1:
            return None
        norm = evaluation.measure()[0]
        accepted = norm < torch.inf
        # A sample that met NaN is treated as if it had not moved, which leaves its H alone.
        z, residual = (
            choose(accepted, evaluation.z, self.z),
            choose(accepted, evaluation.residual, self.residual),
        )
        self._update(evaluation, z, residual)
        if self.line_search:
            accepted = accepted & (
                (norm <= ALLOWED_RISE * self.accepted_norm) | (self.halvings >= MOST_HALVINGS)
            )
        self.halvings = (self.halvings + 1) * ~accepted
        self.accepted_norm = torch.where(accepted, norm, self.accepted_norm)
        self.accepted = choose(accepted, z, self.accepted)
        if everywhere(accepted):
            return z + self.step
        return torch.lerp(self.accepted, z + self.step, 0.5**self.halvings)

    def _update(self, evaluation: Evaluation, z: Tensor, residual: Tensor) -> None:
        """Make H map the fall in the residual to the move that caused it (Sherman-Morrison)."""
        layout, unit = evaluation.layout, inverse_norm(evaluation)
        self.step = self.terms.restart_if_full(self.residual, otherwise=self.step)
        move, fall, (lefts, rights) = z - self.z, self.residual - residual, self.terms.stacks()
        step = add_combination(residual, project(layout, rights, residual), lefts)
        right = move * unit
        right = add_combination(right, project(layout, lefts, right), rights)
        overlap = inner(layout, right, fall)
        # With no move, or a fall at right angles to it, the term would be unbounded: leave it out.
        usable = overlap.abs() > 1e-6 * layout.norm(right) * evaluation.length(fall)
        left = (move - self.step + step) / torch.where(usable, overlap, torch.inf)
        self.terms.append(left, right)
        self.z, self.residual = z, residual
        self.step = torch.addcmul(step, left, inner(layout, right, residual))
