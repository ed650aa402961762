"""Each sample's standing in a solve.

It is kept in NumPy, where a decision on a few numbers costs a fraction of a torch call and never
waits for a device.
"""

import numpy as np
import torch

from implicitmotion.solvers.base import Solver
from implicitmotion.solvers.solution import Status
from implicitmotion.solvers.stop import Stop

TINY = 1e-150  # Keeps 0 / 0 away, far below any norm that matters.


class Progress:
    """Judges every evaluation afresh, so that a sample can lose its convergence again.

    Args:
        norm, size: (B,) `|f(z) - z|` and `|f(z)|` at the start.
        precision: The dtype that `f` computes in.

    Attributes:
        active: (B,) samples that are still moving.
        at_best: (B,) samples whose latest evaluation is their best so far.
    """

    relative: np.ndarray
    finite: np.ndarray
    converged: np.ndarray

    def __init__(
        self, norm: np.ndarray, size: np.ndarray, stop: Stop, precision: torch.dtype, solver: Solver
    ) -> None:
        self.rtol, self.atol, self.retries = stop.tolerance(precision), stop.atol, solver.retries
        self._extrapolates, self._rounding = solver.extrapolates, min(torch.finfo(precision).eps, 1e-7)
        self.scale = np.maximum(norm, size) + TINY
        self._peak = self._on_the_way = norm
        # A fixed point at zero never meets a relative test. It counts as reached once the state and the
        # residual have both shrunk by far more than the tolerance, so a merely small one is still solved.
        self.floor = self.scale * min(self.rtol, max(self.rtol**2, torch.finfo(precision).eps))
        self.steps = np.ones(len(norm), dtype=np.int64)
        self._judge(norm, size, norm / (size + TINY))
        self.at_best = self.finite
        self.failures = np.where(self.finite, 0, self.retries + 1)
        self.active = self.finite > self.converged
        # The start is never the answer: whatever comes second replaces it.
        self.best_norm, self.best_relative = np.full(len(norm), np.inf), self.relative
        # The watch for runaways needs the second residual, which the short cut would not show it.
        self._all_improving = not solver.extrapolates and np.count_nonzero(self.active) == len(norm)

    def update(self, norm: np.ndarray, size: np.ndarray, steps: int) -> None:
        """Take in an evaluation, that many steps after the last."""
        self.steps += self.active if steps == 1 else steps * self.active
        relative = norm / (size + TINY)
        if self._all_improving and self._all_improve_again(norm, size, relative):
            self.norm, self.size, self.relative = norm, size, relative
            self.best_norm, self.best_relative = norm, relative
            return
        self._judge(norm, size, relative)
        # The relative residual also falls, slowly, along a path that diverges; only a clear fall counts.
        self.at_best = (norm <= self.best_norm) | (self.relative + self.relative < self.best_relative)
        if self._extrapolates:
            self._disqualify_runaways()
        self.best_norm = np.where(self.at_best, norm, self.best_norm)
        if np.count_nonzero(self.converged):
            self.at_best |= self.converged
            self.best_norm[self.converged] = np.inf
        self.best_relative = np.where(self.at_best, self.relative, self.best_relative)
        self.active = ~self.converged
        if np.count_nonzero(self.finite) < len(norm):
            self.failures = np.where(self.finite, 0, self.failures + 1)
            self.active &= self.failures <= self.retries
        else:
            self.failures.fill(0)
        self._all_improving = np.count_nonzero(self.at_best > self.converged) == len(norm)

    def status(self) -> np.ndarray:
        """(B,) each sample's `Status` if the solve ended now."""
        failure = np.where(self.finite, Status.MAX_STEPS.value, Status.NON_FINITE.value)
        return np.where(self.converged, Status.CONVERGED.value, failure)

    def residual(self) -> np.ndarray:
        """(B,) the best relative residual; at a fixed point of zero, relative to the start."""
        return np.where(self._vanished, self.norm / self.scale, self.best_relative)

    def _disqualify_runaways(self) -> None:
        """Refuse points that meet the relative test only by being huge, as `f(z) = z + 1` does far out.

        The residual, with its rounding error, must also be small beside the start, or beside the largest
        residual on the way. One that lasted a single step may be an overshoot, and counts for a tenth.
        """
        before, self._on_the_way = self._on_the_way, np.where(self.relative <= 1, self.norm, 0)
        lasting = np.minimum(self._on_the_way, np.maximum(before, self._on_the_way / 10))
        self._peak = np.maximum(self._peak, lasting)
        if np.count_nonzero(self.converged):
            limit = self.atol + 10 * self.rtol * self.scale + max(100 * self.rtol, 0.01) * self._peak
            runaway = self.converged & (self.norm + self._rounding * self.size > limit)
            self.converged, self.at_best = self.converged & ~runaway, self.at_best & ~runaway

    def _all_improve_again(self, norm: np.ndarray, size: np.ndarray, relative: np.ndarray) -> bool:
        """The usual step, in which no verdict changes. Spotting it halves the bookkeeping."""
        unmet = norm > self.atol + self.rtol * size if self.atol else relative > self.rtol
        return np.count_nonzero(unmet & (norm <= self.best_norm) & (norm > self.floor)) == len(norm)

    def _judge(self, norm: np.ndarray, size: np.ndarray, relative: np.ndarray) -> None:
        self.norm, self.size, self.relative = norm, size, relative
        self.finite = self.relative >= 0
        self._vanished = np.maximum(norm, size) <= self.floor
        met = norm <= self.atol + self.rtol * size if self.atol else self.relative <= self.rtol
        self.converged = met | self._vanished
