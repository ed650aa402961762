"""Falling back on plain iteration when acceleration fails."""

import numpy as np
import torch
from torch import Tensor

from implicitmotion.solvers.evaluation import Evaluation
from implicitmotion.solvers.rows import PerSample

PATIENCE = 5  # A sample has stalled if this many steps cut its residual by less than a tenth.
SHORT_REST = 4
FIRST_RETREAT = 48


class Safeguard(PerSample):
    """Makes an accelerated solver reach whatever plain iteration reaches, sample by sample.

    A sample that stalls takes a few plain steps where it is, provided that it has gained ground since
    it last stalled. If it has not, or if it meets NaN, it retreats: it takes up plain iteration's own path
    from the start, where it last left it. Each retreat is longer, so in the end that path is followed
    as far as needed. A retreat is cut short while the path diverges.

    Args:
        norm: (B,) the first residual's norm.
        plain: (B, N) the first plain step.
        period: The steps from one accelerated step to the next.
    """

    def __init__(self, norm: np.ndarray, plain: Tensor, period: int) -> None:
        self.patience = PATIENCE + period - 1
        self.path = plain  # The furthest point known on plain iteration's path.
        self.target = 0.9 * norm
        self.ground = 0.3 * norm  # A stall above this residual means a retreat.
        self.ceiling = norm  # Plain steps end at a residual above this.
        self.gained_at = np.zeros(len(norm), dtype=np.int64)  # The step from which patience is counted.
        self.resting = np.zeros_like(self.gained_at)  # Plain steps still to take.
        self.retreats = np.zeros_like(self.gained_at)
        self.on_path = np.zeros(len(norm), dtype=bool)

    def vet(self, evaluation: Evaluation, accelerated: Tensor, plain: Tensor, step: int) -> Tensor:
        """Each sample's next point: its accelerated step, its plain step or a point on the plain path."""
        norm = evaluation.norm
        gained = norm < self.target
        if np.count_nonzero(gained) == len(norm) and not np.count_nonzero(self.resting):
            self.target = 0.9 * norm
            self.gained_at.fill(step)
            return accelerated
        self.target = np.where(gained, 0.9 * norm, self.target)
        self.gained_at[gained] = step
        impatient = self.gained_at <= step - self.patience
        troubled = (impatient | (self.resting > 0) | np.isnan(norm)) & evaluation.active
        if not np.count_nonzero(troubled):
            return accelerated

        failed = troubled & np.isnan(norm)
        rested = troubled & (self.resting > 0) & ~failed
        stalled = troubled & ~rested
        retreating = stalled & (failed | (self.target >= self.ground))
        self.path = _choose(evaluation, rested & self.on_path, plain, self.path)

        self.resting = np.where(rested, (self.resting - 1) * (norm < self.ceiling), self.resting)
        spell = np.where(retreating, FIRST_RETREAT * 2 ** np.minimum(self.retreats, 20), SHORT_REST)
        self.resting = np.where(stalled, spell, self.resting)
        self.on_path = np.where(stalled, retreating, self.on_path)
        self.retreats += retreating
        self.ceiling = np.where(retreating, 10 * self.ceiling, self.ceiling)
        self.ground = np.where(stalled, 0.5 * self.target, self.ground)
        self.target = np.where(rested, 0.9 * norm, self.target)
        self.gained_at[troubled] = step

        fallback = _choose(evaluation, retreating, self.path, plain)
        return _choose(evaluation, self.resting > 0, fallback, accelerated)


def _choose(evaluation: Evaluation, mask: np.ndarray, chosen: Tensor, others: Tensor) -> Tensor:
    return torch.where(evaluation.column(mask), chosen, others) if np.count_nonzero(mask) else others
