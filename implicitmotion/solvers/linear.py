"""`A x = b` for each sample, from products with A: the linear algebra inside a Newton step.

Unlike the loop, these methods see `A v` itself and not `v - A v`, which would round a small A away.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import nullcontext, suppress
from typing import NamedTuple

import torch
from torch import Tensor
from torch.compiler import is_compiling

from implicitmotion.solvers.control import Carried, somewhere, traced_while
from implicitmotion.solvers.history import History, add_combination, inner, project
from implicitmotion.solvers.state import Layout

type Product = Callable[[Tensor], Tensor]

FEW = 8  # Up to this many unknowns, unrolled code is faster than vmap, and in a graph faster than LAPACK.


class Solved(NamedTuple):
    """(B, N) `x`, and (B, 1) `|A x - b| / |b|`, the products spent, and the largest `|A v| / |v|` seen."""

    x: Tensor
    error: Tensor
    products: Tensor
    gain: Tensor


def length(layout: Layout, matrix: Tensor) -> Tensor:
    """(B, 1) each sample's norm, at scales whose squares float32 cannot hold."""
    return layout.norm(matrix.double()).to(matrix.dtype)


def nonzero(scale: Tensor) -> Tensor:
    """A scale that is safe to divide by."""
    return torch.where(scale > 0, scale, 1.0)


def is_rounding(residual: Tensor, gain: Tensor, size: Tensor) -> Tensor:
    """Whether rounding a vector of this size explains the residual, for a matrix of this gain."""
    return residual <= 8 * torch.finfo(size.dtype).eps * gain * size


def scrambled(layout: Layout, like: Tensor) -> Tensor:
    """A unit vector with no pattern, which does not depend on a sample's place in the batch."""
    rows, columns = [torch.arange(size, device=like.device).double() for size in like.shape]
    rows = rows[:, None] - layout.total(rows[:, None]) / layout.total(torch.ones_like(rows[:, None]))
    noise = torch.sin(1e4 * torch.sin(rows * like.shape[1] + columns + 0.7)).to(like.dtype)
    noise = layout.flatten(layout.unflatten(noise + torch.zeros_like(like)))  # This clears any padding.
    return noise / layout.norm(noise)


def as_matrix(product: Product, like: Tensor, unrolled: bool = False) -> Tensor:
    """(B, N, N) whose rows are the products with the N unit vectors, so A's transpose."""
    units = torch.eye(like.shape[1], dtype=like.dtype, device=like.device)[:, None] + torch.zeros_like(like)
    if not unrolled and like.shape[1] > FEW:
        with suppress(RuntimeError):  # vmap refuses sparse matrices, and custom functions that leave torch.
            return torch.vmap(product, out_dims=1)(units)
    return torch.stack([product(unit) for unit in units.unbind()], dim=1)


