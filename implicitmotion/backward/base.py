"""What a backward mode has to provide."""

from abc import ABC, abstractmethod
from typing import NamedTuple

from torch import Tensor

from implicitmotion.solvers import Problem, Solution, Stop


class Attached(NamedTuple):
    """A state with its gradient rule. Each state is a list of tensors.

    Attributes:
        value: The differentiable state.
        point, image: `z` and `f(z)` of the last differentiable evaluation, for `residual_loss`.
        adjoints: A list into which the backward pass will put its own solve, if it has one.
    """

    value: list[Tensor]
    point: list[Tensor]
    image: list[Tensor]
    adjoints: list[Solution] | None = None


class Backward(ABC):
    """A rule that gives a gradient to a state found without one."""

    @abstractmethod
    def attach(self, f: Problem, state: list[Tensor], stop: Stop) -> Attached:
        """Make the detached `state` differentiable by evaluating `f(state)`. `stop` is the solve's."""

    def for_iterates(self) -> Backward | None:
        """The rule for recorded iterates, or None for one plain evaluation.

        An iterate is no fixed point, so a rule that assumes one must not return itself.
        """
        return None
