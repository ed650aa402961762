"""The one loop that every solver runs in, forward and adjoint, eager and traced."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_compiling, is_exporting

from implicitmotion.solvers.base import Evaluation, Solver
from implicitmotion.solvers.control import Carried, choose, somewhere, traced_while
from implicitmotion.solvers.internals import inside_transform
from implicitmotion.solvers.problem import InPlaceError, Problem
from implicitmotion.solvers.solution import Solution
from implicitmotion.solvers.state import State
from implicitmotion.solvers.stop import Stop
from implicitmotion.solvers.verdict import Verdict

_DOMAIN_ERRORS = ValueError, RuntimeError, AssertionError, ArithmeticError
_NOT_DOMAIN_ERRORS = torch.OutOfMemoryError, InPlaceError


class Loop(Carried):
    """A solve in progress. Which steps are checks depends on their number alone, never on the batch.

    Attributes:
        latest: The latest evaluation.
        run: The solver's `Run`, unless the solver drives.
        verdict: Each sample's standing at the latest check.
        count: The evaluations so far: a tensor when traced.
        traces: (B, 2, budget) the relative and absolute residuals, if they are wanted.
    """

    def __init__(
        self, problem: Problem, solver: Solver, stop: Stop, record: Sequence[int], trace: bool
    ) -> None:
        self.problem, self.stop, self.record = problem, stop, tuple(record)
        self.damping, self.retries, self.period = solver.damping, solver.retries, solver.period
        self.check_every = stop.check_every or max([n for n in (1, 2, 3, 4) if self.period % n == 0])
        self.latest = problem.first()
        self.device = self.latest.z.device.type
        self.autocast = torch.amp.is_autocast_available(self.device) and torch.is_autocast_enabled(
            self.device
        )
        # An exported graph would pay for a probe at every check, so it probes only in half precision.
        self.probes = stop.rtol is None and (not is_exporting() or self.autocast or problem.layout.rounds)
        self.verdict = Verdict(self.latest, stop, self.retries)
        self.finished = stop.max_steps == 1 or not self.verdict.any_active
        self.count: Tensor | int = self.verdict.steps.new_ones(()) if is_compiling() else 1
        self.run: Any = None
        self.error: Exception | None = None
        self.traces = None
        if trace:
            both = torch.cat([self.verdict.residual(), self.verdict.best_norm], dim=1)
            self.traces = both[:, :, None].expand(-1, -1, stop.max_steps)

    def step(self, proposal: Tensor | None = None) -> None:
        """Propose, evaluate and, if a check is due, judge. Without a `run`, the caller proposes."""
        previous, verdict, number = self.latest, self.verdict, self.latest.step + 1
        last = number == self.stop.max_steps
        checked = last or (number - 2) % self.check_every == 0 or number in self.record
        if self.run is not None:
            previous.active = verdict.active
            proposal = self.run.propose(previous) if not self.autocast else self._without_autocast(previous)
        point = previous.image if proposal is None else State(previous.layout, matrix=proposal)
        # Between checks a finished sample may move on, which costs no copy. It is judged where it stopped.
        if checked and not verdict.all_active:
            point = State(previous.layout, matrix=torch.where(verdict.active, point.matrix, verdict.best))
        try:
            self.latest = self.problem.evaluate(point, number)
        except _DOMAIN_ERRORS as error:
            if (
                not self.retries
                or isinstance(error, _NOT_DOMAIN_ERRORS)
                or self.problem.traced
                or inside_transform()
            ):
                raise
            self.latest, self.error = self._outside_domain(point, number), self.error or error
        self.count = self.count + 1
        if self.traces is not None:
            self.traces = self._traced(self.traces)
        if checked:
            verdict.judge(self.latest, previous, self.count, plain=proposal is None)
            self.finished = last or not verdict.any_active
            if (number - 2) % self.period == 0 and not self.finished:
                probes = self.probes and number > 2
                verdict.watch_for_stalls(self.latest, self.problem.rounds if probes else None)

    def answer(self) -> Tensor:
        """(B, N) the state if the solve ended now.

        A converged point is returned as it was verified. One that still improves gets the step that its last
        evaluation has paid for.
        """
        latest, verdict = self.latest, self.verdict
        moving = verdict.at_best if self.stop.advance else verdict.at_best & ~verdict.converged
        if not somewhere(moving):
            return verdict.best
        plain = latest.fz if self.damping == 1 else torch.lerp(latest.z, latest.fz, self.damping)
        return choose(moving, plain, verdict.best)

    def outcome(self) -> list[Tensor]:
        """The state, status, steps, relative and absolute residuals, and any traces, row by row."""
        verdict = self.verdict
        parts = [self.answer(), verdict.status(), verdict.steps, verdict.residual(), verdict.best_norm]
        return parts if self.traces is None else [*parts, self.traces]

    def _image(self, point: Tensor) -> Tensor:
        return self.problem.evaluate(State(self.latest.layout, matrix=point), 0).fz

    def _traced(self, traces: Tensor) -> Tensor:
        """A sample's residual fills the rest of its trace, so a finished one repeats its last."""
        norm, size, _ = self.latest.measure()
        later = torch.arange(traces.shape[2], device=traces.device) >= self.count - 1
        both = torch.stack([norm / size.clamp_min(torch.finfo(size.dtype).tiny), norm], dim=1)
        return torch.where(later & self.verdict.active[:, :, None], both, traces)

    def _without_autocast(self, evaluation: Evaluation) -> Tensor | None:
        with torch.autocast(self.device, enabled=False):
            return self.run.propose(evaluation)

    def _outside_domain(self, point: State, number: int) -> Evaluation:
        """The evaluation of a point at which `f` raised, with NaN for the samples to blame and no others."""
        layout, safe = point.layout, self.verdict.best
        samples = layout.samples(safe)
        outside = ~(layout.total(point.matrix.sum(dim=1, keepdim=True)).isfinite() & self.verdict.active)

        def blame(suspects: Tensor) -> Tensor:
            """Halve the suspects until each one that raises stands alone."""
            tried = torch.isin(samples, suspects)
            try:
                self._image(torch.where(tried, point.matrix, safe))
            except _DOMAIN_ERRORS:
                return tried if len(suspects) < 2 else torch.logical_or(*map(blame, suspects.chunk(2)))
            return torch.zeros_like(tried)

        outside = outside | blame(samples[~outside].unique())
        image = self._image(torch.where(outside, safe, point.matrix))
        image = image.masked_fill(outside & self.verdict.active, torch.nan)
        return Evaluation(point, State(layout, matrix=image), number, self.problem.linear)


