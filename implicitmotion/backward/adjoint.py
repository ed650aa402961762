"""Solving with `I - J`, as an operation that autograd and `torch.func` can see through."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from implicitmotion.backward.groups import Groups
from implicitmotion.backward.linearisation import Linearisation
from implicitmotion.solvers import ConvergenceError, Problem, Solution, Solver, Status, Stop
from implicitmotion.solvers.refinement import refine
from implicitmotion.solvers.solution import describe_failure, merge_solutions
from implicitmotion.solvers.solve import solve
from implicitmotion.solvers.state import Layout


@dataclass
class LinearSystem:
    """`u = J u + b` or its transpose, with J held constant.

    Attributes:
        layout: The forward solve's, which knows the state's structure and the precision of `f`.
        solutions: The latest solve, for `Solution.adjoint`.
    """

    jacobians: Groups
    layout: Layout
    batched: bool
    solver: Solver
    stop: Stop
    solutions: list[Solution] = field(default_factory=list)

    def solve(self, sources: tuple[Tensor, ...], transposed: bool) -> tuple[Tensor, ...]:
        """`(I - J)^-1 b`, or `(I - J^T)^-1 b`."""
        groups = self.jacobians
        parts = [
            self._solve_part(*part, transposed)
            for part in zip(groups.parts, groups.rough_parts, groups.split(sources), strict=True)
        ]
        solution = parts[0]
        if groups.rows is not None:
            solution = merge_solutions(parts, torch.cat(groups.rows), self.layout.batch)
        value = list(solution.value)
        solution.value = self.layout.pack(value)
        self.solutions[:] = [solution]
        if solution.status.any():
            value = self._handle_failure(solution, value, sources)
        # Fresh tensor objects, so that the stored solution does not join the graph and hold it in a cycle.
        return tuple(leaf.detach() for leaf in value)

    def _solve_part(
        self,
        jacobian: Linearisation,
        rough: Linearisation | None,
        sources: tuple[Tensor, ...],
        transposed: bool,
    ) -> Solution:
        problem = self._affine(jacobian.vjp if transposed else jacobian.jvp, sources)
        problem.layout.precision = self.layout.precision
        if rough is None or not transposed:
            return solve(problem, self.solver, self.stop)
        return refine(problem, self.solver, self.stop, product=rough.vjp)

    def _affine(self, product: Callable[..., list[Tensor]], sources: Sequence[Tensor]) -> Problem:
        def affine(u: tuple[Tensor, ...]) -> list[Tensor]:
            return [term + source for term, source in zip(product(u), sources, strict=True)]

        return Problem(affine, tuple(sources), batched=self.batched)

    def _handle_failure(
        self, solution: Solution, value: list[Tensor], sources: tuple[Tensor, ...]
    ) -> list[Tensor]:
        broken = solution.status == Status.NON_FINITE.value
        # A loss scaler finds its scale by overflowing, before this solve or in float16 inside it.
        overflowed = self.layout.precision == torch.float16 and bool(broken.any())
        if self.stop.strict and not overflowed and all(source.isfinite().all() for source in sources):
            raise ConvergenceError(
                f"The adjoint solve of the backward pass failed: {describe_failure(solution)}. Try "
                "IFT(solver=GMRES()), IFT(stop=Stop(...)) with more steps or a looser rtol, or Neumann(k). "
                "To accept an inexact gradient, give IFT a Stop with strict=False.",
                solution,
            )
        # An earlier finite iterate must not pass for the gradient of a sample that overflowed.
        shapes = [(-1,) + (1,) * (leaf.ndim - 1) if self.batched else () for leaf in value]
        return [
            leaf.masked_fill(broken.view(shape), torch.nan) for leaf, shape in zip(value, shapes, strict=True)
        ]


class LinearSolve(torch.autograd.Function):
    """`system.solve` as a linear function of its right-hand side."""

    @staticmethod
    def forward(system: LinearSystem, transposed: bool, *sources: Tensor) -> tuple[Tensor, ...]:
        return system.solve(sources, transposed)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        ctx.system, ctx.transposed = inputs[:2]

    @staticmethod
    def backward(ctx: Any, *cotangents: Tensor) -> tuple[Tensor | None, ...]:
        return None, None, *LinearSolve.apply(ctx.system, not ctx.transposed, *cotangents)

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> tuple[Tensor, ...]:
        return LinearSolve.apply(ctx.system, ctx.transposed, *tangents[2:])

    @staticmethod
    def vmap(info: Any, in_dims: tuple[int | None, ...], *inputs: Any) -> tuple[Any, Any]:
        """One adaptive solve for each mapped right-hand side, as `jacrev` and `jacfwd` need."""
        solved = [
            LinearSolve.apply(
                *(x if dim is None else x.select(dim, i) for x, dim in zip(inputs, in_dims, strict=True))
            )
            for i in range(info.batch_size)
        ]
        stacked = tuple(torch.stack(leaves) for leaves in zip(*solved, strict=True))
        return stacked, (0,) * len(stacked)
