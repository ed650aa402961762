"""The recent steps of a solve, and the mixture of them that Anderson acceleration takes."""

import numpy as np
import torch
from torch import Tensor

from implicitmotion.solvers.evaluation import Evaluation
from implicitmotion.solvers.history import add_combination
from implicitmotion.solvers.rows import PerSample, Survivors
from implicitmotion.solvers.transforms import to_host


class Secants(PerSample):
    """The last changes R in the residual r, and P in the plain step p.

    The vectors stay on the device, and their products are taken only when a mixture needs them. The least
    squares, a few numbers a sample, is float64 on the host.
    """

    buffers = ("vectors",)

    def __init__(self, first: Evaluation, plain: Tensor, memory: int, ridge: float) -> None:
        batch, width = plain.shape
        self.memory, self.ridge, self.plain = memory, ridge, plain
        self.count = self.measured = 0  # The changes seen, and those of them that `gram` covers.
        # A residual, then R, then P. The latest residual is in the row `latest`, which may be one of P's.
        self.vectors = plain.new_empty(batch, 1 + 2 * memory, width)
        self.rows, self.latest = self.vectors.unbind(1), 0
        self.rows[0].copy_(first.residual)
        # R is kept in units of the first residual only where its squares could leave float32's range.
        extreme = (first.norm > 1e12) | ((first.norm < 1e-6) & (first.norm > 0))
        self.unit = 1 / np.where(extreme, first.norm, 1.0)
        self.rescale = first.column(self.unit) if np.count_nonzero(extreme) else None
        self.gram, self.overlaps = np.zeros((batch, memory, memory)), np.zeros((batch, memory, 1))

    def keep(self, survivors: Survivors) -> None:
        super().keep(survivors)
        self.rows = self.vectors.unbind(1)

    def remember(self, evaluation: Evaluation, plain: Tensor, at_image: bool) -> None:
        """Take in a step, in place of the oldest. `at_image` says that it went to the last `f(z)` itself."""
        slot, rows = 1 + self.count % self.memory, self.rows
        step = torch.sub(plain, self.plain, out=rows[self.memory + slot])
        if at_image and self.memory > 1:
            torch.sub(step, rows[self.latest], out=rows[slot])
            self.latest = self.memory + slot
        else:
            torch.sub(evaluation.residual, rows[self.latest], out=rows[slot])
            rows[0].copy_(evaluation.residual)
            self.latest = 0
        if self.rescale is not None:
            rows[slot].mul_(self.rescale)
        self.plain, self.count = plain, self.count + 1

    def mix(self, only: np.ndarray | None = None) -> Tensor:
        """`p - P w` for the w that minimises `|r - R w|`. Samples outside the mask `only` get p."""
        used = min(self.count, self.memory)
        self._measure(used)
        weights = _solve(self.gram[:, :used, :used], self.overlaps[:, :used])[..., 0]
        if only is not None:
            weights[~only] = 0
        steps = self.vectors.narrow(1, 1 + self.memory, used)
        return add_combination(self.plain, torch.from_numpy(weights).to(self.plain), steps, sign=-1)

    def _measure(self, used: int) -> None:
        """Bring `R^T R` and `R^T r` up to date, from the products of the new changes alone."""
        first = self.measured % self.memory
        last = first + self.count - self.measured
        new = slice(first, last) if last <= self.memory else slice(0, self.memory)
        self.measured = self.count
        if self.latest:
            self.rows[0].copy_(self.rows[self.latest])
        changes = self.vectors.narrow(1, 1 + new.start, new.stop - new.start)
        products = to_host(torch.bmm(changes, self.vectors.narrow(1, 0, 1 + used).mT))
        products[~np.isfinite(products)] = 0  # The safeguard deals with such a sample.
        with_changes = products[:, :, 1:]
        self.gram[:, :used, new] = with_changes.swapaxes(1, 2)
        self.gram[:, new, :used] = with_changes
        diagonal = np.einsum("bii->bi", self.gram)[:, new]
        diagonal *= 1 + self.ridge
        diagonal += torch.finfo(self.plain.dtype).tiny  # For a change of exactly zero.
        # The residual has moved by the sum of the new changes.
        if new.stop - new.start < used:
            self.overlaps[:, :used, 0] += with_changes.sum(1)
        self.overlaps[:, new, 0] = products[:, :, 0] * self.unit[:, None]


def _solve(gram: np.ndarray, overlaps: np.ndarray) -> np.ndarray:
    try:
        return np.linalg.solve(gram, overlaps)
    except np.linalg.LinAlgError:
        # After an overflow one sample's system can be singular. torch is slower, but solves the others.
        return to_host(torch.linalg.solve_ex(torch.from_numpy(gram), torch.from_numpy(overlaps)).result)
