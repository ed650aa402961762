"""When a solve ends."""

from dataclasses import dataclass
from numbers import Integral
from typing import Literal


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
    """A sample has converged when `|f(z) - z| <= atol + rtol |f(z)|` and nothing shows it to be far off.

    Args:
        rtol: Relative tolerance, in the L2 norm. None means 1e-4, or up to 1.6e-2 for a sample that the
            rounding of `f` is seen to have stalled.
        atol: Absolute tolerance. Leave it at zero unless the state has a known scale.
        max_steps: The most evaluations of `f` that the solver may spend.
        strict: True raises `ConvergenceError` if any sample fails. False truncates on purpose. "skip" warns,
            and passes no gradient through the samples that failed.
        advance: A converged sample returns the plain step from the point that passed, not that point.
            The step is free and closer for a contraction, but its own residual has not been checked.
        check_every: Judge the samples only at steps 1, 2, 2 + `check_every` and so on, and at the last.
            None leaves it to the solver: 4 for `Anderson()`, and 1 for the others.
    """

    rtol: float | None = None
    atol: float = 0.0
    max_steps: int = 100
    strict: bool | Literal["skip"] = True
    advance: bool = False
    check_every: int | None = None

    def __post_init__(self) -> None:
        for name, value in (("rtol", self.rtol), ("atol", self.atol)):
            if value is not None and not 0 <= value < float("inf"):
                raise ValueError(f"{name} must be finite and not negative, but got {value!r}")
        check_count("max_steps", self.max_steps, 1)
        if self.check_every is not None:
            check_count("check_every", self.check_every, 1)
        if self.strict not in (True, False, "skip"):
            raise ValueError(f"strict must be True, False or 'skip', but got {self.strict!r}")

    @property
    def tolerance(self) -> float:
        """The relative tolerance that is aimed for."""
        return 1e-4 if self.rtol is None else self.rtol
