"""The implicit layer, as a function and as a module."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import nn

from implicitmotion.backward import IFT, JFB, Backward
from implicitmotion.layers.eager import eager
from implicitmotion.layers.normalisation import weights_computed_once
from implicitmotion.solvers import Anderson, ConvergenceError, Problem, Solution, Solver, Status, Stop
from implicitmotion.solvers.refinement import can_refine, refine
from implicitmotion.solvers.solution import describe_failure
from implicitmotion.solvers.solve import solve
from implicitmotion.solvers.stop import check_count
from implicitmotion.solvers.transforms import carrying_tangents

# Settings are immutable, so every call can share the defaults.
_ANDERSON, _IFT, _STOP = Anderson(), IFT(), Stop()


@eager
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
    trace: bool = False,
) -> Solution:
    """Find `z = f(z, *inputs)`, differentiably in the inputs and in whatever `f` closes over.

    Args:
        f: Returns the next state. It must not change its arguments in place.
        z0: The start: a tensor or a pytree of tensors, batch first. No gradient flows to it.
        inputs: Passed on to `f`.
        solver: How to find the fixed point.
        backward: How to differentiate it. It applies in grad mode, whatever `.training` says.
        stop: The tolerance, the budget, and whether failing to converge raises.
        record: Steps, counted from 1, whose states go in `solution.iterates` with a Neumann gradient.
            A sample that has finished by then repeats its last state.
        compact: Drop finished samples from the batch. Every tensor in `inputs` must be per-sample.
        batched: If False, the whole state is one sample: for node-first graphs, BatchNorm or one PDE.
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
    _check_settings(solver, backward, stop)
    record = tuple(record)
    for step in record:
        check_count("A step in record", step, 1)
    problem = Problem(f, z0, inputs, batched)
    if compact and batched:
        problem.check_per_sample()

    with weights_computed_once(f):
        # Recorded and traced steps are those of one solve.
        if can_refine(stop, problem.layout, problem.layout.start) and not (record or trace):
            solution = refine(problem, solver, stop, compact)
        else:
            solution = solve(problem, solver, stop, record, compact, trace)
        failed = stop.strict and bool(solution.status.any())
        if not failed and (torch.is_grad_enabled() or carrying_tangents()):
            _attach_gradients(solution, problem, backward, stop)
    solution.value = problem.layout.pack(solution.value)
    solution.iterates = tuple(problem.layout.pack(state) for state in solution.iterates)
    if failed:
        raise ConvergenceError(_advice(solution, solver, stop.tolerance(problem.layout.precision)), solution)
    return solution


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
    ) -> None:
        super().__init__()
        _check_settings(solver, backward, stop)
        self.cell, self.solver, self.backward = cell, solver, backward
        self.stop, self.eval_stop, self.compact, self.batched = stop, eval_stop, compact, batched

    @eager  # Traced, this method would hand on a compiled cell unwrapped, and so uncompiled.
    def forward(
        self,
        z0: Any,
        *inputs: Any,
        stop: Stop | None = None,
        record: Iterable[int] = (),
        compact: bool | None = None,
        trace: bool = False,
    ) -> Solution:
        """Solve from `z0`. `stop` and `compact` override the layer's own for this call."""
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
            trace=trace,
        )

    def extra_repr(self) -> str:
        return f"solver={self.solver}, backward={self.backward}, stop={self.stop}"


def _attach_gradients(solution: Solution, problem: Problem, backward: Backward, stop: Stop) -> None:
    if solution.iterates:
        rule = backward.for_iterates() or JFB()
        solution.iterates = tuple(rule.attach(problem, state, stop).value for state in solution.iterates)
    attached = backward.attach(problem, solution.value, stop)
    solution.value, solution.last_evaluation = attached.value, (attached.point, attached.image)
    if attached.adjoints is not None:
        solution.adjoints = attached.adjoints


def _check_settings(solver: Solver, backward: Backward, stop: Stop) -> None:
    for name, given, kind, example in (
        ("solver", solver, Solver, "Anderson()"),
        ("backward", backward, Backward, "IFT()"),
        ("stop", stop, Stop, "Stop(rtol=1e-3)"),
    ):
        if not isinstance(given, kind):
            raise TypeError(f"{name} must be a {kind.__name__} object such as {example}, but got {given!r}")


def _advice(solution: Solution, solver: Solver, rtol: float) -> str:
    if (solution.status == Status.NON_FINITE.value).any():
        remedy = "Check the inputs and weights for NaN; if they are finite, try damping or smaller weights"
    else:
        remedy = (
            "Try a larger max_steps, a looser rtol, damping or another solver. f must be deterministic, so "
            "replace torch's dropout by implicitmotion.layers.Dropout"
        )
    return (
        f"{type(solver).__name__} found no fixed point to rtol={rtol:.1e}: {describe_failure(solution)}. "
        f"{remedy}. To accept a truncated solve, pass Stop(strict=False) and read solution.status."
    )
