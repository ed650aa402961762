"""The implicit function theorem for `g(z) = 0`: `dz = -G^-1 dg`, with `G = dg/dz`."""

from typing import Any

import torch
from torch import Tensor

from implicitmotion.backward.adjoint import LinearSystem, Product
from implicitmotion.backward.base import Attached, Backward
from implicitmotion.backward.ift import IFT
from implicitmotion.solvers import Newton, Problem, Solution, Status, Stop
from implicitmotion.solvers.control import somewhere
from implicitmotion.solvers.descent import NewtonDescent
from implicitmotion.solvers.linear import (
    Solved,
    as_matrix,
    conjugate_gradients,
    eliminate,
    gmres,
    length,
    nonzero,
)


class RootIFT(IFT):
    """`IFT` for a problem whose function is g itself. Its `solver` is the forward solve's `Newton`."""

    def attach(self, f: Problem, state: list[Tensor], stop: Stop) -> Attached:
        attached = super().attach(f, state, stop)
        return attached._replace(image=[z - g for z, g in zip(attached.point, attached.image, strict=True)])

    def for_iterates(self) -> Backward:
        """At a point that is no root, this rule gives the gradient of one Newton step."""
        return self

    def _system(self, *settings: Any) -> LinearSystem:
        return _RootSystem(*settings)

    def _residual(self, f: Problem, state: list[Tensor]) -> list[Tensor]:
        return f(state)


class _RootSystem(LinearSystem):
    """`0 = G u + b` or its transpose, by the same linear algebra as a Newton step."""

    solver: Newton
    advice = (
        "The Jacobian at the answer is singular, so that it has no derivative, or too ill-conditioned: try float64 "
        "or Newton(max_products=...). If the rows of the state interact, pass batched=False."
    )

    def _iterate(self, problem: Problem, product: Product) -> Solution:
        layout, solver, rtol = problem.layout, self.solver, self.stop.tolerance

        def flat(vector: Tensor) -> Tensor:
            return layout.flatten(list(product(layout.unflatten(vector))))

        b, eps = -layout.flatten(layout.start), torch.finfo(layout.dtype).eps
        matrix, size = as_matrix(flat, b).mT if solver.is_dense(layout) else None, nonzero(length(layout, b))

        def solve(b: Tensor) -> Solved:
            if matrix is not None:
                u, error = eliminate(layout, matrix, b)
                return Solved(u, error, torch.ones_like(error, dtype=torch.int64), error)
            if isinstance(solver, NewtonDescent):
                return conjugate_gradients(layout, flat, b, rtol / 100, solver.max_products)[0]
            return gmres(layout, flat, b, rtol / 100, solver.max_products, solver.restart)

        u, claimed, steps, _ = solve(b)
        residual = b - flat(u)  # Only a true product shows up rows that interact.
        error = length(layout, residual) / size
        if matrix is not None:  # If G is singular but for rounding, a huge u may cancel to b by luck.
            error = error.maximum(eps * length(layout, (matrix * u[:, None]).abs().sum(dim=2)) / size)
        # An ill-conditioned G leaves a residual at any precision. The correction that it asks for shows the error.
        solved, coarsest = error <= rtol, 100 * eps**0.5
        if somewhere(doubtful := ~solved & (claimed <= rtol) & (error <= coarsest)):
            correction = solve(torch.where(doubtful, residual, 0.0)).x
            solved = solved | (doubtful & (length(layout, correction) <= coarsest * length(layout, u)))
            u = u + correction
        status = torch.where(error < torch.inf, Status.MAX_STEPS.value * ~solved, Status.NON_FINITE.value)
        status, steps, error = [layout.per_sample(x)[:, 0] for x in (status, steps, error)]
        return Solution(layout.unflatten(u), status, steps, error)

    def _only_drifts(self, problem: Problem, value: list[Tensor], failed: Tensor) -> Tensor:
        return torch.zeros_like(failed)
