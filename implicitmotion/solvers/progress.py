"""Each sample's standing in a solve.

It is kept in NumPy, where a decision on a few numbers costs a fraction of a torch call and never
waits for a device.
"""

import numpy as np
import torch

from implicitmotion.solvers.solution import Status
from implicitmotion.solvers.stop import Stop

TINY = 1e-150  # Keeps 0 / 0 away, far below any norm that matters.


class Progress:
    """Judges every evaluation afresh, so that a sample can lose its convergence again.

    Args:
        norm, size: (B,) `|f(z) - z|` and `|f(z)|` at the start.
        precision: The dtype that `f` computes in.
        retries: How many non-finite evaluations in a row a sample survives, the first evaluation aside.

    Attributes:
        active: (B,) samples that are still moving.
        at_best: (B,) samples whose latest evaluation is their best so far.
    """

    def __init__(
        self, norm: np.ndarray, size: np.ndarray, stop: Stop, precision: torch.dtype, retries: int
    ) -> None:
        self.rtol, self.atol, self.retries = stop.tolerance(precision), stop.atol, retries
        self.scale = np.maximum(norm, size) + TINY
        # A fixed point at zero never meets a relative test. It counts as reached once the state and the
        # residual have both shrunk by far more than the tolerance, so a merely small one is still solved.
        self.floor = self.scale * min(self.rtol, max(self.rtol**2, torch.finfo(precision).eps))
        self.steps = np.ones(len(norm), dtype=np.int64)
        self._judge(norm, size)
        self.at_best = self.finite
        self.failures = np.where(self.finite, 0, retries + 1)
        self.active = self.finite > self.converged
        # The start is never the answer: whatever comes second replaces it.
        self.best_norm, self.best_relative = np.full(len(norm), np.inf), self.relative

    def update(self, norm: np.ndarray, size: np.ndarray) -> None:
        """Take in the next evaluation."""
        self.steps += self.active
        self._judge(norm, size)
        # The relative residual also falls, slowly, along a path that diverges; only a clear fall counts.
        self.at_best = (norm <= self.best_norm) | (self.relative + self.relative < self.best_relative)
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

    def status(self) -> np.ndarray:
        """(B,) each sample's `Status` if the solve ended now."""
        failure = np.where(self.finite, Status.MAX_STEPS.value, Status.NON_FINITE.value)
        return np.where(self.converged, Status.CONVERGED.value, failure)

    def residual(self) -> np.ndarray:
        """(B,) the best relative residual; at a fixed point of zero, relative to the start."""
        return np.where(self._vanished, self.norm / self.scale, self.best_relative)

    def _judge(self, norm: np.ndarray, size: np.ndarray) -> None:
        self.norm, self.size = norm, size
        self.relative = norm / (size + TINY)
        self.finite = self.relative >= 0
        self._vanished = np.maximum(norm, size) <= self.floor
        met = norm <= self.atol + self.rtol * size if self.atol else self.relative <= self.rtol
        self.converged = met | self._vanished
