"""What a backward mode has to provide."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor

from implicitmotion.solvers import Problem, Solution, Solver, Stop
from implicitmotion.solvers.loop import solve
from implicitmotion.solvers.solution import LatestAdjoint


class Attached(NamedTuple):
    """A state with its gradient rule. Each state is a list of tensors.

    Attributes:
        value: The differentiable state.
        point, image: `z` and `f(z)` of the last differentiable evaluation, for `residual_loss`.
        adjoint: Where the backward pass will put its own solve, if it has one.
    """

    value: list[Tensor]
    point: list[Tensor]
    image: list[Tensor]
    adjoint: LatestAdjoint | None = None


class Backward(ABC):
    """A rule that gives a gradient to a state found without one."""

    def solve(
        self, f: Problem, solver: Solver, stop: Stop, record: Sequence[int], compact: bool, trace: bool
    ) -> Solution:
        """Run the solve. Only a rule that differentiates the steps themselves needs a say in that."""
        return solve(f, solver, stop, record, compact, trace)

    @abstractmethod
    def attach(self, f: Problem, state: list[Tensor], stop: Stop) -> Attached:
        """Make the detached `state` differentiable by evaluating `f(state)`. `stop` is the solve's."""

    def for_iterates(self) -> Backward | None:
        """The rule for recorded iterates, or None for one plain evaluation.

        An iterate is no fixed point, so a rule that assumes one must not return itself.
        """
        return None
