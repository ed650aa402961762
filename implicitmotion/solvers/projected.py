"""Any solver, with its iterates kept inside a set."""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from implicitmotion.solvers.base import Evaluation, Run, Solver
from implicitmotion.solvers.problem import Problem
from implicitmotion.solvers.stop import Stop


class Projected(Solver):
    """Project every point that a solver proposes, so that `f` sees no state outside a convex set.

    Extrapolation leaves a set even where `f` maps into it. The start and the fixed point must lie inside.
    The projection steers the search alone: a constraint that is to shape the answer belongs in `f` too.

    Args:
        solver: The solver that proposes.
        project: Maps a state to the nearest one in the set, sample by sample.

    Example:
        >>> import torch
        >>> from implicitmotion import fixed_point
        >>> from implicitmotion.solvers import Anderson
        >>> step = lambda z: (z - 0.1 * (z - torch.tensor([2.0, -1.0]))).relu()
        >>> fixed_point(step, torch.ones(1, 2), solver=Projected(Anderson(), torch.relu)).value.round(decimals=2)
        tensor([[2., 0.]])
    """

    def __init__(self, solver: Solver, project: Callable[[Any], Any]) -> None:
        if not isinstance(solver, Solver) or solver.drives:
            raise TypeError(
                f"Projected needs a solver that proposes its points one by one, such as Anderson(), not {solver!r}"
            )
        self.solver, self.project = solver, project
        self.damping, self.delay, self.period = solver.damping, solver.delay, solver.period

    def __repr__(self) -> str:
        return f"Projected({self.solver!r}, {self.project!r})"

    @property
    def retries(self) -> int:
        return self.solver.retries

    def prepare(self, problem: Problem, stop: Stop) -> Problem:
        if problem.linear:
            raise TypeError(
                "Projected cannot solve IFT's adjoint system, whose answer need not lie in the set."
            )
        return self.solver.prepare(problem, stop)

    def start(self, first: Evaluation) -> Run:
        return _ProjectedRun(self.solver.start(first), self.project)


class _ProjectedRun(Run):
    def __init__(self, run: Run, project: Callable[[Any], Any]) -> None:
        self.run, self.project = run, project

    def propose(self, evaluation: Evaluation) -> Tensor:
        layout, proposal = evaluation.layout, self.run.propose(evaluation)
        point = evaluation.image.leaves if proposal is None else layout.unflatten(proposal)
        return layout.flatten(layout.take(self.project(layout.pack(point)), like=point))
