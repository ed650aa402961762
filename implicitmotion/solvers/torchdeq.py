"""torchdeq's solvers in our loop, and ours in its `get_deq`. torchdeq is imported on first use."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import Tensor

from implicitmotion.solvers.anderson import Anderson
from implicitmotion.solvers.base import Evaluation, Run, Solver
from implicitmotion.solvers.broyden import Broyden
from implicitmotion.solvers.gmres import GMRES
from implicitmotion.solvers.loop import solve
from implicitmotion.solvers.plain import FixedPoint
from implicitmotion.solvers.problem import Problem
from implicitmotion.solvers.stop import Stop

_SET_BY_THE_LOOP = {"func", "x0", "max_iter", "tol", "stop_mode", "indexing", "return_final", "kwargs"}


class _Finished(Exception):
    """Breaks out of torchdeq's loop once ours has ended."""


@dataclass(frozen=True)
class TorchDEQSolver(Solver):
    """Let one of torchdeq's solvers propose the points. Stopping, status and gradients stay ours.

    It cannot drop finished samples, so `compact=True` saves nothing.

    Args:
        name: A solver in torchdeq's registry, such as "anderson", "broyden" or "fixed_point_iter".
        options: That solver's own keywords, such as `{"m": 5}`.

    Example:
        >>> from implicitmotion import fixed_point
        >>> fixed_point(torch.cos, torch.zeros(1), solver=TorchDEQSolver("broyden")).value
        tensor([0.7391])
    """

    name: str = "anderson"
    options: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        known = set(inspect.signature(self._function()).parameters) - _SET_BY_THE_LOOP
        if unknown := set(self.options) - known:
            raise TypeError(
                f"torchdeq's {self.name} has the options {sorted(known)}, but got {sorted(unknown)}. "
                "The tolerance and the budget go in Stop."
            )

    def start(self, first: Evaluation) -> Run:
        raise TypeError("torchdeq's solvers run their own loop, and cannot be stepped from outside.")

    def drive(self, first: Evaluation, step: Callable[[Tensor], Evaluation | None], budget: int) -> None:
        known = [first]  # Its first call asks for the start, which the loop has evaluated already.

        def evaluate(z: Tensor, tau: float = 1.0) -> Tensor:
            if (evaluation := known.pop() if known else step(z.clone())) is None:
                raise _Finished
            return torch.lerp(z, evaluation.fz, tau)

        with suppress(_Finished):
            self._function()(evaluate, first.z.clone(), max_iter=budget, tol=0.0, **self.options)

    def _function(self) -> Callable[..., Any]:
        from torchdeq.solver import get_solver

        try:
            return get_solver(self.name)
        except AssertionError, KeyError:
            raise ValueError(
                f"torchdeq has no solver {self.name!r}. It comes with 'anderson', 'broyden', "
                "'fixed_point_iter' and 'simple_fixed_point_iter'."
            ) from None


def register_with_torchdeq(solvers: Mapping[str, Solver] | None = None) -> tuple[str, ...]:
    """Offer solvers to torchdeq's `get_deq`, as `f_solver` or `b_solver`, and return their names.

    As is torchdeq's way, a solve that does not converge then passes without an error.

    Args:
        solvers: Names and solvers. By default all four of ours, as "implicitmotion_anderson" and so on.

    Example:
        >>> register_with_torchdeq({"long_anderson": Anderson(memory=10)})
        ('long_anderson',)
    """
    from torchdeq.solver import register_solver

    if solvers is None:
        solvers = {
            "implicitmotion_fixed_point": FixedPoint(),
            "implicitmotion_anderson": Anderson(),
            "implicitmotion_broyden": Broyden(),
            "implicitmotion_gmres": GMRES(),
        }
    for name, solver in solvers.items():
        register_solver(name, partial(_solve_for_torchdeq, solver))
    return tuple(solvers)


def _solve_for_torchdeq(
    solver: Solver,
    func: Callable[[Tensor], Tensor],
    x0: Tensor,
    max_iter: int = 50,
    tol: float = 1e-3,
    stop_mode: str = "abs",
    indexing: Sequence[int] | None = None,
) -> tuple[Tensor, list[Tensor], Any]:
    from torchdeq.solver.stat import SolverStat

    if stop_mode not in ("abs", "rel"):
        raise ValueError(f"stop_mode must be 'abs' or 'rel', but got {stop_mode!r}")
    rtol, atol = (tol, 0.0) if stop_mode == "rel" else (0.0, tol)
    solution = solve(Problem(func, x0), solver, Stop(rtol, atol, max_iter), tuple(indexing or ()), trace=True)
    assert solution.absolute_trace is not None
    statistics = SolverStat(
        abs_lowest=solution.absolute_trace.amin(dim=1),
        rel_lowest=solution.residual,
        abs_trace=solution.absolute_trace,
        rel_trace=solution.trace,
        nstep=solution.steps.to(solution.residual.dtype),
    )
    return solution.value[0], [state[0] for state in solution.iterates], statistics
