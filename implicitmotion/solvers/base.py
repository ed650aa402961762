"""What a solver has to provide."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, ClassVar

from torch import Tensor

from implicitmotion.solvers.evaluation import Evaluation
from implicitmotion.solvers.rows import PerSample

if TYPE_CHECKING:
    from implicitmotion.solvers.loop import Loop


class Run(PerSample, ABC):
    """A solver's memory during one solve. Keep per-sample tensors and arrays as attributes, batch first."""

    @abstractmethod
    def propose(self, evaluation: Evaluation) -> Tensor | None:
        """The (B, N) point to evaluate next, or None for `f(z)` itself, which saves a copy.

        Each row must depend on that sample alone. The loop ignores the rows of finished samples.
        """


class Solver(ABC):
    """A solver's settings. It holds nothing of any solve, so layers and threads can share one.

    A solver only proposes points. The budget, stopping, finiteness and compaction belong to the loop.
    """

    damping: float = 1.0
    """The share of `f(z) - z` added to the last point when the budget ends while a sample still improves."""

    extrapolates: ClassVar[bool] = True
    """Whether a step can be far longer than the residual, so that the loop must watch for runaways."""

    retries: ClassVar[int] = 0
    """How many non-finite evaluations in a row the solver can back away from."""

    @abstractmethod
    def start(self, first: Evaluation) -> Run:
        """Set up a solve. The run's first `propose` gets this same evaluation."""

    def drive(self, loop: "Loop") -> None:
        """Step the loop until it has finished. Override this only to wrap code with a loop of its own."""
        run = self.start(loop.latest)
        while not loop.finished:
            loop.step(loop.propose(run), run)
