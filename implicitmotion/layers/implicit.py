"""The implicit layer, as a function and as a module."""

import warnings
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.compiler import is_compiling

from implicitmotion.backward import IFT, JFB, Backward, Reversible
from implicitmotion.layers.stateful import held_still, stateful_modules
from implicitmotion.solvers import Anderson, ConvergenceError, Problem, Solution, Solver, Status, Stop
from implicitmotion.solvers.control import somewhere
from implicitmotion.solvers.internals import (
    assert_in_graph,
    carrying_tangents,
    inside_transform,
    pytree,
    whole_or_eager,
)
from implicitmotion.solvers.segments import Segments
from implicitmotion.solvers.solution import describe_failure
from implicitmotion.solvers.stop import check_count

# Settings are immutable, so every call can share the defaults.
_ANDERSON, _IFT, _STOP = Anderson(), IFT(), Stop()


@whole_or_eager
def fixed_point(
    f: Callable[..., Any],
    z0: Any,
    *inputs: Any,
    solver: Solver = _ANDERSON,
    backward: Backward = _IFT,
    stop: Stop = _STOP,
    record: Iterable[int] = (),
    compact: bool = False,
    batched: bool = True,
    segments: Tensor | None = None,
    kwargs: Mapping[str, Any] | None = None,
    has_aux: bool = False,
    trace: bool = False,
) -> Solution:
    """Find `z = f(z, *inputs)`, differentiably in the inputs and in whatever `f` closes over.

    Args:
        f: Returns the next state. It must not change its arguments in place.
        z0: The start: a real or complex tensor, or a pytree of them, batch first. Only `Unrolled` and
            `Reversible` give it a gradient.
        inputs: Passed on to `f`.
        solver: How to find the fixed point.
        backward: How to differentiate it. It applies in grad mode, whatever `.training` says.
        stop: The tolerance, the budget, and whether failing to converge raises.
        record: Steps, counted from 1, whose states go in `solution.iterates` with a Neumann gradient.
            A sample that has finished by then repeats its last state.
        compact: Drop finished samples from the batch. Every tensor in `inputs` must be per-sample.
        batched: If False, the whole state is one sample: for one node-first graph, BatchNorm or one PDE.
        segments: (rows,) the sample, counted from 0, that each row of the state belongs to, as in a batch of
            graphs. Samples then stop, mix and report as wholes.
        kwargs: Keywords for `f`, such as masks and flags.
        has_aux: `f` returns `(state, aux)`. One more evaluation, at the differentiable fixed point, gives
            `solution.aux`.
        trace: Keep every step's residual in `solution.trace`.

    Raises:
        ConvergenceError: A sample failed and `stop.strict` is set.

    Example:
        >>> x = torch.tensor([2.0, 9.0], requires_grad=True)
        >>> solution = fixed_point(lambda z, x: (z + x / z) / 2, torch.ones(2), x, stop=Stop(rtol=1e-6))
        >>> solution.value.detach(), solution.converged
        (tensor([1.4142, 3.0000]), tensor([True, True]))
        >>> torch.autograd.grad(solution.value.sum(), x)  # 1 / (2 sqrt(x))
        (tensor([0.3536, 0.1667]),)
    """
    check_settings(solver, backward, stop)
    record = tuple(record)
    for step in record:
        check_count("A step in record", step, 1)
    if segments is not None and (compact or not batched):
        raise ValueError(
            "segments says what the samples are, so it takes neither batched=False nor compact=True."
        )
    samples = None if segments is None else Segments(segments)
    problem = Problem(_state_of(f) if has_aux else f, z0, inputs, batched, kwargs=kwargs, segments=samples)
    layout = problem.layout
    if compact and batched:
        problem.check_per_sample()
    # A graph and vmap have fixed shapes, so there the finished samples are masked instead.
    compact = compact and not (is_compiling() or inside_transform())

    def run() -> Solution:
        return backward.solve(problem, solver, stop, record, compact, trace)

    stateful = stateful_modules(f, (*inputs, *(kwargs or {}).values()))
    if stateful and isinstance(backward, Reversible) and not is_compiling():  # Its backward pass evaluates f.
        problem.f = held_still(stateful)(problem.f)
    with held_still(stateful):
        solution = run()
        if stop.strict == "skip" and somewhere(solution.status):
            _skip_failures(solution, problem, run)
        elif stop.strict is True and is_compiling():
            assert_in_graph(
                solution.converged.all(), "A sample found no fixed point. Run eagerly to learn more."
            )
        elif stop.strict is True and somewhere(solution.status):
            solver = Reversible.solver if isinstance(backward, Reversible) else solver
            raise ConvergenceError(_advice(solution, problem, solver, stop), _packed(solution, problem))
        if torch.is_grad_enabled() or (not is_compiling() and carrying_tangents()):
            _attach_gradients(solution, problem, backward, stop)
    if stop.strict is True and is_compiling():  # ONNX drops assertions, and a failure must not pass there.
        solution.value = layout.where(
            solution.converged, solution.value, [z.detach() * torch.nan for z in solution.value]
        )
    # Running statistics too are updated by one evaluation at the fixed point.
    if has_aux:
        solution.aux = _without_skipped(problem.apply(f, solution.value)[1], problem)
    elif stateful:
        with torch.no_grad():
            problem.apply(f, _detached(solution.value))
    return _packed(solution, problem)