def solve(
    problem: Problem,
    solver: Solver,
    stop: Stop,
    record: Sequence[int] = (),
    compact: bool = False,
    trace: bool = False,
) -> Solution:
    """Solve without raising on failure. The states come back as lists of tensors."""
    layout = problem.layout
    if not is_compiling() and not (layout.batch and sum(layout.widths)):
        counts = layout.start[0].new_zeros(layout.batch, dtype=torch.int64)
        residual, starts = counts.to(layout.dtype), (layout.start,) * len(record)
        no_steps = residual.new_zeros(layout.batch, 0) if trace else None
        return Solution(layout.start, counts, counts, residual, starts, no_steps, no_steps)

    problem = solver.prepare(problem, stop)
    loop, finished = Loop(problem, solver, stop, record, trace), _Finished(problem)
    iterates: dict[int, Tensor] = {}
    with torch.set_grad_enabled(problem.differentiable and torch.is_grad_enabled()):
        if loop.finished:
            pass
        elif solver.drives:
            _drive(loop, solver, iterates)
        elif is_compiling() and not problem.differentiable:  # A while_loop's gradient is not to be trusted.
            loop = _trace(loop, solver, iterates)
        else:
            loop.run = solver.start(loop.latest)
            while not loop.finished:
                if loop.latest.step in record:
                    iterates[loop.latest.step] = finished.joined([loop.answer()])[0]
                if compact and not loop.verdict.all_active:
                    loop = finished.set_aside(loop)
                loop.step()
        state, status, steps, residual, norm, *traces = finished.joined(loop.outcome())
        if problem.rows is not None and finished.are_coupled(state, status, steps, norm, stop):
            return solve(problem, solver, stop, record, compact=False, trace=trace)
    if loop.error is not None and stop.strict is True and status.any():
        raise loop.error

    if inside_transform():  # Under vmap, this maps the state over every axis that the problem varies along.
        state = state + 0 * status
    status, steps, residual = (layout.per_sample(part)[:, 0] for part in (status, steps, residual))
    # A solve that ends at step 1 would return z0 itself, so copy it: the caller may edit the result.
    value = layout.unflatten(state.clone() if loop.latest.step < 3 else state)
    value = value if problem.differentiable else [leaf.detach() for leaf in value]
    states = [layout.unflatten(iterates[step]) if step in iterates else value for step in record]
    solution = Solution(value, status, steps, residual, tuple(states))
    if trace:
        taken = layout.per_sample(traces[0][:, :, : None if is_compiling() else loop.count])
        solution.trace, solution.absolute_trace = taken[:, 0], taken[:, 1]
    return solution


