"""Measuring and penalising the Jacobian `J = df/dz`, which decides how fast solves converge."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from implicitmotion.backward.linearisation import Linearisation
from implicitmotion.layers.stateful import held_still, stateful_modules
from implicitmotion.solvers import Problem
from implicitmotion.solvers.internals import pytree, whole_or_eager
from implicitmotion.solvers.state import Layout
from implicitmotion.solvers.stop import check_count


@whole_or_eager
def jacobian_loss(
    f: Callable[..., Any], z: Any, *inputs: Any, probes: int = 1, batched: bool = True
) -> Tensor:
    """(B,) an unbiased estimate of `|J|_F^2 / N` at the state z of N numbers (Bai et al., 2021).

    It is differentiable in the inputs and in what `f` closes over, with z held constant. That takes a
    second derivative of `f`, which `torch.compile` does not offer: pass the cell uncompiled.

    Args:
        probes: Random vectors to average over (Hutchinson's estimator). Each costs a backward pass.

    Example:
        >>> jacobian_loss(lambda z: z / 2, torch.zeros(1, 8))
        tensor([0.2500])
    """
    check_count("probes", probes, 1)
    differentiable, squares = torch.is_grad_enabled(), []
    with torch.inference_mode(False), torch.set_grad_enabled(differentiable):
        layout, jacobian = _linearise(f, z, inputs, batched)
        for _ in range(probes):
            signs = layout.unflatten(torch.randn_like(layout.flatten(layout.start)).sign())
            squares.append(layout.norm(layout.flatten(jacobian.vjp(signs, create_graph=differentiable))) ** 2)
    return torch.cat(squares, dim=1).mean(dim=1) / sum(layout.widths)


@whole_or_eager
def spectral_radius(
    f: Callable[..., Any], z: Any, *inputs: Any, steps: int = 100, batched: bool = True
) -> Tensor:
    """(B,) an estimate of J's largest absolute eigenvalue at z. Below 1, plain iteration converges nearby.

    It is the mean rate at which powers of J stretch a vector. Unlike a Rayleigh quotient, that is also
    right when the leading eigenvalues are complex, as a rotation's are. It carries no gradient.

    Args:
        steps: Powers to take. Each costs a backward pass through `f`.

    Example:
        >>> quarter_turn = torch.tensor([[0.0, -0.9], [0.9, 0.0]])
        >>> spectral_radius(lambda z: z @ quarter_turn, torch.zeros(1, 2))
        tensor([0.9000])
    """
    check_count("steps", steps, 1)
    with torch.inference_mode(False), torch.no_grad():
        layout, jacobian = _linearise(f, z, inputs, batched)
        # Its own generator, so that monitoring does not change the course of a seeded run.
        generator = torch.Generator(layout.start[0].device).manual_seed(0)
        vector = torch.empty_like(layout.flatten(layout.start)).normal_(generator=generator)
        stretch, stretches = layout.norm(vector), []
        for _ in range(steps):
            unit = layout.unflatten(vector / stretch.clamp_min(torch.finfo(stretch.dtype).tiny))
            vector = layout.flatten(jacobian.vjp(unit))
            stretch = layout.norm(vector)
            stretches.append(stretch)
    # The early powers are transient. A smooth window over the rest cancels a complex pair's oscillation.
    logs = torch.cat(stretches[steps // 4 :], dim=1).log()
    window = torch.hann_window(logs.shape[1] + 2, periodic=False, dtype=logs.dtype, device=logs.device)[1:-1]
    return ((logs * window).sum(dim=1) / window.sum()).exp()


def _linearise(
    f: Callable[..., Any], z: Any, inputs: tuple[Any, ...], batched: bool
) -> tuple[Layout, Linearisation]:
    # Autograd cannot record tensors that were made under inference_mode, but it can record their copies.
    z, inputs = pytree.tree_map_only(Tensor, lambda x: x.clone() if x.is_inference() else x, (z, inputs))
    problem = Problem(f, z, inputs, batched)
    with held_still(stateful_modules(f, inputs)):
        return problem.layout, Linearisation(problem, problem.layout.start)
