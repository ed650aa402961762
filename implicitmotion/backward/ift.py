"""Exact gradients, by the implicit function theorem."""

from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from implicitmotion.backward.adjoint import LinearSolve, LinearSystem
from implicitmotion.backward.base import Attached, Backward
from implicitmotion.backward.linearisation import Linearisation
from implicitmotion.solvers import Anderson, Problem, Solver, Stop
from implicitmotion.solvers.internals import carrying_tangents, inside_transform, nested_tangents
from implicitmotion.solvers.solution import LatestAdjoint
from implicitmotion.solvers.stop import check_count


@dataclass(frozen=True)
class IFT(Backward):
    """Differentiate the fixed point itself: `dz = (I - J)^-1 df`, with `J = df/dz` there.

    The backward pass solves the adjoint system `u = J^T u + g` and reports it in `solution.adjoint`.
    Memory does not grow with the steps of either solve.

    Args:
        solver: The solver of the adjoint system.
        stop: When that solve ends. By default as `Stop()`, but with the forward solve's `strict`, and
            with its tolerance and budget where those ask for more. A truncated solve passes on its budget.
        order: The highest derivative that is exact; a higher one raises `RuntimeError`. Force losses and
            gradient penalties need 2. Each order costs another evaluation and more solves.

    Example:
        >>> from implicitmotion import fixed_point
        >>> x = torch.ones(1, requires_grad=True)
        >>> solution = fixed_point(lambda z: z / 2 + x, torch.zeros(1), backward=IFT())
        >>> solution.value.backward()
        >>> x.grad.round(decimals=3), solution.adjoint.converged
        (tensor([2.]), tensor([True]))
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
        device = state[0].device.type
        autocast = torch.amp.is_autocast_available(device) and torch.is_autocast_enabled(device)
        half = torch.float16 in [leaf.dtype for leaf in state] + [
            autocast and torch.get_autocast_dtype(device)
        ]
        system = self._system(f.layout, self.solver, self.stop or _following(stop, f.layout.dtype), half)
        if torch.compiler.is_compiling():
            image = f(state)
            return Attached(list(_TracedStep.apply(system, f, *state, *image)), state, image)
        if nested_tangents():
            raise RuntimeError(
                "IFT cannot take a jvp of a jvp, which torch does not pass through custom functions. "
                "Use IFT(order=2) with torch.func.hessian or jacrev."
            )
        transformed = inside_transform() or carrying_tangents()
        jacobian = system.jacobian = Linearisation(f, state)
        if not transformed and next(jacobian.parameters(), None) is None:
            return Attached(state, state, [leaf.detach() for leaf in jacobian.image])
        system.latest = LatestAdjoint()

        # In the usual case one graph serves both the solve and the parameters. Otherwise the solve needs
        # its own, which no backward pass frees.
        image = jacobian.image if self.order == 1 and not transformed else f(state)
        value = list(_NewtonStep.apply(system, self.order, state[0], *image, *state))
        # A Newton step with J held constant leaves the value alone and makes one more order exact.
        for _ in range(self.order - 1):
            residual = self._residual(f, value)
            change = _NewtonStep.apply(
                system, self.order, state[0], *residual, *[torch.zeros_like(z) for z in state]
            )
            value = [z + dz for z, dz in zip(value, change, strict=True)]
        return Attached(value, state, image, system.latest)

    def _system(self, *settings: Any) -> LinearSystem:
        return LinearSystem(*settings)

    def _residual(self, f: Problem, state: list[Tensor]) -> list[Tensor]:
        return [fz - z for z, fz in zip(state, f(state), strict=True)]


def _following(forward: Stop, dtype: torch.dtype) -> Stop:
    """The adjoint's default: a tight forward solve asks for a gradient to match, if the precision allows."""
    usual = Stop()
    rtol = max(forward.tolerance, 100 * torch.finfo(dtype).eps)
    budget = max(forward.max_steps, usual.max_steps) if forward.strict else forward.max_steps
    return Stop(
        rtol if rtol < usual.tolerance else None, 0.0, budget, forward.strict, True, forward.check_every
    )


class _TracedStep(torch.autograd.Function):
    """The fixed point with its gradient, for one graph. Each product evaluates `f`, as no graph can be kept."""

    @staticmethod
    def forward(ctx: Any, system: LinearSystem, f: Problem, *state_and_image: Tensor) -> tuple[Tensor, ...]:
        state = state_and_image[: len(state_and_image) // 2]
        ctx.system, ctx.f = system, f
        ctx.save_for_backward(*state)
        return tuple([leaf.clone() for leaf in state])

    @staticmethod
    def backward(ctx: Any, *cotangents: Tensor) -> tuple[Tensor | None, ...]:
        state, f = list(ctx.saved_tensors), ctx.f
        adjoint = ctx.system.solve(lambda u: torch.func.vjp(lambda z: f(z), state)[1](list(u))[0], cotangents)
        return None, None, *[None] * len(state), *adjoint


class _NewtonStep(torch.autograd.Function):
    """`value + (I - J)^-1 (r - r.detach())`, which needs no solve until it is differentiated."""

    generate_vmap_rule = True

    @staticmethod
    def forward(
        system: LinearSystem, order: int, state: Tensor, *residual_and_value: Tensor
    ) -> tuple[Tensor, ...]:
        return tuple(leaf.clone() for leaf in residual_and_value[len(residual_and_value) // 2 :])

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        ctx.system, ctx.order = inputs[:2]
        ctx.save_for_backward(*inputs[2 : -len(output)])
        ctx.save_for_forward(*inputs[2 : -len(output)])

    @staticmethod
    def backward(ctx: Any, *cotangents: Tensor) -> tuple[Tensor | None, ...]:
        return None, None, None, *_NewtonStep._solve(ctx, True, cotangents), *[None] * len(cotangents)

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> tuple[Tensor, ...]:
        return _NewtonStep._solve(ctx, False, tangents[3 : 2 + len(ctx.saved_tensors)])

    @staticmethod
    def _solve(ctx: Any, transposed: bool, sources: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        state, *residual = ctx.saved_tensors
        solved = LinearSolve.apply(ctx.system, transposed, state, *sources)
        if not (torch.is_grad_enabled() or carrying_tangents()):
            return solved
        guard = _OrderGuard.apply(ctx.order, ctx.order - 1, *residual)
        return tuple(leaf + guard for leaf in solved)


class _OrderGuard(torch.autograd.Function):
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
        zero = _OrderGuard.jvp(ctx)
        return None, None, *(zero.expand_as(leaf) for leaf in ctx.saved_tensors)

    @staticmethod
    def jvp(ctx: Any, *_: Any) -> Tensor:
        if ctx.spare == 0:
            raise RuntimeError(
                f"A derivative of order {ctx.order + 1} was taken through IFT(order={ctx.order}) and would "
                f"be wrong. Pass backward=IFT(order={ctx.order + 1})."
            )
        return _OrderGuard.apply(ctx.order, ctx.spare - 1, *ctx.saved_tensors)
