"""Gradients of the steps that a solve took, from their graphs or by taking them again backwards."""

import atexit
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NoReturn

import torch
from torch import Tensor
from torch.autograd.graph import saved_tensors_hooks

from implicitmotion.backward.base import Attached, Backward
from implicitmotion.solvers import Anderson, Evaluation, FixedPoint, Problem, Run, Solution, Solver, Stop
from implicitmotion.solvers.control import choose, everywhere
from implicitmotion.solvers.internals import carrying_tangents, inside_transform

type Exact = tuple[Tensor, Tensor]
"""A number as the sum of two float64s, the second within the rounding of the first: 106 bits in all."""


@dataclass(frozen=True)
class Unrolled(Backward):
    """Backpropagate through the steps taken, the solver's own arithmetic included, as far as `z0`.

    The gradient is exact for the value returned, at every order, even if that value is no fixed point.
    Memory grows with the steps.

    Example:
        >>> from implicitmotion import fixed_point
        >>> x, stop = torch.ones(1, requires_grad=True), Stop(max_steps=3, strict=False)
        >>> solution = fixed_point(lambda z: z / 2 + x, torch.zeros(1), backward=Unrolled(), stop=stop)
        >>> torch.autograd.grad(solution.value, x)  # 1 + 1/2 + 1/4
        (tensor([1.7500]),)
    """

    def solve(
        self, f: Problem, solver: Solver, stop: Stop, record: Sequence[int], compact: bool, trace: bool
    ) -> Solution:
        if solver.drives:
            raise TypeError(f"Unrolled cannot follow {type(solver).__name__}, which runs its own loop.")
        f.differentiable = torch.is_grad_enabled() or (not f.traced and carrying_tangents())
        return super().solve(f, solver, stop, record, compact, trace)

    def attach(self, f: Problem, state: list[Tensor], stop: Stop) -> Attached:
        return Attached(state, state, f(state))

    def for_iterates(self) -> Backward:
        return self


@dataclass(frozen=True)
class ReversibleIteration(Solver):
    """`z[k+1] = (z[k-1] + f(z[k])) / 2`, whose inverse is `z[k-1] = 2 z[k+1] - f(z[k])`."""

    tape: _Tape | None = None
    remedy = "Try a looser rtol, or IFT() or Unrolled(), whose solvers need far fewer steps"

    def start(self, first: Evaluation) -> Run:
        return _ReversingRun(first.z, self.tape)


@dataclass(frozen=True)
class Reversible(Unrolled):
    """The gradient of `Unrolled` in memory that does not grow with the steps (McCallum et al., 2025).

    It brings its own iteration, `z[k+1] = (z[k-1] + f(z[k])) / 2`, which the backward pass runs in reverse.
    That takes about three times the steps of plain iteration. Every second step pushes one bit out of the
    state, so the state is kept in 106 bits, enough for 100 steps or more. The backward pass checks each state
    that it rebuilds, and raises `RuntimeError` rather than return a wrong gradient. `f` must be deterministic.

    Attributes:
        solver: That iteration, for use with any other rule.

    Example:
        >>> from implicitmotion import fixed_point
        >>> x = torch.ones(1, requires_grad=True)
        >>> fixed_point(lambda z: z / 2 + x, torch.zeros(1), backward=Reversible()).value.backward()
        >>> x.grad.round(decimals=2)
        tensor([2.])
    """

    solver: ClassVar[Solver] = ReversibleIteration()

    def solve(
        self, f: Problem, solver: Solver, stop: Stop, record: Sequence[int], compact: bool, trace: bool
    ) -> Solution:
        if not f.traced and solver not in (Anderson(), FixedPoint(), self.solver):
            raise TypeError(
                f"Reversible brings its own iteration, since the steps of {solver} cannot be undone. "
                "Leave solver unset, or pass backward=Unrolled()."
            )
        if not torch.is_grad_enabled():
            return super().solve(f, self.solver, stop, record, compact, trace)
        if f.traced or inside_transform():
            raise RuntimeError(
                "Reversible cannot record a gradient under torch.func or in a whole graph. There, pass "
                "solver=Reversible.solver and backward=Unrolled(), which give the same one."
            )
        tape = _Tape(f)
        f.f = tape.evaluate
        try:  # The steps can be taken again only on the whole batch, so finished samples are masked.
            return super().solve(f, ReversibleIteration(tape), stop, record, False, trace)
        finally:
            f.f = tape.f


class _ReversingRun(Run):
    """Holds the last two points exactly, and the earlier one as autograd knows it."""

    def __init__(self, z: Tensor, tape: _Tape | None) -> None:
        self.tape, self.previous = tape, z
        self.earlier = self.later = z.detach().double(), torch.zeros_like(z, dtype=torch.float64)

    def propose(self, evaluation: Evaluation) -> Tensor:
        active, z, fz = evaluation.active, evaluation.z, evaluation.fz
        high, low = _plus(self.earlier, fz.detach())
        self.earlier, self.later = (
            _choose(active, self.later, self.earlier),
            _choose(active, (high / 2, low / 2), self.later),
        )
        # The exact sum gives the value, and the rounded one its derivatives.
        rounded, self.previous = (self.previous + fz) / 2, choose(active, z, self.previous)
        point = self.later[0].to(z.dtype) + torch.where(active, rounded - rounded.detach(), 0.0)
        if self.tape is not None:
            self.tape.note(self.earlier, self.later, active, point.requires_grad)
        return point