class ImplicitLayer(nn.Module):
    """A layer whose output is the fixed point of `cell(z, *inputs)`. See `fixed_point` for the options.

    Args:
        eval_stop: A separate tolerance and budget for `.eval()` mode. By default `stop` serves both.

    Example:
        >>> layer = ImplicitLayer(nn.Sequential(nn.Linear(4, 4), nn.Tanh()), eval_stop=Stop(rtol=1e-6))
        >>> layer(torch.zeros(2, 4)).converged
        tensor([True, True])
    """

    def __init__(
        self,
        cell: Callable[..., Any],
        solver: Solver = _ANDERSON,
        backward: Backward = _IFT,
        stop: Stop = _STOP,
        *,
        eval_stop: Stop | None = None,
        compact: bool = False,
        batched: bool = True,
        has_aux: bool = False,
    ) -> None:
        super().__init__()
        check_settings(solver, backward, stop)
        self.cell, self.solver, self.backward = cell, solver, backward
        self.stop, self.eval_stop, self.compact, self.batched = stop, eval_stop, compact, batched
        self.has_aux = has_aux

    @whole_or_eager  # In a partial graph, this method would hand on a compiled cell unwrapped, and so uncompiled.
    def forward(
        self,
        z0: Any,
        *inputs: Any,
        stop: Stop | None = None,
        record: Iterable[int] = (),
        compact: bool | None = None,
        segments: Tensor | None = None,
        kwargs: Mapping[str, Any] | None = None,
        has_aux: bool | None = None,
        trace: bool = False,
    ) -> Solution:
        """Solve from `z0`. `stop`, `compact` and `has_aux` override the layer's own for this call."""
        if stop is None:
            stop = self.stop if self.training or self.eval_stop is None else self.eval_stop
        return fixed_point(
            self.cell,
            z0,
            *inputs,
            solver=self.solver,
            backward=self.backward,
            stop=stop,
            record=record,
            compact=self.compact if compact is None else compact,
            batched=self.batched,
            segments=segments,
            kwargs=kwargs,
            has_aux=self.has_aux if has_aux is None else has_aux,
            trace=trace,
        )

    def extra_repr(self) -> str:
        return f"solver={self.solver}, backward={self.backward}, stop={self.stop}"


def _packed(solution: Solution, problem: Problem) -> Solution:
    solution.value = problem.layout.pack(solution.value)
    solution.iterates = tuple([problem.layout.pack(state) for state in solution.iterates])
    return solution


def _state_of(f: Callable[..., Any]) -> Callable[..., Any]:
    def state(*arguments: Any, **keywords: Any) -> Any:
        pair = f(*arguments, **keywords)
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise ValueError(
                f"With has_aux=True, f must return (state, aux), but returned {type(pair).__name__}."
            )
        return pair[0]

    return state


