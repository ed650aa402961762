"""Solving with `I - J`, as an operation that autograd and `torch.func` can see through."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.compiler import is_compiling

from implicitmotion.backward.linearisation import Linearisation
from implicitmotion.solvers import ConvergenceError, Problem, Solution, Solver, Status, Stop
from implicitmotion.solvers.internals import assert_in_graph
from implicitmotion.solvers.loop import solve
from implicitmotion.solvers.segments import Segments
from implicitmotion.solvers.solution import LatestAdjoint, describe_failure
from implicitmotion.solvers.state import Layout

type Product = Callable[[Sequence[Tensor]], Sequence[Tensor]]


@dataclass
class LinearSystem:
    """`u = J u + b` or its transpose, with J held constant.

    Attributes:
        layout: The forward solve's, which knows the state's structure.
        may_overflow: Whether `f` computes in float16, where a loss scaler finds its scale by overflowing.
        jacobian, latest: The recorded J, and the place to report in. A traced system has neither.
    """

    layout: Layout
    solver: Solver
    stop: Stop
    may_overflow: bool
    jacobian: Linearisation | None = None
    latest: LatestAdjoint | None = None
    advice: ClassVar[str] = (
        "Try IFT(solver=GMRES()), IFT(stop=Stop(...)) with more steps or a looser rtol, or Neumann(k). "
        "To accept an inexact gradient, give IFT a Stop with strict=False."
    )

    def solve(self, product: Product, sources: Sequence[Tensor]) -> tuple[Tensor, ...]:
        """The u for which `u = product(u) + sources`."""
        batched, segments = self.layout.batched, self.layout.segments
        if self.jacobian is None or not (axes := self.jacobian.mapped):
            return tuple(self._solve(product, sources, batched, segments))

        # The axes of vmap join the batch.
        def joined(leaves: Sequence[Tensor]) -> list[Tensor]:
            return [leaf.flatten(0, axes - 1 + batched) for leaf in leaves]

        def parted(leaves: Sequence[Tensor]) -> list[Tensor]:
            return [leaf.reshape(source.shape) for leaf, source in zip(leaves, sources, strict=True)]

        segments = segments and segments.repeated(sources[0].shape[:axes].numel())
        return tuple(
            parted(self._solve(lambda u: joined(product(parted(u))), joined(sources), True, segments))
        )

    def _solve(
        self, product: Product, sources: Sequence[Tensor], batched: bool, segments: Segments | None
    ) -> list[Tensor]:
        def affine(u: tuple[Tensor, ...]) -> list[Tensor]:
            return [term + source for term, source in zip(product(u), sources, strict=True)]

        problem = Problem(affine, tuple(sources), batched=batched, linear=True, segments=segments)
        solution, layout = self._iterate(problem, product), problem.layout
        # Fresh tensor objects, so that the stored solution does not join the graph and hold it in a cycle.
        value = [leaf.detach() for leaf in solution.value]
        if self.latest is not None:
            solution.value, self.latest.solution = self.layout.pack(solution.value), solution
        if not is_compiling() and not solution.status.any():
            return value

        # A gradient that overflowed passes through as NaN, which no earlier finite iterate must hide.
        broken = solution.status == Status.NON_FINITE.value
        scaling = reduce(torch.logical_or, [~source.isfinite().all() for source in sources])
        failed = ~solution.converged & ~(scaling | (broken.any() & self.may_overflow))
        if self.stop.strict and not is_compiling() and failed.any():
            failed = failed & ~self._only_drifts(problem, value, failed)
            self._report(solution, failed)
        elif self.stop.strict is True:
            assert_in_graph(~failed.any(), f"The adjoint solve of the backward pass failed. {self.advice}")
        value = layout.where(broken, [leaf * torch.nan for leaf in value], value)
        return (
            layout.where(failed, [torch.zeros_like(x) for x in value], value) if self.stop.strict else value
        )

    def _iterate(self, problem: Problem, product: Product) -> Solution:
        return solve(problem, self.solver, self.stop)

    def _report(self, solution: Solution, failed: Tensor) -> None:
        if failed.any():
            message = f"The adjoint solve of the backward pass failed: {describe_failure(solution)}."
            if self.stop.strict is True:
                raise ConvergenceError(f"{message} {self.advice}", solution)
            warnings.warn(f"{message} Those samples pass no gradient.", RuntimeWarning, stacklevel=1)

    def _only_drifts(self, problem: Problem, value: list[Tensor], failed: Tensor) -> Tensor:
        """(B,) samples whose adjoint is settled but for a steady drift that reaches no parameter.

        Where fixed points come in a family, as Sinkhorn's potentials do, 1 is an eigenvalue of J. The least
        rounding of the incoming gradient along it then leaves the system no solution, yet changes no gradient.
        """
        layout, jacobian = problem.layout, self.jacobian
        if jacobian is None or jacobian.mapped:
            return torch.zeros_like(failed)
        u = layout.flatten(value)
        residual = drift = layout.flatten(problem(value)) - u
        for _ in range(20):  # These products leave only what J keeps.
            before, drift = drift, layout.flatten(jacobian.vjp(layout.unflatten(drift)))
        steady = layout.norm(drift - before) <= 3e-4 * layout.norm(drift)
        steady &= layout.norm(residual - drift) <= 1e-3 * layout.norm(u) + 0.01 * layout.norm(drift)
        drifting = failed & layout.per_sample(steady)[:, 0]
        drift = layout.flatten(layout.where(drifting, layout.unflatten(drift), [0 * x for x in layout.start]))
        scrambled = drift * torch.empty_like(drift).normal_(
            generator=torch.Generator(u.device).manual_seed(0)
        )
        harmless = jacobian.reach(layout.unflatten(drift)) < 0.01 * jacobian.reach(
            layout.unflatten(scrambled)
        )
        return drifting & harmless


class LinearSolve(torch.autograd.Function):
    """`(I - J)^-1 b`, or `(I - J^T)^-1 b`, as a linear function of b.

    `state` is any tensor of the fixed point. It shows which `vmap`s ran over the forward solve.
    """

    @staticmethod
    def forward(
        system: LinearSystem, transposed: bool, state: Tensor, *sources: Tensor
    ) -> tuple[Tensor, ...]:
        assert system.jacobian is not None
        system.jacobian.restore()
        return system.solve(system.jacobian.vjp if transposed else system.jacobian.jvp, sources)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        ctx.system, ctx.transposed = inputs[:2]
        ctx.save_for_backward(inputs[2])
        ctx.save_for_forward(inputs[2])

    @staticmethod
    def backward(ctx: Any, *cotangents: Tensor) -> tuple[Tensor | None, ...]:
        return (
            None,
            None,
            None,
            *LinearSolve.apply(ctx.system, not ctx.transposed, *ctx.saved_tensors, *cotangents),
        )

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> tuple[Tensor, ...]:
        return LinearSolve.apply(ctx.system, ctx.transposed, *ctx.saved_tensors, *tangents[3:])

    @staticmethod
    def vmap(
        info: Any, in_dims: tuple[int | None, ...], system: Any, transposed: bool, *tensors: Tensor
    ) -> Any:
        state, *sources = (
            x.expand(info.batch_size, *x.shape) if dim is None else x.movedim(dim, 0)
            for x, dim in zip(tensors, in_dims[2:], strict=True)
        )
        if in_dims[2] is not None:
            solved = LinearSolve.apply(system, transposed, state, *sources)
        else:  # One Jacobian with many right-hand sides, as in jacrev and jacfwd: a solve for each.
            each = [
                LinearSolve.apply(system, transposed, state[0], *one) for one in zip(*sources, strict=True)
            ]
            solved = tuple(torch.stack(leaves) for leaves in zip(*each, strict=True))
        return solved, (0,) * len(solved)
