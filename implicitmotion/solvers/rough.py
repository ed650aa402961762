"""Taking most of a solve's steps in bfloat16, and verifying its answer in float32."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from implicitmotion.solvers.base import Solver
from implicitmotion.solvers.problem import Problem
from implicitmotion.solvers.rows import choose_rows
from implicitmotion.solvers.solution import Solution, Status
from implicitmotion.solvers.solve import first_evaluation, solve
from implicitmotion.solvers.state import Layout, Leaves
from implicitmotion.solvers.stop import Stop
from implicitmotion.solvers.transforms import carrying_tangents, inside_transform, to_host

ROUGH = torch.bfloat16  # It has float32's range, so no state or residual needs scaling.
_REACH = Stop().tolerance(ROUGH)
_WORTH_A_ROUND = 8  # A residual closer than this factor to its tolerance is left to float32.


def can_be_rough(stop: Stop, layout: Layout) -> bool:
    """Whether `stop.rough` is set and can be used: on a float32 problem with the budget for two solves."""
    if not stop.rough or stop.max_steps < 6 or not layout.batch or inside_transform() or carrying_tangents():
        return False
    return {layout.precision, *(leaf.dtype for leaf in layout.start)} == {torch.float32}


def solve_roughly_first(problem: Problem, solver: Solver, stop: Stop, compact: bool) -> Solution:
    """`solve`, from the fixed point that `f` has under autocast, with its state and inputs cast too."""
    # What f caches, such as normalised weights and dropout masks, must come from full precision.
    first = first_evaluation(problem)
    far = first.norm > _REACH * first.size
    if not np.count_nonzero(far):
        return solve(problem, solver, stop, compact=compact, first=first)
    problem.layout.start = first.image
    roughly = replace(stop, rtol=_REACH, max_steps=stop.max_steps // 3)
    guess = _solve_cast(problem.cast(ROUGH), solver, roughly, compact)
    problem.layout.start = choose_rows(far, [leaf.float() for leaf in guess.value], first.image)
    second, steps = first_evaluation(problem), 1 + guess.steps
    # A guess that is NaN, or that passed only by being huge, would mislead the float32 solve.
    misled = far & ~(second.norm + torch.finfo(torch.float32).eps * second.size < first.norm / 2)
    if np.count_nonzero(misled):
        problem.layout.start = choose_rows(misled, first.image, second.point)
        second, steps = first_evaluation(problem), steps + 1
    del first
    rest = replace(stop, max_steps=stop.max_steps - int(steps.max()))
    solution = solve(problem, solver, rest, compact=compact, first=second)
    solution.steps += steps
    return solution


def solve_by_refinement(
    problem: Problem, rough: Callable[[Leaves], Problem], solver: Solver, stop: Stop
) -> Solution:
    """`solve` for an affine problem `u = A u + b`, given `rough(c)`, which is `u = A u + c` in bfloat16.

    The error of u solves the same system with u's residual for c, so each round gains two or three digits.
    """
    rtol = stop.tolerance(problem.layout.precision)
    steps: Tensor | int = 0
    spent, before = 0, np.full(problem.layout.batch, np.inf)
    while True:
        latest = first_evaluation(problem)
        excess = latest.norm / (stop.atol + rtol * latest.size + 1e-300)
        far = (excess > _WORTH_A_ROUND) & (latest.norm < before / 2)
        budget = stop.max_steps // 2 - spent
        if budget < 2 or not np.count_nonzero(far):
            break
        needed = 0.3 / excess[far].max()
        residual = [(fu - u).to(ROUGH) for u, fu in zip(latest.point, latest.image, strict=True)]
        error = _solve_cast(
            rough(residual), solver, replace(stop, rtol=max(_REACH, needed), max_steps=budget)
        )
        corrected = [u + e for u, e in zip(latest.point, error.value, strict=True)]
        finite = to_host(error.status) != Status.NON_FINITE.value
        problem.layout.start = choose_rows(far & finite, corrected, latest.image)
        steps, spent, before = steps + 1 + error.steps, spent + 1 + int(error.steps.max()), latest.norm
    solution = solve(problem, solver, replace(stop, max_steps=stop.max_steps - spent), first=latest)
    solution.steps += steps
    return solution


def _solve_cast(problem: Problem, solver: Solver, stop: Stop, compact: bool = False) -> Solution:
    with torch.autocast(problem.layout.start[0].device.type, ROUGH):
        return solve(problem, solver, replace(stop, advance=True), compact=compact)
