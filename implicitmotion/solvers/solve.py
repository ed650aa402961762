"""A whole solve: the first evaluation, the loop, and the evidence for its answer."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from implicitmotion.solvers.base import Solver
from implicitmotion.solvers.evaluation import Evaluation
from implicitmotion.solvers.loop import Loop, evaluate
from implicitmotion.solvers.problem import Problem
from implicitmotion.solvers.progress import Progress
from implicitmotion.solvers.solution import Solution
from implicitmotion.solvers.state import Leaves
from implicitmotion.solvers.stop import Stop


def solve(
    problem: Problem,
    solver: Solver,
    stop: Stop,
    record: Sequence[int] = (),
    compact: bool = False,
    trace: bool = False,
    first: Evaluation | None = None,
    spent: np.ndarray | None = None,
    compacted: bool = False,
) -> Solution:
    """Solve without gradients, and without raising on failure. The states come back as lists of tensors.

    Args:
        first: The evaluation to go on from, if the caller has one.
        spent: (B,) the evaluations that led to it. They count in `steps`, and against the budget.
        compacted: Whether samples were dropped on the way to it.
    """
    start, batch = problem.layout.start, problem.layout.batch
    if batch == 0:
        counts, residual = start[0].new_zeros(0, dtype=torch.int64), start[0].new_zeros(0)
        no_steps = residual.view(0, 0) if trace else None
        return Solution(start, counts, counts, residual, (start,) * len(record), no_steps, no_steps)

    first = first or first_evaluation(problem)
    rest = stop if spent is None else replace(stop, max_steps=stop.max_steps - int(spent.max()))
    with torch.no_grad():
        loop = Loop(problem, first, solver, rest, record, compact)
        del first
        if not loop.finished:
            solver.drive(loop)
        value = loop.answer()
        if spent is not None:
            loop.progress.steps += spent
        compacted |= problem.rows is not None
        coupled = compacted and _rows_are_coupled(problem, value, loop.progress, stop)
    if compacted:
        problem.select(None)
    if coupled:
        return solve(problem, solver, stop, record, compact=False, trace=trace)
    if compacted:
        problem.note_independence(loop.progress.steps)
    if len(loop.history) == 1:
        value = [leaf.clone() for leaf in value]  # Or it could be the caller's own z0.

    progress, device = loop.progress, value[0].device
    dtype = torch.promote_types(value[0].dtype, torch.float32)
    solution = Solution(
        value=value,
        status=torch.as_tensor(progress.status(), device=device),
        steps=torch.as_tensor(progress.steps, device=device),
        residual=torch.as_tensor(progress.residual(), dtype=dtype, device=device),
        iterates=tuple(loop.recorded.get(step, value) for step in record),
    )
    if trace:
        traces = torch.as_tensor(np.stack(loop.history, axis=2), dtype=dtype, device=device)
        solution.trace, solution.absolute_trace = traces
    return solution


def first_evaluation(problem: Problem) -> Evaluation:
    """Evaluate the start in the caller's grad mode.

    Autocast and `parametrize.cached` keep the weights that they compute first. Computed under `no_grad`,
    those would give no gradient in the differentiable evaluations after the solve.
    """
    start = problem.layout.start
    versions = [0 if leaf.is_inference() else leaf._version for leaf in start]
    first = evaluate(problem, start, problem.layout.batch)
    if versions != [0 if leaf.is_inference() else leaf._version for leaf in start]:
        raise ValueError(
            "f changed its state in place, which hides the residual. Write z = z + x, not z += x."
        )
    return first


def _rows_are_coupled(problem: Problem, value: Leaves, progress: Progress, stop: Stop) -> bool:
    """Whether the first and last samples to converge stop being fixed points in each other's company.

    A dropped sample is never judged again, which is sound only if the rows are independent.
    """
    converged = np.flatnonzero(progress.converged)
    if len(converged) == 0:
        return False
    by_steps = converged[np.argsort(progress.steps[converged], kind="stable")]
    rows = np.unique(by_steps[[0, -1]])[::-1].copy()
    problem.select(rows)
    index = torch.as_tensor(rows, device=value[0].device)
    again = evaluate(problem, [leaf[index] for leaf in value], len(rows))
    rounding = 8 * torch.finfo(problem.layout.precision).eps * again.size
    allowed = np.maximum(progress.atol + progress.rtol * again.size, progress.floor[rows])
    slack = 4 if stop.advance else 1.1  # One step on, even a contraction's residual may have risen a little.
    return not np.all(again.norm <= slack * allowed + rounding)
