"""A solve by iterative refinement: bfloat16 corrects the state, and float32 measures it."""

import numpy as np
import torch
from torch import Tensor

from implicitmotion.solvers.base import Solver
from implicitmotion.solvers.evaluation import Evaluation
from implicitmotion.solvers.loop import evaluate
from implicitmotion.solvers.problem import Problem
from implicitmotion.solvers.progress import TINY
from implicitmotion.solvers.rough import ROUGH, ROUGH_STEPS, Map, corrected, corrected_linearly
from implicitmotion.solvers.rows import Survivors, choose_rows, copy_rows
from implicitmotion.solvers.solution import Solution
from implicitmotion.solvers.solve import first_evaluation, solve
from implicitmotion.solvers.state import Layout, Leaves, split
from implicitmotion.solvers.stop import Stop
from implicitmotion.solvers.transforms import carrying_tangents, inside_transform

_ROUND = ROUGH_STEPS + 1
_WORTH_A_ROUND = 3  # A residual closer than this factor to its tolerance is left to float32.
_ROUNDING = torch.finfo(torch.float32).eps


def can_refine(stop: Stop, layout: Layout, state: Leaves) -> bool:
    """Whether `stop.rough` is set and can be used: on a float32 state with the budget for a round."""
    if not (stop.rough and _rounds(stop) and layout.batch) or inside_transform() or carrying_tangents():
        return False
    return {layout.precision, *(leaf.dtype for leaf in state)} == {torch.float32}


def refine(
    problem: Problem, solver: Solver, stop: Stop, compact: bool = False, product: Map | None = None
) -> Solution:
    """`solve`, after each sample has taken rounds of bfloat16 steps for as long as they pay.

    Args:
        product: For an affine problem that is not compacted, the product with its matrix in bfloat16.
    """
    # What f caches, such as normalised weights and dropout masks, must come from full precision.
    latest = first_evaluation(problem)
    going = _is_far(latest, stop)
    if not np.count_nonzero(going) or not can_refine(stop, problem.layout, latest.image):
        return solve(problem, solver, stop, compact=compact, first=latest)
    rough, correct = problem.cast(ROUGH), corrected_linearly if product else corrected
    # A round must cut the residual by this factor. If plain steps are slow, acceleration does better.
    least_gain = 4 if solver.extrapolates else 1.5
    rows, spent = np.arange(latest.batch), np.zeros(latest.batch, dtype=np.int64)
    whole: Leaves = []  # Every sample's point and image, once some have been dropped.
    with torch.no_grad():
        for _ in range(_rounds(stop)):
            if compact and np.count_nonzero(going) < len(going):
                whole = _gathered(whole, rows, latest, ~going)
                survivors = Survivors(going)
                problem.keep(survivors)
                rough.keep(survivors)
                latest, rows, going = latest.of(survivors), rows[survivors.order], going[survivors.order]
            spent[rows[going]] += _ROUND
            before = _relative(latest)
            latest = _better_of(latest, problem, correct(product or rough, latest, solver.damping), going)
            going &= _is_far(latest, stop) & (least_gain * _relative(latest) < before)
            if not np.count_nonzero(going):
                break
    if whole:
        whole, half = _gathered(whole, rows, latest, np.ones_like(going)), len(latest.point)
        latest = Evaluation(whole[:half], whole[half:], len(spent))
        problem.select(None)
    return solve(problem, solver, stop, compact=compact, first=latest, spent=spent, compacted=bool(whole))


def _better_of(before: Evaluation, problem: Problem, proposal: Tensor, going: np.ndarray) -> Evaluation:
    """Evaluate the proposal for the samples that are `going`, and take it back where it did harm."""
    point = choose_rows(going, split(proposal, before.point), before.point)
    after = evaluate(problem, point, before.batch)
    # Rounding counts too, or a point could look better by being huge.
    worse = going > (after.norm + _ROUNDING * after.size < before.norm)
    if not np.count_nonzero(worse):
        return after
    point, image = choose_rows(worse, before.point, point), choose_rows(worse, before.image, after.image)
    return Evaluation(point, image, before.batch)


def _gathered(whole: Leaves, rows: np.ndarray, latest: Evaluation, mask: np.ndarray) -> Leaves:
    """`whole` with the points and images of the masked samples, which belong at `rows`."""
    state = latest.point + latest.image
    if not whole:
        return [leaf.clone() for leaf in state]
    copy_rows(whole, rows[mask], state, mask.nonzero()[0])
    return whole


def _rounds(stop: Stop) -> int:
    """The most rounds, which leave a quarter of the budget to float32."""
    return 3 * stop.max_steps // 4 // _ROUND


def _relative(latest: Evaluation) -> np.ndarray:
    """This never falls on the way to a fixed point at zero, so rounds leave that case to the loop."""
    return latest.norm / (latest.size + TINY)


def _is_far(latest: Evaluation, stop: Stop) -> np.ndarray:
    return latest.norm > _WORTH_A_ROUND * (stop.atol + stop.tolerance(torch.float32) * latest.size)
