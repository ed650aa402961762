"""The recent steps of a solve, and the mixture of them that Anderson acceleration takes."""

import numpy as np
import torch
from torch import Tensor

from implicitmotion.solvers.evaluation import Evaluation
from implicitmotion.solvers.history import add_combination
from implicitmotion.solvers.rows import PerSample
from implicitmotion.solvers.transforms import to_host


class Secants(PerSample):
    """The last changes R in the residual r, and P in the plain step p.

    The vectors stay on the device, and their products are taken only when a mixture needs them. The least
    squares, a few numbers a sample, is float64 on the host.
    """

    buffers = ("residuals", "step_changes")

    def __init__(self, first: Evaluation, plain: Tensor, memory: int, ridge: float) -> None:
        batch, width = plain.shape
        self.memory, self.ridge = memory, ridge
        self.count = self.measured = 0  # The changes seen, and those of them that `gram` covers.
        # Row 0 holds the latest residual and the others its changes, all in units of the first one.
        self.residuals = plain.new_empty(batch, memory + 1, width)
        self.unit, self.plain = first.inverse_norm(), plain
        self.minus_unit = -self.unit
        torch.mul(first.residual, self.unit, out=self.residuals.select(1, 0))
        self.step_changes = plain.new_empty(batch, memory, width)
        self.gram, self.overlaps = np.zeros((batch, memory, memory)), np.zeros((batch, memory, 1))

    def remember(self, residual: Tensor | None, plain: Tensor) -> None:
        """Take in a step, in place of the oldest. At the last image, pass no residual: it is the step."""
        slot, latest = self.count % self.memory, self.residuals.select(1, 0)
        step_change = torch.sub(self.plain, plain, out=self.step_changes.select(1, slot))
        vector, unit = (step_change, self.minus_unit) if residual is None else (residual, self.unit)
        torch.addcmul(latest, vector, unit, value=-1, out=self.residuals.select(1, slot + 1))
        torch.mul(vector, unit, out=latest)
        self.plain, self.count = plain, self.count + 1

    def mix(self, only: np.ndarray | None = None) -> Tensor:
        """`p - P w` for the w that minimises `|r - R w|`. Samples outside the mask `only` get p."""
        used = min(self.count, self.memory)
        self._measure(used)
        weights = _solve(self.gram[:, :used, :used], self.overlaps[:, :used])[..., 0]
        if only is not None:
            weights[~only] = 0
        return add_combination(
            self.plain, torch.from_numpy(weights).to(self.plain), self.step_changes[:, :used], sign=-1
        )

    def _measure(self, used: int) -> None:
        """Bring `R^T R` and `R^T r` up to date, from the products of the new changes alone."""
        first = self.measured % self.memory
        last = first + self.count - self.measured
        new = slice(first, last) if last <= self.memory else slice(0, self.memory)
        self.measured = self.count
        changes = self.residuals[:, new.start + 1 : new.stop + 1]
        products = to_host(torch.bmm(changes, self.residuals[:, : used + 1].mT))
        products[~np.isfinite(products)] = 0  # The safeguard deals with such a sample.
        with_changes = products[:, :, 1:]
        self.gram[:, :used, new] = with_changes.swapaxes(1, 2)
        self.gram[:, new, :used] = with_changes
        diagonal = np.einsum("bii->bi", self.gram)[:, new]
        diagonal *= 1 + self.ridge
        diagonal += torch.finfo(self.plain.dtype).tiny  # For a change of exactly zero.
        # The residual has fallen by the sum of the new changes.
        self.overlaps[:, :used, 0] -= with_changes.sum(1)
        self.overlaps[:, new, 0] = products[:, :, 0]


def _solve(gram: np.ndarray, overlaps: np.ndarray) -> np.ndarray:
    try:
        return np.linalg.solve(gram, overlaps)
    except np.linalg.LinAlgError:
        # After an overflow one sample's system can be singular. torch is slower, but solves the others.
        return to_host(torch.linalg.solve_ex(torch.from_numpy(gram), torch.from_numpy(overlaps)).result)