class _Tape:
    """Stands in for the tensors that each evaluation saves for its backward pass, and rebuilds them on demand.

    The graph itself is kept, which is small, so gradients reach whatever `f` closes over.

    Attributes:
        steps: For each point after the start, who moved to it, its checksum, and whether it needs a gradient.
        end: The last two points.
        position: The step that has been rewound to, with its `pair` of points, its `image` and `saved` tensors.
    """

    pair: tuple[Exact, Exact]
    image: Tensor

    def __init__(self, problem: Problem) -> None:
        self.problem, self.f, self.position = problem, problem.f, -1
        self.steps: list[tuple[Tensor, Tensor, bool]] = []
        self.saved: list[Tensor] = []
        device = problem.layout.start[0].device.type
        self.autocast = device, torch.get_autocast_dtype(device), torch.is_autocast_enabled(device)

    def note(self, earlier: Exact, later: Exact, moved: Tensor, requires_grad: bool) -> None:
        """Take note of the point that is about to be evaluated."""
        if not self.steps:
            self.probe = torch.arange(later[0].shape[1], device=moved.device).double().square().cos()
        self.steps.append((moved, later[0] @ self.probe, requires_grad))
        self.end = earlier, later

    def evaluate(self, *arguments: Any, **keywords: Any) -> Any:
        """`f`, saving nothing. The first evaluation saves as usual, since it may fill caches."""
        step, shapes, live = len(self.steps) - 1, [], []
        if step < 0:
            return self.f(*arguments, **keywords)

        def pack(tensor: Tensor) -> int:
            shapes.append(tensor.shape)
            live.append(tensor)  # A cell that takes a gradient itself needs these while it runs.
            return len(shapes) - 1

        try:
            with saved_tensors_hooks(pack, lambda index: (live or self._unpack(step, shapes))[index]):
                return self.f(*arguments, **keywords)
        finally:
            live.clear()

    def _unpack(self, step: int, shapes: list[torch.Size]) -> list[Tensor]:
        if step > self.position:  # A backward pass begins.
            self._visit(len(self.steps) - 1, self.end)
        while step < self.position:
            moved, (earlier, later) = self.steps[self.position][0], self.pair
            # A sample that did not move is at the same point in both steps.
            self._visit(self.position - 1, (earlier, _choose(moved, earlier, later)))
            undone = _plus((2 * later[0], 2 * later[1]), -self.image)
            self.pair = _choose(moved, undone, earlier), self.pair[1]
        if [tensor.shape for tensor in self.saved] != shapes:
            _abandon("Reversible evaluated f again in the backward pass, and it ran other operations.")
        return self.saved

    def _visit(self, step: int, pair: tuple[Exact, Exact]) -> None:
        """Evaluate a rebuilt point as the forward pass did, and keep what that saves."""
        layout, point, (_, checksum, requires_grad) = self.problem.layout, pair[1][0], self.steps[step]
        size = torch.maximum(layout.norm(point), layout.norm(self.end[1][0]))[:, 0]
        if ((point @ self.probe - checksum).abs() > torch.finfo(layout.dtype).eps ** 0.5 * size).any():
            _abandon(
                f"Reversible could undo only {len(self.steps) - step} of {len(self.steps) + 1} steps, so its "
                "gradient would be wrong. Pass a max_steps below that number, or use IFT() or Unrolled(). "
                "It also needs f to be deterministic, and unchanged since the forward pass."
            )
        self.position, self.pair, self.saved = step, pair, []
        with torch.enable_grad(), torch.autocast(*self.autocast):
            leaves = layout.unflatten(point.to(layout.dtype, copy=True).requires_grad_(requires_grad))
            self.image = layout.flatten(self.problem(leaves, _saving(self.f, self.saved))).detach()


def _abandon(message: str) -> NoReturn:
    """Raise from a backward pass. torch leaves the rest of it queued, and would abort if that outlived Python."""
    atexit.register(
        lambda: torch.zeros((), requires_grad=True).backward()
    )  # Any later pass clears the queue.
    raise RuntimeError(message)


def _saving(f: Callable[..., Any], saved: list[Tensor]) -> Callable[..., Any]:
    def pack(tensor: Tensor) -> int:
        saved.append(tensor.detach())
        return len(saved) - 1

    def call(*arguments: Any, **keywords: Any) -> Any:
        with saved_tensors_hooks(pack, saved.__getitem__):
            return f(*arguments, **keywords)

    return call


def _plus(number: Exact, term: Tensor) -> Exact:
    high, error = _two_sum(number[0], term.double())
    return _two_sum(high, error + number[1])


def _two_sum(a: Tensor, b: Tensor) -> Exact:
    """The rounded sum and its rounding error, exactly (Knuth)."""
    total = a + b
    part = total - a
    return total, (a - (total - part)) + (b - part)


def _choose(mask: Tensor, chosen: Exact, others: Exact) -> Exact:
    if everywhere(mask):
        return chosen
    return torch.where(mask, chosen[0], others[0]), torch.where(mask, chosen[1], others[1])
