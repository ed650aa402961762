"""The one loop that every solver runs in."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
import torch
from torch import Tensor

from implicitmotion.solvers.base import Run, Solver
from implicitmotion.solvers.evaluation import Evaluation
from implicitmotion.solvers.problem import Problem
from implicitmotion.solvers.progress import Progress
from implicitmotion.solvers.rows import Survivors, choose_rows, copy_rows
from implicitmotion.solvers.state import Leaves, autocast_enabled, split
from implicitmotion.solvers.stop import Stop
from implicitmotion.solvers.transforms import carrying_tangents


class Loop:
    """Evaluates the points that a solver proposes, and keeps each sample's best.

    A finished sample is held at its point and judged again at every step, or dropped if `compact`.

    Attributes:
        latest: The latest evaluation, of the samples that remain.
        finished: Whether every sample has stopped or the budget is spent.
        count: The evaluations so far.
    """

    def __init__(
        self,
        problem: Problem,
        first: Evaluation,
        solver: Solver,
        stop: Stop,
        record: Sequence[int],
        compact: bool,
    ) -> None:
        self.problem, self.stop, self.latest, self.count = problem, stop, first, 1
        self.progress = Progress(first.norm, first.size, stop, problem.layout.precision, solver)
        self.history: list[tuple[np.ndarray, np.ndarray]] = []  # Relative and absolute residuals.
        self.recorded: dict[int, Leaves] = {}
        self._damping, self._record, self._compact = solver.damping, record, compact
        self._device = first.image[0].device
        self._autocast = autocast_enabled(self._device.type)
        self._rows = np.arange(first.batch)
        self._first_shapes = [(leaf.shape, leaf.dtype) for leaf in first.image]
        self._kept: Leaves = []  # The answers of samples that were dropped, or whose best point is past.
        self._keep(~self.progress.finite, first.image)
        self._some_finished = False
        self._conclude_step()

    def full_precision(self) -> AbstractContextManager[Any]:
        """A context that keeps autocast away from the solver's own arithmetic."""
        return torch.autocast(self._device.type, enabled=False) if self._autocast else nullcontext()

    def propose(self, run: Run) -> Tensor | None:
        """The run's next point."""
        if not self._autocast:
            return run.propose(self.latest)
        with self.full_precision():
            return run.propose(self.latest)

    def step(self, proposal: Tensor | None, run: Run | None = None) -> None:
        """Evaluate a (B, N) proposal, or the latest image if it is None. Compaction needs the `run`."""
        latest = self.latest
        point = latest.image if proposal is None else split(proposal, latest.image)
        del proposal  # Held rows replace it with a copy.
        active = latest.active
        if self._some_finished:
            if self._compact and run is not None:
                point = self._drop_finished(point, active, run)
                active, self._some_finished = active[active], False
            else:
                point = choose_rows(active, point, self._promoted(latest.point))
        matrices = latest.image_matrices if point is latest.image else None
        del latest
        self.latest = evaluate(self.problem, point, len(active))
        self.latest.active, self.latest.point_matrices = active, matrices
        self.count += 1
        # Counting from step 2 puts each check right after the mixture of an Anderson with that period.
        due = (self.count - 2) % self.stop.check_every == 0
        if due or self.count == self.stop.max_steps or self.count in self._record:
            self._judge()

    def answer(self) -> Leaves:
        """The whole batch's state if the solve ended now."""
        progress = self.progress
        # A converged point is returned as it was verified. One that still improves gets the step that
        # its last evaluation has paid for.
        moving = self._present(
            progress.at_best if self.stop.advance else progress.at_best > progress.converged
        )
        state = self._promoted(self.latest.point)
        if np.count_nonzero(moving):
            state = choose_rows(moving, self._plain_step(), state)
        if not self._kept:
            return state
        at_best = self._present(progress.at_best)
        if self.problem.rows is None:
            return choose_rows(at_best, state, [leaf.clone() for leaf in self._kept])
        whole = [leaf.clone() for leaf in self._kept]
        copy_rows(whole, self._rows[at_best], state, np.flatnonzero(at_best))
        return whole

    def _plain_step(self) -> Leaves:
        if self._damping == 1:
            return self.latest.image
        pairs = zip(self._promoted(self.latest.point), self.latest.image, strict=True)
        return [torch.lerp(z, fz, self._damping) for z, fz in pairs]

    def _judge(self) -> None:
        progress, (norm, size) = self.progress, self.latest.measure()
        was_at_best, steps = progress.at_best, self.count - len(self.history)
        progress.update(self._whole(norm, progress.norm), self._whole(size, progress.size), steps)
        # While samples improve, which is nearly always, tracking the best point copies nothing.
        if progress.at_best is not was_at_best:
            before, rows = self._judged
            self._keep((was_at_best > progress.at_best)[rows], before, rows)
        self.history += self.history[-1:] * (steps - 1)
        self._conclude_step()

    def _conclude_step(self) -> None:
        self.history.append((self.progress.relative, self.progress.norm))
        self._judged = self.latest.point, self._rows
        self.latest.active = self._present(self.progress.active)
        moving = int(np.count_nonzero(self.latest.active))
        self._some_finished = moving < len(self._rows)
        self.finished = self.count >= self.stop.max_steps or not moving
        if self.count in self._record and not self.finished:
            self.recorded[self.count] = self.answer()

    def _drop_finished(self, point: Leaves, active: np.ndarray, run: Run) -> Leaves:
        answers = self._plain_step() if self.stop.advance else self.latest.point
        self._keep(self._present(self.progress.converged), answers)
        survivors = Survivors(active)
        run.keep(survivors)
        self.problem.keep(survivors)
        self._rows = self._rows[survivors.order]
        return [survivors.take(leaf) for leaf in point]

    def _keep(self, mask: np.ndarray, state: Leaves, rows: np.ndarray | None = None) -> None:
        """Set aside the masked samples of `state`, which holds `rows` (by default the present ones)."""
        if not np.count_nonzero(mask):
            return
        if not self.problem.batched:
            self._kept = self._promoted(state)
            return
        if not self._kept:
            self._kept = [state[0].new_empty(shape, dtype=dtype) for shape, dtype in self._first_shapes]
        copy_rows(self._kept, (self._rows if rows is None else rows)[mask], state, mask.nonzero()[0])

    def _promoted(self, state: Leaves) -> Leaves:
        """`state` in the dtypes that `f` returns, which may be wider than the start's."""
        pairs = zip(state, self._first_shapes, strict=True)
        return [leaf if leaf.dtype is dtype else leaf.to(dtype) for leaf, (_, dtype) in pairs]

    def _present(self, values: np.ndarray) -> np.ndarray:
        return values if self.problem.rows is None else values[self._rows]

    def _whole(self, values: np.ndarray, earlier: np.ndarray) -> np.ndarray:
        if self.problem.rows is None:
            return values
        whole = earlier.copy()
        whole[self._rows] = values
        return whole


def evaluate(problem: Problem, point: Leaves, batch: int) -> Evaluation:
    """Evaluate and measure `f` at a point, keeping no derivative of either kind."""
    image = problem(point)
    if torch.is_grad_enabled() or carrying_tangents():
        image = [leaf.detach() for leaf in image]
    return Evaluation(point, image, batch)
