"""What a solve returns, and what it raises."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

import torch
from torch import Tensor

from implicitmotion.solvers.rows import interleave
from implicitmotion.solvers.state import Leaves, relative_distance


class Status(IntEnum):
    """Why a sample stopped. Compare with a solution's tensor: `solution.status == Status.MAX_STEPS`."""

    CONVERGED = 0
    MAX_STEPS = 1
    NON_FINITE = 2


@dataclass(eq=False)
class Solution:
    """A fixed point, with the evidence for it. With `batched=False`, B is 1.

    Attributes:
        value: The state, in the structure of `z0`. A sample that did not converge gives its best iterate.
        status: (B,) a `Status` for each sample.
        steps: (B,) the evaluations of `f` that the solver spent on each sample.
        residual: (B,) `|f(z) - z| / |f(z)|` at the solver's best evaluation.
        iterates: One state for each step named in `record`.
        trace: (B, evaluations) the residual at every step, if it was asked for.
        absolute_trace: Likewise `|f(z) - z|`.
    """

    value: Any
    status: Tensor
    steps: Tensor
    residual: Tensor
    iterates: tuple[Any, ...] = ()
    trace: Tensor | None = None
    absolute_trace: Tensor | None = None
    last_evaluation: tuple[Leaves, Leaves] | None = field(default=None, repr=False)
    # The graph holds this list and not the solution, which would be a cycle that keeps both alive.
    adjoints: list[Solution] = field(default_factory=list, repr=False)

    @property
    def converged(self) -> Tensor:
        """(B,) whether each sample met the tolerance."""
        return self.status == Status.CONVERGED.value

    @property
    def residual_loss(self) -> Tensor:
        """(B,) the relative residual of the last differentiable evaluation: a loss for convergence."""
        if self.last_evaluation is None:
            return self.residual
        return relative_distance(*self.last_evaluation, batch=len(self.status))

    @property
    def adjoint(self) -> Solution | None:
        """The linear solve of `IFT`'s latest backward pass, or None before there has been one."""
        return self.adjoints[-1] if self.adjoints else None


def merge_solutions(parts: Sequence[Solution], rows: Tensor, batch: int) -> Solution:
    """One solution from those of the groups that make up `rows`. Any other row counts as not finite."""
    leaves = zip(*(part.value for part in parts), strict=True)
    return Solution(
        value=tuple(interleave(pieces, rows, batch) for pieces in leaves),
        status=interleave([part.status for part in parts], rows, batch, Status.NON_FINITE.value),
        steps=interleave([part.steps for part in parts], rows, batch),
        residual=interleave([part.residual for part in parts], rows, batch, torch.nan),
    )


class ConvergenceError(RuntimeError):
    """A strict solve failed. `solution` holds each sample's status and best iterate."""

    def __init__(self, message: str, solution: Solution) -> None:
        super().__init__(message)
        self.solution = solution

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (str(self), self.solution)


def describe_failure(solution: Solution) -> str:
    """Which samples failed and how, as a clause for an error message."""
    clauses = []
    for status in (Status.MAX_STEPS, Status.NON_FINITE):
        rows = torch.nonzero(solution.status == status.value)[:, 0]
        if len(rows) == 0:
            continue
        who = f"{len(rows)} of {len(solution.status)} samples (first: row {int(rows[0])})"
        if status is Status.NON_FINITE:
            clauses.append(f"{who} became NaN or infinite")
        else:
            steps, worst = int(solution.steps[rows].max()), float(solution.residual[rows].max())
            clauses.append(f"{who} did not converge in {steps} steps, with residuals up to {worst:.1e}")
    return " and ".join(clauses)
