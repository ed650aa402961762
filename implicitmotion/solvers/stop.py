"""When a solve ends."""

from dataclasses import dataclass
from numbers import Integral

import torch


def check_count(name: str, value: int, least: int) -> None:
    """Refuse an option that is not a whole number of at least `least`."""
    if isinstance(value, bool) or not isinstance(value, Integral) or value < least:
        raise ValueError(f"{name} must be a whole number of at least {least}, but got {value!r}")


def check_damping(damping: float) -> None:
    """Refuse a damping that would stand still or overshoot."""
    if not 0 < damping <= 1:
        raise ValueError(f"damping must lie in (0, 1], where 1 is a full step, but got {damping!r}")


@dataclass(frozen=True)
class Stop:
    """A sample has converged when `|f(z) - z| <= atol + rtol |f(z)|`, in the L2 norm of its whole state.

    Args:
        rtol: Relative tolerance. None means 1e-4, or what half precision can reach (1.6e-2 in bfloat16).
        atol: Absolute tolerance. Leave it at zero unless the state has a known scale.
        max_steps: The most evaluations of `f` that the solver may spend.
        strict: Raise `ConvergenceError` if any sample fails. Turn it off to truncate on purpose.
        advance: A converged sample returns the plain step from the point that passed, not that point.
            The step is free and closer for a contraction, but its own residual has not been checked.
        check_every: Judge the samples only at steps 1, 2, 2 + `check_every` and so on, and at the last.
            It saves bookkeeping and waits for the device, and costs the evaluations up to the next check.
        rough: Take most of a float32 solve's steps in bfloat16, by iterative refinement. Every tenth step and
            the last ones are in float32, and verify the answer.

    Example:
        >>> Stop().tolerance(torch.float32)
        0.0001
    """

    rtol: float | None = None
    atol: float = 0.0
    max_steps: int = 100
    strict: bool = True
    advance: bool = False
    check_every: int = 1
    rough: bool = False

    def __post_init__(self) -> None:
        for name, value in (("rtol", self.rtol), ("atol", self.atol)):
            if value is not None and not 0 <= value < float("inf"):
                raise ValueError(f"{name} must be finite and not negative, but got {value!r}")
        check_count("max_steps", self.max_steps, 1)
        check_count("check_every", self.check_every, 1)

    def tolerance(self, precision: torch.dtype) -> float:
        """The relative tolerance in force when `f` computes in `precision`."""
        return max(1e-4, 2 * torch.finfo(precision).eps) if self.rtol is None else self.rtol
