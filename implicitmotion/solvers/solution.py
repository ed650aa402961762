"""What a solve returns, and what it raises."""

from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

from torch import Tensor

from implicitmotion.solvers.internals import outside_transforms, pytree, unwrap


class Status(IntEnum):
    """Why a sample stopped. Compare with a solution's tensor: `solution.status == Status.MAX_STEPS`."""

    CONVERGED = 0
    MAX_STEPS = 1
    NON_FINITE = 2


class LatestAdjoint:
    """Where a backward pass leaves its own solve. All are equal, so that pytree structures match."""

    solution: "Solution | None" = None  # noqa: UP037

    def __eq__(self, other: object) -> bool:
        return isinstance(other, LatestAdjoint)

    def __hash__(self) -> int:
        return 0


@dataclass(eq=False)
class Solution:
    """A fixed point, with the evidence for it. It is a pytree. With `batched=False`, B is 1.

    Attributes:
        value: The state, in the structure of `z0`. A sample that did not converge gives its best iterate.
        status: (B,) a `Status` for each sample.
        steps: (B,) the evaluations of `f` that the solver spent on each sample.
        residual: (B,) `|f(z) - z| / |f(z)|` at the solver's best evaluation.
        iterates: One state for each step named in `record`.
        trace: (B, evaluations) the residual at every step, if it was asked for.
        absolute_trace: Likewise `|f(z) - z|`.
        aux: What else `f` returns at `value`, with `has_aux=True`.
    """

    value: Any
    status: Tensor
    steps: Tensor
    residual: Tensor
    iterates: tuple[Any, ...] = ()
    trace: Tensor | None = None
    absolute_trace: Tensor | None = None
    aux: Any = None
    differentiable_residual: Tensor | None = field(default=None, repr=False)
    # The graph holds this and not the solution, which would be a cycle that keeps both alive.
    latest_adjoint: LatestAdjoint | None = field(default=None, repr=False)

    @property
    def converged(self) -> Tensor:
        """(B,) whether each sample met the tolerance."""
        return self.status == Status.CONVERGED.value

    @property
    def residual_loss(self) -> Tensor:
        """(B,) the relative residual of the last differentiable evaluation: a loss for convergence."""
        return self.residual if self.differentiable_residual is None else self.differentiable_residual

    @property
    def adjoint(self) -> Solution | None:
        """The linear solve of `IFT`'s latest backward pass, or None before there has been one."""
        return None if self.latest_adjoint is None else self.latest_adjoint.solution


def _flatten(solution: Solution) -> tuple[list[Any], Any]:
    parts = {name: part for name, part in vars(solution).items() if part is not None}
    adjoint = parts.pop("latest_adjoint", None)
    return list(parts.values()), (tuple(parts), adjoint)


def _flatten_with_keys(solution: Solution) -> tuple[list[Any], Any]:
    parts, context = _flatten(solution)
    return [(pytree.GetAttrKey(name), part) for name, part in zip(context[0], parts, strict=True)], context


pytree.register_pytree_node(
    Solution,
    _flatten,
    lambda parts, context: Solution(**dict(zip(context[0], parts, strict=True)), latest_adjoint=context[1]),
    serialized_type_name="implicitmotion.Solution",
    to_dumpable_context=lambda context: list(context[0]),
    from_dumpable_context=lambda names: (tuple(names), None),
    flatten_with_keys_fn=_flatten_with_keys,
)


class ConvergenceError(RuntimeError):
    """A strict solve failed. `solution` holds each sample's status and best iterate."""

    def __init__(self, message: str, solution: Solution) -> None:
        super().__init__(message)
        self.solution = solution

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (str(self), self.solution)


def describe_failure(solution: Solution) -> str:
    """Which samples failed and how, as a clause for a message."""
    clauses = []
    with outside_transforms():
        status, steps, residual = (
            unwrap(part)[0].flatten() for part in (solution.status, solution.steps, solution.residual)
        )
        for failure in (Status.MAX_STEPS, Status.NON_FINITE):
            if not len(rows := (status == failure.value).nonzero()[:, 0]):
                continue
            who = f"{len(rows)} of {len(status)} samples (first: row {int(rows[0])})"
            how = f"did not converge in {int(steps.max())} steps, with residuals up to {residual[rows].max():.1e}"
            clauses.append(f"{who} {how if failure is Status.MAX_STEPS else 'became NaN or infinite'}")
    return " and ".join(clauses)