def _detached(state: list[Tensor]) -> list[Tensor]:
    return [leaf.detach() for leaf in state]


def _skip_failures(solution: Solution, problem: Problem, run: Callable[[], Solution]) -> None:
    layout, failed, overflowed = (
        problem.layout,
        ~solution.converged,
        solution.status == Status.NON_FINITE.value,
    )
    problem.skip(failed)
    states = [
        layout.where(overflowed, layout.start, _detached(z)) for z in (solution.value, *solution.iterates)
    ]
    if (
        problem.differentiable
    ):  # The graph of the steps may hold NaN, so take them again without those samples.
        again = run()
        states = [
            layout.where(failed, *pair) for pair in zip(states, (again.value, *again.iterates), strict=True)
        ]
    solution.value, solution.iterates = states[0], tuple(states[1:])
    if not is_compiling():
        warnings.warn(f"{describe_failure(solution)}. They pass no gradient.", RuntimeWarning, stacklevel=4)


def _without_skipped(aux: Any, problem: Problem) -> Any:
    """Cut the gradient of skipped samples, in each tensor that is as long as the batch."""
    layout, skipped = problem.layout, problem.skipped
    if skipped is None:
        return aux

    def cut(x: Tensor) -> Tensor:
        per_row = layout.segments is not None and x.shape[:1] == layout.segments.ids.shape
        rows = skipped[layout.segments.ids] if per_row else skipped
        if layout.batched and x.shape[:1] != rows.shape:
            return x
        return torch.where(rows.view((-1, *[1] * (x.ndim - 1)) if layout.batched else ()), x.detach(), x)

    return pytree.tree_map_only(Tensor, cut, aux)


def _attach_gradients(solution: Solution, problem: Problem, backward: Backward, stop: Stop) -> None:
    def kept(attached: list[Tensor], state: list[Tensor]) -> list[Tensor]:
        return attached if problem.skipped is None else problem.layout.where(problem.skipped, state, attached)

    if solution.iterates:
        rule = backward.for_iterates() or JFB()
        solution.iterates = tuple([kept(rule.attach(problem, z, stop).value, z) for z in solution.iterates])
    attached = backward.attach(problem, solution.value, stop)
    solution.value, solution.latest_adjoint = kept(attached.value, solution.value), attached.adjoint

    layout = problem.layout
    image = layout.flatten(attached.image)
    norm, size = layout.norm(image - layout.flatten(attached.point)), layout.norm(image)
    solution.differentiable_residual = layout.per_sample(norm / torch.where(size == 0, 1.0, size))[:, 0]


def check_settings(solver: Solver, backward: Backward, stop: Stop) -> None:
    for name, given, kind, example in (
        ("solver", solver, Solver, "Anderson()"),
        ("backward", backward, Backward, "IFT()"),
        ("stop", stop, Stop, "Stop(rtol=1e-3)"),
    ):
        if not isinstance(given, kind):
            raise TypeError(f"{name} must be a {kind.__name__} object such as {example}, but got {given!r}")


def _advice(solution: Solution, problem: Problem, solver: Solver, stop: Stop) -> str:
    if somewhere(solution.status == Status.NON_FINITE.value):
        remedy = "Check the inputs and weights for NaN; if they are finite, try damping or smaller weights"
    else:
        remedy = (
            f"{solver.remedy}. f must be deterministic, so "
            "replace torch's dropout by implicitmotion.layers.Dropout"
        )
    if len(solution.status) > 1 and problem.layout.segments is None:
        remedy += (
            ". Each row of the state is solved as a sample: if the rows interact, as a graph's nodes or a "
            "vector's entries do, pass batched=False or segments"
        )
    return (
        f"{type(solver).__name__} found no {solver.goal} to rtol={stop.tolerance:.1e}: {describe_failure(solution)}. "
        f"{remedy}. To train on without the failed samples, pass Stop(strict='skip'). To accept a truncated "
        "solve, pass Stop(strict=False) and read solution.status."
    )
