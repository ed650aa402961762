"""Anderson acceleration."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from implicitmotion.solvers.base import Run, Solver
from implicitmotion.solvers.evaluation import Evaluation
from implicitmotion.solvers.plain import FixedPoint
from implicitmotion.solvers.safeguard import Safeguard
from implicitmotion.solvers.secants import Secants
from implicitmotion.solvers.stop import check_count, check_damping

SHARP_RISE = 1.5  # Plain steps that raise the residual by more would soon leave the linear regime.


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
        period: Mix at every so many steps (Banerjee et al., 2016), which on a contraction takes about as few
            evaluations for less work. Once a residual has risen sharply, its sample mixes at every step.

    Example:
        >>> from implicitmotion import fixed_point
        >>> fixed_point(lambda z: 0.999 * z + 1, torch.zeros(1), solver=Anderson()).steps < 10
        tensor([True])
    """

    memory: int = 6
    damping: float = 1.0
    ridge: float = 1e-4
    delay: int = 0
    period: int = 3
    retries: ClassVar[int] = 1

    def __post_init__(self) -> None:
        check_count("memory", self.memory, 1)
        check_count("delay", self.delay, 0)
        check_count("period", self.period, 1)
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
    """Decides at each step who mixes, and leaves the rest to plain steps."""

    def __init__(self, settings: Anderson, first: Evaluation) -> None:
        self.settings, self.count = settings, -1
        plain = self._plain_step(first)
        self.secants = Secants(first, plain, settings.memory, settings.ridge)
        self.safeguard = Safeguard(first.norm, plain, settings.period)
        self.norm, self.took_image = first.norm, False
        self.unruly = np.zeros(first.batch, dtype=bool)  # They have had a sharp rise, or NaN.

    def propose(self, evaluation: Evaluation) -> Tensor | None:
        self.count += 1
        proposal = plain = self._plain_step(evaluation)
        if self.count:
            self.secants.remember(evaluation, plain, self.took_image)
            periodic = self.count % self.settings.period == 0
            if evaluation.measured or self._in_trouble():
                proposal = self._watched_step(evaluation, plain, periodic)
            elif periodic:
                proposal = self.secants.mix()
        self.took_image = self.settings.damping == 1 and proposal is plain
        return None if self.took_image else proposal

    def _in_trouble(self) -> bool:
        """Whether any sample needs watching between the loop's checks."""
        return bool(np.count_nonzero(self.unruly) or np.count_nonzero(self.safeguard.resting))

    def _watched_step(self, evaluation: Evaluation, plain: Tensor, periodic: bool) -> Tensor:
        self.unruly |= ~(evaluation.norm <= SHARP_RISE * self.norm)
        self.norm, proposal = evaluation.norm, plain
        if periodic:
            proposal = self.secants.mix()
        elif np.count_nonzero(self.unruly & evaluation.active):
            proposal = self.secants.mix(only=self.unruly)
        return self.safeguard.vet(evaluation, proposal, plain, self.count)

    def _plain_step(self, evaluation: Evaluation) -> Tensor:
        if self.settings.damping == 1:
            return evaluation.fz
        return torch.add(evaluation.z, evaluation.residual, alpha=self.settings.damping)
