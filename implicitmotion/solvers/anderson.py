"""Anderson acceleration."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from implicitmotion.solvers.base import Run, Solver
from implicitmotion.solvers.evaluation import Evaluation
from implicitmotion.solvers.history import add_combination, project
from implicitmotion.solvers.plain import FixedPoint
from implicitmotion.solvers.safeguard import Safeguard
from implicitmotion.solvers.stop import check_count, check_damping
from implicitmotion.solvers.transforms import to_host


@dataclass(frozen=True)
class Anderson(Solver):
    """Anderson acceleration: mix the last few steps so that their residuals cancel (Anderson, 1965).

    With R the recent changes in the residual r and P those in the plain step p, the next point is
    `p - P w` for the w that minimises `|r - R w|^2 + ridge * sum_i |R_i|^2 w_i^2`. A sample for which
    mixing stalls or yields NaN falls back on plain steps.

    Args:
        memory: The changes kept. Each takes two states of memory.
        damping: The share of the residual in a plain step, `p = z + damping r`.
        ridge: Keeps w bounded when the changes are nearly dependent. It is relative, so scale never matters.
        delay: Plain steps to take first, so that only the samples that need mixing pay for it.

    Example:
        >>> from implicitmotion import fixed_point
        >>> fixed_point(lambda z: 0.999 * z + 1, torch.zeros(1), solver=Anderson()).steps < 10
        tensor([True])
    """

    memory: int = 6
    damping: float = 1.0
    ridge: float = 1e-4
    delay: int = 0
    retries: ClassVar[int] = 1

    def __post_init__(self) -> None:
        check_count("memory", self.memory, 1)
        check_count("delay", self.delay, 0)
        check_damping(self.damping)
        if not 0 < self.ridge < float("inf"):
            raise ValueError(f"ridge must be positive and finite, such as 1e-4, but got {self.ridge!r}")

    def start(self, first: Evaluation) -> Run:
        return _DelayedRun(self, first) if self.delay else _AndersonRun(self, first)


class _DelayedRun(Run):
    """Plain steps, and then a run that starts from where they led."""

    def __init__(self, settings: Anderson, first: Evaluation) -> None:
        self.settings, self.count = settings, 0
        self.run = FixedPoint(settings.damping).start(first)

    def propose(self, evaluation: Evaluation) -> Tensor | None:
        if self.count == self.settings.delay:
            self.run = _AndersonRun(self.settings, evaluation)
        self.count += 1
        return self.run.propose(evaluation)


class _AndersonRun(Run):
    """The vectors stay on the device. The least squares, a few numbers a sample, is float64 on the host."""

    buffers = ("residuals", "step_changes")

    def __init__(self, settings: Anderson, first: Evaluation) -> None:
        (batch, width), memory = first.residual.shape, settings.memory
        self.settings, self.count = settings, -1
        # Row 0 holds the latest residual and the others its changes, all in units of the first one.
        self.unit = first.inverse_norm()
        self.residuals = first.residual.new_empty(batch, memory + 1, width)
        self.step_changes = first.residual.new_empty(batch, memory, width)
        self.gram, self.overlaps = np.zeros((batch, memory, memory)), np.zeros((batch, memory))
        self.tiny = torch.finfo(self.unit.dtype).tiny  # For a change of exactly zero.
        self.plain = self._plain_step(first)
        self.safeguard = Safeguard(first.norm, self.plain)

    def propose(self, evaluation: Evaluation) -> Tensor | None:
        self.count += 1
        if self.count == 0:
            torch.mul(evaluation.residual, self.unit, out=self.residuals[:, 0])
            return None if self.settings.damping == 1 else self.plain
        used = min(self.count, self.settings.memory)
        self._remember(evaluation, used)
        weights = torch.from_numpy(_solve(self.gram[:, :used, :used], self.overlaps[:, :used, None])[..., 0])
        mixed = add_combination(self.plain, weights.to(self.unit), self.step_changes[:, :used], sign=-1)
        return self.safeguard.vet(evaluation, mixed, self.plain)

    def _plain_step(self, evaluation: Evaluation) -> Tensor:
        if self.settings.damping == 1:
            return evaluation.fz
        return torch.add(evaluation.z, evaluation.residual, alpha=self.settings.damping)

    def _remember(self, evaluation: Evaluation, used: int) -> None:
        """Overwrite the oldest change, and update `R^T R` and `R^T r` from one pass over the history."""
        slot, plain = (self.count - 1) % self.settings.memory, self._plain_step(evaluation)
        residual, change = self.residuals.select(1, 0), self.residuals.select(1, slot + 1)
        torch.addcmul(residual, evaluation.residual, self.unit, value=-1, out=change)
        torch.mul(evaluation.residual, self.unit, out=residual)
        torch.sub(self.plain, plain, out=self.step_changes.select(1, slot))
        self.plain = plain
        products = to_host(project(self.residuals[:, : used + 1], change))
        products[~np.isfinite(products)] = 0  # The safeguard deals with such a sample.
        with_changes = products[:, 1:]
        self.gram[:, slot, :used] = self.gram[:, :used, slot] = with_changes
        self.gram[:, slot, slot] = with_changes[:, slot] * (1 + self.settings.ridge) + self.tiny
        self.overlaps[:, :used] -= with_changes
        self.overlaps[:, slot] = products[:, 0]


def _solve(gram: np.ndarray, overlaps: np.ndarray) -> np.ndarray:
    try:
        return np.linalg.solve(gram, overlaps)
    except np.linalg.LinAlgError:
        # After an overflow one sample's system can be singular. torch is slower, but solves the others.
        return to_host(torch.linalg.solve_ex(torch.from_numpy(gram), torch.from_numpy(overlaps)).result)
