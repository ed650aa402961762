"""Whether each sample has converged, and its best point so far.

A small residual is not enough. It is also what a slow map shows halfway to its answer, and what a map with no
fixed point shows far out. So a sample that meets the tolerance is examined further.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from implicitmotion.solvers.base import Evaluation
from implicitmotion.solvers.control import Carried, choose, everywhere, narrowed, somewhere
from implicitmotion.solvers.solution import Status
from implicitmotion.solvers.stop import Stop

FAR = 5e-3  # A fixed point is far off if it is further than this share of the state, and ten tolerances.
PART_SLACK = 4  # Each tensor of a state must meet the tolerance on its own, within this factor.
COARSEST = 2 * torch.finfo(torch.bfloat16).eps  # No higher residual is put down to rounding.
FINEST = 1e-10  # No residual counts for less when it is turned into a distance, even in float64.
STALL = 6  # A sample has stalled once this many steps have gained nothing.


class Verdict(Carried):
    """Each sample's standing, in (B, 1) tensors. It is judged afresh at every check, and so can be lost.

    Attributes:
        active: Samples that are still moving, with `all_active` and `any_active` as far as they are known.
        best: (B, N) the best point so far, with `best_norm` and `best_size`. `at_best` says if it is the latest.
        scale, peak: The size of the first state or residual, and the largest residual since.
        distance: How far the fixed point last seemed to be, where that was in doubt. Like `scale`, it has a
            column for the whole state and then, if there are several, for each of its tensors.
    """

    def __init__(self, first: Evaluation, stop: Stop, retries: int) -> None:
        norm, size, _ = first.measure()
        self.stop, self.retries, self.eps = stop, retries, torch.finfo(norm.dtype).eps
        self.resolution = max(self.eps, FINEST)
        self.scale = torch.maximum(_parts(first, first.residual, norm), _parts(first, first.fz, size))
        self.rtol = torch.zeros_like(norm) + stop.tolerance
        # A fixed point at zero never meets a relative test. It counts as reached once the state and the
        # residual have both shrunk by far more than the tolerance, so a merely small one is still solved.
        self.floor = self.scale[:, :1] * self.rtol.square().clamp_min(self.eps).minimum(self.rtol)
        self.alive = self.finite = self.at_best = norm < torch.inf
        # One evaluation cannot tell a warm start from a slow drift, unless it is the only one allowed.
        self.converged = norm <= stop.atol + self.rtol * size if stop.max_steps == 1 else norm == 0
        self._set_active()
        self.best, self.best_norm, self.best_size = choose(self.finite, first.z, first.fz), norm, size
        self.peak = self.mark = norm
        self.distance = torch.full_like(self.scale, torch.inf)
        self.steps = self.finite_at = self.gained_at = self.ask_at = torch.ones_like(norm, dtype=torch.int64)

    def judge(self, latest: Evaluation, previous: Evaluation, count: Tensor | int, plain: bool) -> None:
        """Take in the `count`-th evaluation. `plain` says that its point is the previous one's image."""
        atol, (norm, size, _) = self.stop.atol, latest.measure()
        self.steps = torch.where(self.active, count, self.steps)
        close = norm <= torch.addcmul(self.floor + atol if atol else self.floor, self.rtol, size)
        improved = norm <= self.best_norm
        if latest.step == 2 and self.scale.shape[1] > 1:  # A part may get its first value only now.
            self.scale = torch.maximum(self.scale, _parts(latest, latest.fz, self.scale[:, :1]))
        usual = everywhere(improved)
        if usual:
            self.finite, self.finite_at = self.alive, self.steps
        else:
            self.finite, relative = (norm < torch.inf) & self.alive, _ratio(norm, size)
            self.finite_at = torch.where(self.finite, self.steps, self.finite_at)
            self.alive = self.alive & (self.steps - self.finite_at <= self.retries)
            self.peak = torch.where(relative <= 1, torch.maximum(self.peak, norm), self.peak)
            # The start is never the answer. The relative residual also falls, slowly, along a path that
            # diverges, so only a clear fall counts.
            improved = (
                improved | (relative + relative < _ratio(self.best_norm, self.best_size)) | self.converged
            )
            improved = self.finite if latest.step == 2 else improved & self.finite
            # Finished samples are held still. One whose residual rises is coupled to others, and starts again.
            self.converged, close = self.converged & close, close & self.finite

        arriving = close & self.active
        if examined := somewhere(arriving):
            self.converged = self.converged | self._settled(arriving, latest, previous, plain)
        if examined or not usual:
            self._set_active()
        if usual:
            self.at_best, self.best, self.best_norm, self.best_size = self.alive, latest.z, norm, size
        else:
            self.at_best = improved | self.converged
            self.best = choose(self.at_best, latest.z, self.best)
            self.best_norm = torch.where(self.at_best, norm, self.best_norm)
            self.best_size = torch.where(self.at_best, size, self.best_size)

    def watch_for_stalls(self, latest: Evaluation, probe: Callable[..., Tensor] | None) -> None:
        """Loosen the default tolerance for samples that have stalled because `f` rounds, as bfloat16 does."""
        gained = (self.best_norm < 0.9 * self.mark) | ~self.active
        if everywhere(gained):
            self.mark, self.gained_at = self.best_norm, self.steps
            return
        self.mark = torch.where(gained, self.best_norm, self.mark)
        self.gained_at = torch.where(gained, self.steps, self.gained_at)
        if probe is None:
            return
        norm, size, _ = latest.measure()
        idle = self.steps - self.gained_at
        # A sample that stays stalled is asked again, but ever more seldom.
        stalled = self.finite & (idle >= STALL) & (norm <= COARSEST * size) & (self.steps >= self.ask_at)

        def rounds() -> Tensor:
            with torch.no_grad():
                return probe(latest, torch.where(self.finite, latest.z, self.best), stalled)

        looser = torch.maximum(self.rtol, (2 * norm / size).clamp_max(COARSEST))
        self.rtol = torch.where(narrowed(stalled, rounds), looser, self.rtol)
        self.ask_at = torch.where(stalled, self.steps + STALL + self.steps // 8, self.ask_at)

    def status(self) -> Tensor:
        """(B, 1) each sample's `Status` if the solve ended now."""
        return torch.where(self.finite, Status.MAX_STEPS.value, Status.NON_FINITE.value) * ~self.converged

    def residual(self) -> Tensor:
        """(B, 1) the best relative residual; at a fixed point of zero, relative to the start."""
        vanished = self.converged & (self.best_size <= self.floor)
        return _ratio(self.best_norm, torch.where(vanished, self.scale[:, :1], self.best_size))

    def _set_active(self) -> None:
        self.active = self.alive & ~self.converged
        self.all_active = everywhere(self.active)
        self.any_active = self.all_active or somewhere(self.active)

    def _settled(self, close: Tensor, latest: Evaluation, previous: Evaluation, plain: bool) -> Tensor:
        """Which of the samples that are close pass every test, for the whole state and for each part."""
        atol, (whole_norm, whole_size, _) = self.stop.atol, latest.measure()
        norm, size = _parts(latest, latest.residual, whole_norm), _parts(latest, latest.fz, whole_size)
        met = self._near(close, latest, previous, plain, norm, size)
        if norm.shape[1] > 1:
            allowed = (PART_SLACK * self.rtol) * size
            parts = met & (norm <= (allowed + atol if atol else allowed))
            if not everywhere(
                parts
            ):  # A part may vanish, as a momentum does, or be only the others' rounding.
                noise = (size <= 8 * self.eps * whole_size) & (self.steps - self.gained_at >= STALL)
                parts = parts | noise | (torch.maximum(norm, size) <= self.rtol * self.scale)
            met = met[:, :1] & parts[:, 1:].all(dim=1, keepdim=True)
        # A solver that leaps far out meets a relative test by size alone, with a residual that never fell.
        fallen = torch.maximum(
            10 * self.rtol.clamp_min(self.eps) * self.scale[:, :1],
            (100 * self.rtol).clamp(0.01, 0.1) * self.peak,
        )
        fallen = torch.sub(fallen, whole_size, alpha=self.eps)  # Far enough out, rounding hides the residual.
        allowed = torch.minimum(fallen, self.rtol * whole_size)
        met = met & (whole_norm <= (allowed + atol if atol else allowed))
        return (
            close
            if everywhere(met)
            else close & (met | (torch.maximum(whole_norm, whole_size) <= self.floor))
        )

    def _near(
        self, close: Tensor, latest: Evaluation, previous: Evaluation, plain: bool, norm: Tensor, size: Tensor
    ) -> Tensor:
        """Whether the fixed point is near, if the residual goes on responding to moves as it did to the last."""
        move = _parts(latest, previous.residual if plain else latest.z - previous.z)
        spread = norm if plain else _parts(latest, latest.fz - previous.fz)
        limit, rounding = (10 * self.rtol).clamp_min(FAR) * size, self.eps * size
        limit = limit + 100 * self.stop.atol if self.stop.atol else limit
        residual = torch.add(norm, size, alpha=self.resolution)
        response = (move - spread).abs()  # `(1 - rate) move`.
        sure = torch.add(response, rounding, alpha=-8) > move * (residual / limit)
        if everywhere(sure | ~close):
            return sure

        # f may turn the move without shrinking it, which the residual's change shows.
        change = _parts(latest, latest.residual - previous.residual)
        response = torch.maximum(response, change * _ratio(change, 2 * move)).minimum(change)
        seen = residual * _ratio(move, response + 2 * rounding)
        # A response within rounding gives only a lower bound, so look back to the best point, or keep what was
        # known. A residual that jitters or moves nothing is rounding itself; one that holds steady is a drift.
        fall = self.best_norm - norm[:, :1]
        known = torch.where(
            fall > 8 * rounding[:, :1], residual * (latest.length(latest.z - self.best) / fall), self.distance
        )
        jitters = (change + change >= norm) | ((move == 0) & (norm <= 8 * rounding))
        known = torch.where(jitters & (known == torch.inf), seen, known)
        distance = torch.where(response > 8 * rounding, seen, torch.maximum(known, seen))
        self.distance = torch.where(close & ~sure, distance, self.distance)
        # A look back that falls short of the lower bound is about other, faster modes than those that remain.
        return sure | ((distance <= limit) & ((response > 8 * rounding) | jitters | (seen <= known + known)))


def _parts(evaluation: Evaluation, matrix: Tensor, whole: Tensor | None = None) -> Tensor:
    """The norm of the whole state and then, if it has several tensors, of each."""
    whole = evaluation.length(matrix) if whole is None else whole
    if len(evaluation.layout.widths) == 1:
        return whole
    return torch.cat([whole, *[evaluation.length(part) for part in evaluation.layout.split(matrix)]], dim=1)


def _ratio(norm: Tensor, size: Tensor) -> Tensor:
    return norm / size.clamp_min(torch.finfo(size.dtype).tiny)
