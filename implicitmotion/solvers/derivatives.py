"""Derivatives of the user's function in the middle of a solve, where no gradient is otherwise recorded."""

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_compiling, is_exporting

from implicitmotion.solvers import internals
from implicitmotion.solvers.linear import Product, as_matrix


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


def linearise(function: Product, z: Tensor, nested: bool) -> tuple[Tensor, Product]:
    """`function(z)`, and products with its Jacobian's transpose, `nested` if a loop of their own takes them."""
    if (
        nested and is_compiling()
    ):  # The body of a traced loop cannot use a graph that was recorded outside it.
        return function(z), lambda v: vjp(lambda z: (function(z), ()), z)[1](v)[0]
    value, pull, _ = vjp(lambda z: (function(z), ()), z)
    return value.detach(), lambda v: pull(v)[0]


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
