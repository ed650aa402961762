"""Exact gradients, by the implicit function theorem."""

from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor

from implicitmotion.backward.adjoint import LinearSolve, LinearSystem
from implicitmotion.backward.base import Attached, Backward
from implicitmotion.backward.groups import Groups
from implicitmotion.solvers import Anderson, Problem, Solver, Stop
from implicitmotion.solvers.refinement import can_refine
from implicitmotion.solvers.stop import check_count
from implicitmotion.solvers.transforms import carrying_tangents, inside_transform, nested_tangents


@dataclass(frozen=True)
class IFT(Backward):
    """Differentiate the fixed point itself: `dz = (I - J)^-1 df`, with `J = df/dz` there.

    The backward pass solves the adjoint system `u = J^T u + g` and reports it in `solution.adjoint`.
    Memory does not grow with the steps of either solve.

    Args:
        solver: The solver of the adjoint system.
        stop: When that solve ends. By default as `Stop()`, but with the forward solve's `strict`, and
            with its tolerance and budget where those ask for more.
        order: The highest derivative that is exact; a higher one raises `RuntimeError`. Force losses and
            gradient penalties need 2. Each order costs another evaluation and more solves.

    Example:
        >>> from implicitmotion import fixed_point
        >>> x = torch.ones(1, requires_grad=True)
        >>> solution = fixed_point(lambda z: z / 2 + x, torch.zeros(1), backward=IFT())
        >>> solution.value.backward()
        >>> x.grad, solution.adjoint.converged
        (tensor([2.0000]), tensor([True]))
    """

    solver: Solver = field(default_factory=Anderson)
    stop: Stop | None = None
    order: int = 1

    def __post_init__(self) -> None:
        check_count("order", self.order, 1)
        if not isinstance(self.solver, Solver) or not isinstance(self.stop, Stop | None):
            raise TypeError(
                f"IFT takes objects such as solver=GMRES() and stop=Stop(), but got solver={self.solver!r} "
                f"and stop={self.stop!r}"
            )

    def attach(self, f: Problem, state: list[Tensor], stop: Stop) -> Attached:
        if nested_tangents():
            raise RuntimeError(
                "IFT cannot take a jvp of a jvp, which torch does not pass through custom functions. "
                "Use IFT(order=2) with torch.func.hessian or jacrev."
            )
        transformed = inside_transform() or carrying_tangents()
        adjoint_stop = self.stop or _following(stop, f.layout.precision)
        jacobians = Groups(f, state, split=not transformed, rough=can_refine(adjoint_stop, f.layout, state))
        if not transformed and not any(part.depends_on_more_than_state() for part in jacobians.parts):
            return Attached(state, state, [leaf.detach() for leaf in jacobians.image()])
        system = LinearSystem(jacobians, f.layout, f.batched, self.solver, adjoint_stop)

        # In the usual case one graph serves both the solve and the parameters. Otherwise the solve needs
        # its own, which no backward pass frees.
        image = jacobians.image() if self.order == 1 and not transformed else f(state)
        value = list(_NewtonStep.apply(system, self.order, state, *image))
        # A Newton step with J held constant leaves the value alone and makes one more order exact.
        for _ in range(self.order - 1):
            residual = [fz - z for z, fz in zip(value, f(value), strict=True)]
            change = _NewtonStep.apply(system, self.order, [torch.zeros_like(z) for z in state], *residual)
            value = [z + dz for z, dz in zip(value, change, strict=True)]
        return Attached(value, state, image, system.solutions)


def _following(forward: Stop, precision: torch.dtype) -> Stop:
    """The adjoint's default: a tight forward solve asks for a gradient to match, if the precision allows."""
    rtol = max(forward.tolerance(precision), 100 * torch.finfo(precision).eps)
    usual = Stop()
    budget = max(forward.max_steps, usual.max_steps)
    return replace(forward, rtol=min(rtol, usual.tolerance(precision)), atol=0.0, max_steps=budget)


class _NewtonStep(torch.autograd.Function):
    """`value + (I - J)^-1 (r - r.detach())`, which needs no solve until it is differentiated."""

    generate_vmap_rule = True

    @staticmethod
    def forward(
        system: LinearSystem, order: int, value: list[Tensor], *residual: Tensor
    ) -> tuple[Tensor, ...]:
        return tuple(leaf.clone() for leaf in value)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        ctx.system, ctx.order = inputs[:2]
        ctx.save_for_backward(*inputs[3:])
        ctx.save_for_forward(*inputs[3:])

    @staticmethod
    def backward(ctx: Any, *cotangents: Tensor) -> tuple[Tensor | None, ...]:
        return None, None, None, *_NewtonStep._solve(ctx, True, cotangents)

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> tuple[Tensor, ...]:
        return _NewtonStep._solve(ctx, False, tangents[3:])

    @staticmethod
    def _solve(ctx: Any, transposed: bool, sources: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        residual = ctx.saved_tensors
        solved = LinearSolve.apply(ctx.system, transposed, *sources)
        if not (torch.is_grad_enabled() or carrying_tangents()):
            return solved
        fuse = _Fuse.apply(ctx.order, ctx.order - 1, *residual)
        return tuple(leaf + fuse for leaf in solved)


class _Fuse(torch.autograd.Function):
    """A zero that depends on its inputs, and raises once it is differentiated more than `spare` times."""

    generate_vmap_rule = True

    @staticmethod
    def forward(order: int, spare: int, *inputs: Tensor) -> Tensor:
        return inputs[0].new_zeros(())

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        ctx.order, ctx.spare = inputs[:2]
        ctx.save_for_backward(*inputs[2:])
        ctx.save_for_forward(*inputs[2:])

    @staticmethod
    def backward(ctx: Any, *_: Tensor) -> tuple[Tensor | None, ...]:
        zero = _Fuse.jvp(ctx)
        return None, None, *(zero.expand_as(leaf) for leaf in ctx.saved_tensors)

    @staticmethod
    def jvp(ctx: Any, *_: Any) -> Tensor:
        if ctx.spare == 0:
            raise RuntimeError(
                f"A derivative of order {ctx.order + 1} was taken through IFT(order={ctx.order}) and would "
                f"be wrong. Pass backward=IFT(order={ctx.order + 1})."
            )
        return _Fuse.apply(ctx.order, ctx.spare - 1, *ctx.saved_tensors)