def _trace(loop: Loop, solver: Solver, iterates: dict[int, Tensor]) -> Loop:
    """Run the steps as blocks that repeat, in one `while_loop` between each two steps that are special."""
    budget, block = loop.stop.max_steps, loop.period
    while block % loop.check_every:  # torch.compile cannot trace math.lcm on Python 3.15.
        block += loop.period
    loop.run = solver.start(loop.latest)

    def repeat(loop: Loop, steps: int, until: int) -> Loop:
        def body(loop: Loop) -> None:
            before = loop.run.map(lambda tensor: tensor)
            for _ in range(steps):
                loop.step()
            if until == budget:  # Its memory is not needed again, and may have changed shape.
                loop.run = before
            elif _plain_values(loop.run) != _plain_values(before):
                raise TypeError(
                    f"{type(before).__name__} counts in Python, so it cannot be traced. Use tensors."
                )

        loop = traced_while(lambda loop: (loop.count < until) & loop.verdict.active.any(), body, loop)
        loop.latest.step = until
        return loop

    for special in sorted({min(step, budget) for step in (1, 2, solver.delay + 2, budget, *loop.record)}):
        # A last step that is checked out of turn needs a block of its own.
        irregular = special == budget or special in loop.record or special == solver.delay + 2
        blocks, rest = divmod(special - loop.latest.step - irregular, block)
        if blocks > 0:
            loop = repeat(loop, block, loop.latest.step + blocks * block)
        if special > 2 and irregular and (special == budget or rest + 1 == block):
            loop = repeat(loop, rest + 1, special)
        while loop.latest.step < special:
            loop.step()
        if special in loop.record:
            iterates[special] = loop.answer()
    return loop


def _plain_values(run: Any) -> list[Any]:
    return [value for value in vars(run).values() if isinstance(value, int | float)]


def _drive(loop: Loop, solver: Solver, iterates: dict[int, Tensor]) -> None:
    """Let a solver with a loop of its own take the steps."""
    if is_compiling():
        raise TypeError(f"{type(solver).__name__} runs its own loop, so it cannot be traced.")
    if loop.problem.layout.segments is not None:
        raise TypeError(f"{type(solver).__name__} runs its own loop, which knows nothing of segments.")
    autocast = torch.autocast(loop.device, torch.get_autocast_dtype(loop.device), loop.autocast)

    def step(point: Tensor) -> Evaluation | None:
        if loop.latest.step in loop.record:
            iterates[loop.latest.step] = loop.answer()
        with autocast:
            loop.step(point)
        return None if loop.finished else loop.latest

    with torch.autocast(loop.device, enabled=False):
        solver.drive(loop.latest, step, loop.stop.max_steps)


class _Finished:
    """The outcomes of the samples that compaction has dropped."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.rows: list[Tensor] = []
        self.outcomes: list[list[Tensor]] = []

    def set_aside(self, loop: Loop) -> Loop:
        """The loop without its finished samples."""
        active, rows = loop.verdict.active[:, 0], self.problem.rows
        staying, leaving = active.nonzero()[:, 0], (~active).nonzero()[:, 0]
        self.rows.append(leaving if rows is None else rows[leaving])
        self.outcomes.append([part.index_select(0, leaving) for part in loop.outcome()])
        self.problem.select(staying if rows is None else rows[staying])
        taken: dict[int, Tensor] = {}  # Several names for one tensor need only one copy.

        def take(tensor: Tensor) -> Tensor:
            if id(tensor) not in taken:
                taken[id(tensor)] = tensor.index_select(0, staying) if tensor.ndim else tensor
            return taken[id(tensor)]

        loop = loop.map(take)
        loop.verdict.all_active = True
        return loop

    def joined(self, outcome: list[Tensor]) -> list[Tensor]:
        """The first parts of an outcome for the whole batch, from those of the samples that remain."""
        if self.problem.rows is None:
            return outcome
        order = torch.cat([*self.rows, self.problem.rows]).argsort()
        return [
            torch.cat(parts).index_select(0, order) for parts in zip(*self.outcomes, outcome, strict=False)
        ]

    def are_coupled(self, state: Tensor, status: Tensor, steps: Tensor, norm: Tensor, stop: Stop) -> bool:
        """Whether the first and last samples to converge stop being fixed points in each other's company.

        A dropped sample is never judged again, which is sound only if the rows are independent.
        """
        problem, converged, coupled = self.problem, (status[:, 0] == 0).nonzero()[:, 0], False
        if len(converged):
            rows = converged[steps[converged, 0].argsort(stable=True)[[0, -1]]].unique().flip(0)
            problem.select(rows)
            again, size, _ = problem.evaluate(State(problem.layout, matrix=state[rows]), 0).measure()
            coupled = not (again <= 4 * norm[rows] + max(stop.tolerance, 1e-6) * size).all()
        problem.select(None)
        return coupled
