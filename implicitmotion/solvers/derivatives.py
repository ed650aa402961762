"""Derivatives of the user's function in the middle of a solve, where no gradient is otherwise recorded."""

from collections.abc import Callable
from contextlib import nullcontext, suppress
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_compiling, is_exporting

from implicitmotion.solvers import internals
from implicitmotion.solvers.control import somewhere
from implicitmotion.solvers.history import inner
from implicitmotion.solvers.linear import Product, as_matrix, length, nonzero, scrambled
from implicitmotion.solvers.state import Layout


def vjp(
    function: Callable[..., tuple[Tensor, Any]], *point: Tensor
) -> tuple[Tensor, Callable[[Tensor], tuple[Tensor, ...]], Any]:
    """`torch.func.vjp` with `has_aux=True`, by plain autograd wherever that is allowed.

    Plain autograd is faster, and admits any custom function, activation checkpointing and a nested solve.
    """
    if is_exporting():
        raise TypeError(
            "torch.export cannot trace the derivatives that argmin and Newton-Krylov take. Use torch.compile, or "
            "export root_find on equations that you write out, with at most Newton().dense unknowns a sample."
        )
    if (
        is_compiling()
        or internals.inside_transform()
        or internals.carrying_tangents()
        or torch.is_inference_mode_enabled()
    ):
        return torch.func.vjp(function, *point, has_aux=True)  # type: ignore[return-value]
    point = tuple(z if z.requires_grad else z.detach().requires_grad_() for z in point)
    with torch.enable_grad(), _saving_as_usual():
        value, aux = function(*point)

    def pull(vector: Tensor) -> tuple[Tensor, ...]:
        if not value.requires_grad:
            return tuple(torch.zeros_like(z) for z in point)
        with _saving_as_usual():
            return torch.autograd.grad(
                value, point, vector, True, torch.is_grad_enabled(), materialize_grads=True
            )

    return value, pull, aux


def check_derivative(name: str, z: Tensor, value: Tensor) -> None:
    """Refuse a function that autograd cannot follow, whose derivative would pass for zero."""
    if not is_compiling() and torch.is_grad_enabled() and z.requires_grad and not value.requires_grad:
        raise ValueError(
            f"Newton needs the derivative of {name}, but its result has none. Compute it from z in torch, without "
            "detach, NumPy or no_grad. root_find with solver=Broyden() needs no derivative."
        )


def linearise(function: Product, z: Tensor, nested: bool) -> tuple[Tensor, Product]:
    """`function(z)`, and products with its Jacobian's transpose, `nested` if a loop of their own takes them."""
    # The body of a traced loop cannot use a graph that was recorded outside it.
    if nested and is_compiling():
        return function(z), lambda v: vjp(lambda z: (function(z), ()), z)[1](v)[0]
    value, pull, _ = vjp(lambda z: (function(z), ()), z)
    return value.detach(), lambda v: pull(v)[0]


def transpose(layout: Layout, function: Product, pull: Product, z: Tensor) -> Product:
    """Products with the Jacobian itself, given `pull`, which takes them with its transpose.

    Autograd gives them by differentiating `pull`. For fused attention that raises, and for a function that is
    `once_differentiable` it silently drops terms, so there central differences serve.
    """
    with suppress(RuntimeError):
        push = linearise(pull, torch.zeros_like(z), nested=True)[1]
        if is_compiling():
            return push
        size = length(layout, pulled := pull(probe := scrambled(layout, z)).detach())
        if not somewhere((inner(layout, probe, push(pulled / nonzero(size))) - size).abs() > 0.02 * size):
            return lambda v: push(v).detach()

    def differenced(v: Tensor) -> Tensor:
        width = torch.finfo(z.dtype).eps ** (1 / 3) * nonzero(length(layout, z)) / nonzero(length(layout, v))
        return (function(z + width * v) - function(z - width * v)).detach() / (2 * width)

    return differenced


def differences(function: Product, z: Tensor, scale: Tensor) -> Tensor:
    """(B, N, N) the Jacobian by central differences, which is all that an exported graph can have."""
    widths = torch.finfo(z.dtype).eps ** (1 / 3) * (z.abs() + scale)
    slopes = as_matrix(
        lambda unit: function(z + widths * unit) - function(z - widths * unit), z, unrolled=True
    )
    return slopes.mT / (2 * widths[:, None])


def _saving_as_usual() -> Any:
    """Keep activation checkpointing from dropping a graph that is about to be used."""
    if internals.saving_hooks() is None:
        return nullcontext()
    return torch.autograd.graph.saved_tensors_hooks(Tensor.detach, lambda saved: saved)
