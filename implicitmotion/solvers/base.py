"""What a solver sees of a step, and what it has to provide."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, Self

import torch
from torch import Tensor

from implicitmotion.solvers.control import Carried, everywhere
from implicitmotion.solvers.state import State
from implicitmotion.solvers.stop import Stop

# Outside this range the squares inside a float32 norm may underflow or overflow.
SMALLEST_SAFE, LARGEST_SAFE = 1e-9, 1e15


class Evaluation(Carried):
    """One evaluation of `f`, as (B, N) matrices in float32 at least, which a solver must not modify.

    Attributes:
        step: The evaluations so far. In a traced loop it is right only up to a multiple of `Solver.period`.
        linear: Whether `f` is known to be affine, as an adjoint system is.
        active: (B, 1) the samples that have not finished.
    """

    active: Tensor

    def __init__(self, point: State, image: State, step: int, linear: bool) -> None:
        self.point, self.image, self.step, self.linear, self.layout = point, image, step, linear, point.layout
        self._residual: Tensor | None = None
        self._measures: tuple[Tensor, Tensor, Tensor | None] | None = None

    @property
    def z(self) -> Tensor:
        """The point."""
        return self.point.matrix

    @property
    def fz(self) -> Tensor:
        """Its image `f(z)`."""
        return self.image.matrix

    @property
    def residual(self) -> Tensor:
        """`f(z) - z`."""
        if self._residual is None:
            self._residual = self.image.matrix - self.point.matrix
        return self._residual

    def measure(self) -> tuple[Tensor, Tensor, Tensor | None]:
        """(B, 1) `|f(z) - z|`, `|f(z)|`, and a unit that keeps squares in range: None if 1 does for all."""
        if self._measures is None:
            residual, image, layout = self.residual, self.image.matrix, self.layout
            if residual.requires_grad:
                residual, image = residual.detach(), image.detach()
            norm, size, unit = layout.norm(residual), layout.norm(image), None
            both = norm + size
            usual = both == both.clamp(SMALLEST_SAFE, LARGEST_SAFE)
            if not everywhere(usual):
                peak = layout.total((residual.abs() + image.abs()).amax(dim=1, keepdim=True))
                exponent = peak.clamp_min(torch.finfo(peak.dtype).tiny).log2().floor()
                unit = torch.where(usual, 1.0, 0.5**exponent)  # A power of two scales without rounding.
                norm, size = layout.norm(residual * unit) / unit, layout.norm(image * unit) / unit
            self._measures = norm, size, unit
        return self._measures

    def length(self, matrix: Tensor) -> Tensor:
        """(B, 1) the norm of each sample of a matrix, at any scale of the problem. It has no gradient."""
        unit, matrix = self.measure()[2], matrix.detach() if matrix.requires_grad else matrix
        return self.layout.norm(matrix) if unit is None else self.layout.norm(matrix * unit) / unit

    def map(self, change: Callable[[Tensor], Tensor]) -> Self:
        return type(self)(self.point.map(change), self.image.map(change), self.step, self.linear)


class Run(Carried, ABC):
    """A solver's memory during one solve. Keep per-sample tensors as attributes, batch first.

    To be traced, it must keep whatever changes after its first proposal in tensors of fixed shapes.
    """

    @abstractmethod
    def propose(self, evaluation: Evaluation) -> Tensor | None:
        """The (B, N) point to evaluate next, or None for `f(z)` itself, which saves a copy.

        Each row must depend on that sample alone. The loop ignores the rows of finished samples.
        """


class Solver(ABC):
    """A solver's settings. It holds nothing of any solve, so layers and threads can share one.

    A solver only proposes points. The budget, stopping, finiteness and compaction belong to the loop.

    Attributes:
        damping: The share of `f(z) - z` added to the last point when the budget ends while it still improves.
        delay, period: After `delay` steps, the solver's work repeats every `period` steps.
        goal, remedy: What a `ConvergenceError` says was sought, and what to try.
    """

    damping: float = 1.0
    delay: int = 0
    period: int = 1
    goal = "fixed point"
    remedy = "Try a larger max_steps, a looser rtol, damping or another solver"

    @property
    def retries(self) -> int:
        """For how many steps in a row a sample may be outside `f`'s domain, and the solver still recover."""
        return 0

    @property
    def drives(self) -> bool:
        """Whether it has a loop of its own, in `drive`."""
        return type(self).drive is not Solver.drive

    def prepare(self, problem: Any, stop: Stop) -> Any:
        """The `Problem` that the loop evaluates. Newton's method swaps in a map with the same fixed points."""
        return problem

    @abstractmethod
    def start(self, first: Evaluation) -> Run:
        """Set up a solve. The run's first `propose` gets this same evaluation."""

    def drive(self, first: Evaluation, step: Callable[[Tensor], Evaluation | None], budget: int) -> None:  # noqa: B027
        """For code with a loop of its own: call `step(point)` until it gives None. It cannot be traced."""