def eliminate(layout: Layout, matrix: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """`x` by Gaussian elimination, and its error if the matrix is singular. An unknown with no pivot is zero."""
    unrolled = b.shape[1] == 1 or (is_compiling() and b.shape[1] <= FEW)
    x, singular = _gauss_jordan(matrix, b) if unrolled else _lu(matrix, b)
    if not somewhere(singular):
        return x, torch.zeros_like(b[:, :1])
    error = length(layout, (matrix * x[:, None]).sum(dim=2) - b) / nonzero(length(layout, b))
    return x, torch.where(singular, error, 0.0)


def _lu(matrix: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    factors, pivots, info = torch.linalg.lu_factor_ex(matrix)
    singular = info[:, None] > 0
    if somewhere(singular):
        missing = torch.diag_embed(factors.diagonal(dim1=1, dim2=2) == 0)
        factors = factors.masked_fill(missing, torch.finfo(b.dtype).max)
    return torch.linalg.lu_solve(factors, pivots, b[:, :, None])[:, :, 0], singular


def _gauss_jordan(matrix: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """Pointwise operations on (B, 1) columns, which a compiler fuses into one kernel and ONNX can express."""
    rows = [list(row.split(1, dim=1)) for row in torch.cat([matrix, b[:, :, None]], dim=2).unbind(1)]
    singular = torch.zeros_like(b[:, :1], dtype=torch.bool)
    for k in range(b.shape[1]):
        for i in range(k + 1, b.shape[1]):
            swap, pairs = rows[i][0].abs() > rows[k][0].abs(), list(zip(rows[k], rows[i], strict=True))
            rows[k] = [torch.where(swap, other, own) for own, other in pairs]
            rows[i] = [torch.where(swap, own, other) for own, other in pairs]
        missing = rows[k][0] == 0
        pivot = [x / rows[k][0].masked_fill(missing, torch.inf) for x in rows[k][1:]]
        rows = [[x - row[0] * y for x, y in zip(row[1:], pivot, strict=True)] for row in rows]
        rows[k], singular = pivot, singular | missing
    return torch.cat([row[0] for row in rows], dim=1), singular


class _Krylov(Carried, ABC):
    """A solve of `A x = b / |b|` with A divided by its gain along b, so that scale never matters."""

    def __init__(self, layout: Layout, product: Product, b: Tensor, rtol: float, budget: int) -> None:
        self.layout, self.product, self.rtol, self.budget = layout, product, rtol, budget
        self.size = length(layout, b)
        self.residual = self.direction = b / nonzero(self.size)
        self.first_gain = length(layout, product(self.direction))
        self.unit = nonzero(self.first_gain)
        self.x, self.error = torch.zeros_like(b), layout.norm(self.residual)
        self.gain, self.active = torch.ones_like(self.error), self.error > rtol
        self.products = torch.ones_like(self.error, dtype=torch.int64)

    @abstractmethod
    def step(self, image: Tensor) -> None:
        """Take in the product with `direction`, and choose the next."""

    def run(self) -> tuple[Solved, Tensor]:
        """The solution, and the last search direction."""
        device = self.x.device.type
        autocast = torch.amp.is_autocast_available(device) and torch.is_autocast_enabled(device)

        def body(state: _Krylov) -> None:
            state.products, image = state.products + state.active, state.product(state.direction)
            with torch.autocast(device, enabled=False) if autocast else nullcontext():
                state.step(image / state.unit)
            state.active = state.active & (state.error > state.rtol) & (state.products < state.budget)

        end = traced_while(lambda state: state.active.any(), body, self) if is_compiling() else self
        while not is_compiling() and somewhere(self.active):
            body(self)
        x = end.x * (end.size / end.unit)
        return Solved(x, end.error, end.products, end.gain * end.first_gain), end.direction


class _GMRES(_Krylov):
    """The form that keeps the images of the search directions orthonormal."""

    space: History

    def step(self, image: Tensor) -> None:
        layout, direction = self.layout, self.direction
        self.space.restart_if_full(image, otherwise=image)
        whole, (directions, images) = layout.norm(image), self.space.stacks()
        for _ in range(2):  # One pass of Gram-Schmidt loses orthogonality in float32.
            weights = project(layout, images, image)
            image = add_combination(image, weights, images, sign=-1)
            direction = add_combination(direction, weights, directions, sign=-1)
        rest = layout.norm(image)
        self.active = self.active & (rest > 8 * torch.finfo(rest.dtype).eps * whole)
        image, direction = [torch.where(self.active, part / rest, 0.0) for part in (image, direction)]
        self.space.append(direction, image)
        weight, before = inner(layout, image, self.residual), self.error
        self.x, self.residual = self.x + weight * direction, self.residual - weight * image
        self.error = layout.norm(self.residual)
        self.gain = torch.where(self.active, torch.maximum(self.gain, whole), self.gain)
        # A residual that has barely changed adds nothing to the space, but the newest image does.
        self.direction = torch.where(self.error > 0.9 * before, image, self.residual / nonzero(self.error))


class _CG(_Krylov):
    """`x` is the iterate with the least residual so far, since on a singular system the `latest` runs off."""

    def __init__(self, layout: Layout, product: Product, b: Tensor, rtol: float, budget: int) -> None:
        super().__init__(layout, product, b, rtol, budget)
        self.latest, self.square = self.x, self.error.square()

    def step(self, image: Tensor) -> None:
        layout, direction = self.layout, self.direction
        curvature, size = inner(layout, direction, image), layout.norm(direction)
        self.gain = torch.where(self.active, torch.maximum(self.gain, layout.norm(image) / size), self.gain)
        self.active = self.active & (curvature > torch.finfo(size.dtype).eps ** 1.5 * self.gain * size * size)
        weight = torch.where(self.active, self.square / curvature, 0.0)
        self.latest, self.residual = self.latest + weight * direction, self.residual - weight * image
        before, self.square = self.square, inner(layout, self.residual, self.residual)
        better = self.active & ((self.square.sqrt() < self.error) | (self.error > 0.99))
        self.x = torch.where(better, self.latest, self.x)
        self.error = torch.where(better, self.square.sqrt(), self.error)
        self.direction = torch.where(self.active, self.residual + self.square / before * direction, direction)


def gmres(layout: Layout, product: Product, b: Tensor, rtol: float, budget: int, restart: int) -> Solved:
    """Restarted GMRES, for any A."""
    solve = _GMRES(layout, product, b, rtol, budget)
    solve.space = History(solve, restart)  # type: ignore[arg-type]  # It reads only the residual's shape.
    return solve.run()[0]


def conjugate_gradients(
    layout: Layout, product: Product, b: Tensor, rtol: float, budget: int
) -> tuple[Solved, Tensor]:
    """For a symmetric A. It stops at a direction whose curvature is not positive, and returns that too."""
    return _CG(layout, product, b, rtol, budget).run()
