"""Roots and minima, through the same door as fixed points."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from implicitmotion.backward import IFT, Backward
from implicitmotion.backward.roots import RootIFT
from implicitmotion.layers.implicit import check_settings, fixed_point
from implicitmotion.solvers import GMRES, Newton, Solution, Solver, Stop
from implicitmotion.solvers.derivatives import check_derivative, vjp
from implicitmotion.solvers.descent import NewtonDescent
from implicitmotion.solvers.internals import pytree, whole_or_eager
from implicitmotion.solvers.newton import NewtonRoot

_NEWTON, _IFT, _STOP = Newton(), IFT(), Stop(max_steps=200)


@whole_or_eager
def root_find(
    g: Callable[..., Any],
    z0: Any,
    *inputs: Any,
    solver: Solver = _NEWTON,
    backward: Backward = _IFT,
    stop: Stop = _STOP,
    **options: Any,
) -> Solution:
    """Find `g(z, *inputs) = 0`, differentiably in the inputs and in whatever `g` closes over.

    Args:
        g: Returns one equation for each unknown, in the structure and shapes of z.
        z0: The start, batch first. For a single system, pass `batched=False`.
        solver: `Newton`. Any other is given the map `z - g(z)`, and needs a g that is scaled to suit.
        backward: `IFT`, which solves its system as Newton does. With another solver, any rule.
        options: Those of `fixed_point`.

    Example:
        >>> x = torch.tensor([8.0, -27.0], requires_grad=True)
        >>> roots = root_find(lambda z, x: z**3 - x, torch.ones(2), x).value
        >>> roots.detach(), torch.autograd.grad(roots.sum(), x)[0]  # 1 / (3 z^2)
        (tensor([ 2., -3.]), tensor([0.0833, 0.0370]))
    """
    check_settings(solver, backward, stop)
    if isinstance(solver, Newton):
        newton = NewtonRoot(solver.dense, solver.max_products, solver.restart)
        return _by_newton(g, z0, inputs, newton, backward, stop, options)
    has_aux = options.get("has_aux", False)

    def f(z: Any, /, *inputs: Any, **kwargs: Any) -> Any:
        value, aux = _pair(g(z, *inputs, **kwargs), has_aux)
        image = pytree.tree_map(_minus, z, value)
        return (image, aux) if has_aux else image

    return fixed_point(f, z0, *inputs, solver=solver, backward=backward, stop=stop, **options)


@whole_or_eager
def argmin(
    energy: Callable[..., Any],
    z0: Any,
    *inputs: Any,
    solver: Solver = _NEWTON,
    backward: Backward = _IFT,
    stop: Stop = _STOP,
    **options: Any,
) -> Solution:
    """Find a local minimum of `energy(z, *inputs)`, differentiably. It goes downhill from a saddle or a maximum.

    Args:
        energy: Returns (B,) real values, and has two derivatives in z.
        z0: The start, batch first. For a single problem, pass `batched=False`.
        solver: `Newton`, the only one that sees the curvature.
        backward: `IFT`, which solves its system as Newton does.
        options: Those of `fixed_point`.

    Example:
        >>> depth = torch.tensor([4.0], requires_grad=True)
        >>> well = argmin(lambda z: (z**2 - depth) ** 2, torch.zeros(1)).value.abs()  # It starts on the maximum.
        >>> well.detach(), torch.autograd.grad(well, depth)[0]
        (tensor([2.]), tensor([0.2500]))
    """
    check_settings(solver, backward, stop)
    if not isinstance(solver, Newton):
        raise TypeError(
            f"argmin needs solver=Newton(), since {type(solver).__name__} cannot tell a minimum from a saddle. "
            "For gradient descent, with or without a constraint, give fixed_point its step."
        )
    has_aux = options.get("has_aux", False)

    def values(z: Any, /, *inputs: Any, **kwargs: Any) -> tuple[Tensor, Any]:
        value, aux = _pair(energy(z, *inputs, **kwargs), has_aux)
        if not isinstance(value, Tensor) or not value.is_floating_point():
            kind = value.dtype if isinstance(value, Tensor) else type(value).__name__
            raise ValueError(f"energy must return a real tensor with one value a sample, but returned {kind}")
        check_derivative("energy", pytree.tree_leaves(z)[0], value)
        return value.reshape(-1), aux

    def gradient(z: Any, /, *inputs: Any, **kwargs: Any) -> Any:
        leaves, structure = pytree.tree_flatten(z)
        value, pull, aux = vjp(
            lambda *x: values(pytree.tree_unflatten(x, structure), *inputs, **kwargs), *leaves
        )
        slope = pytree.tree_unflatten(pull(torch.ones_like(value)), structure)
        if has_aux and not torch.is_grad_enabled():
            aux = pytree.tree_map_only(Tensor, Tensor.detach, aux)
        return (slope, aux) if has_aux else slope

    descent = NewtonDescent(
        solver.dense, solver.max_products, energy=lambda *args, **kwargs: values(*args, **kwargs)[0]
    )
    return _by_newton(gradient, z0, inputs, descent, backward, stop, options)


def _by_newton(
    g: Callable[..., Any],
    z0: Any,
    inputs: tuple[Any, ...],
    solver: Newton,
    backward: Backward,
    stop: Stop,
    options: dict[str, Any],
) -> Solution:
    if not isinstance(backward, IFT) or not (
        backward.solver == _IFT.solver or type(backward.solver) is GMRES
    ):
        raise TypeError(
            f"A root or minimum that Newton finds takes backward=IFT() or IFT(solver=GMRES()), not {backward!r}: "
            "there is no contracting map to iterate or differentiate."
        )
    adjoint = solver
    if isinstance(backward.solver, GMRES):
        adjoint = NewtonRoot(0, solver.max_products, backward.solver.restart)
    rule = RootIFT(adjoint, backward.stop, backward.order)
    # The last Newton step is already paid for, and squares the error.
    return fixed_point(
        g, z0, *inputs, solver=solver, backward=rule, stop=replace(stop, advance=True), **options
    )


def _pair(found: Any, has_aux: bool) -> tuple[Any, Any]:
    if has_aux and (not isinstance(found, tuple | list) or len(found) != 2):
        raise ValueError(
            f"With has_aux=True, the function must return (value, aux), not {type(found).__name__}."
        )
    return tuple(found) if has_aux else (found, ())


def _minus(z: Tensor, g: Tensor) -> Tensor:
    if z.shape != g.shape:
        raise ValueError(
            f"g must return the shapes that it gets, but gave {tuple(g.shape)} for {tuple(z.shape)}"
        )
    return z - g
