"""Measuring and penalising the Jacobian `J = df/dz`, which decides how fast solves converge."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from implicitmotion.backward.linearisation import Linearisation
from implicitmotion.layers.eager import eager
from implicitmotion.solvers import Problem
from implicitmotion.solvers.state import as_matrix, join, sample_norm, split
from implicitmotion.solvers.stop import check_count


@eager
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
    problem = Problem(f, z, inputs, batched)
    state, batch = problem.layout.start, problem.layout.batch
    jacobian = Linearisation(problem, state)
    squares = []
    for _ in range(probes):
        signs = [torch.randn_like(leaf).sign() for leaf in state]
        squares.append(sample_norm(jacobian.vjp(signs, create_graph=torch.is_grad_enabled()), batch) ** 2)
    return torch.stack(squares).mean(dim=0) / sum(as_matrix(leaf, batch).shape[1] for leaf in state)


@eager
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
    problem = Problem(f, z, inputs, batched)
    state, batch = problem.layout.start, problem.layout.batch
    if batch == 0:
        return state[0].new_zeros(0)
    jacobian = Linearisation(problem, state)
    # Its own generator, so that monitoring does not change the course of a seeded run.
    generator = torch.Generator(state[0].device).manual_seed(0)
    vector = torch.empty_like(join([as_matrix(leaf, batch) for leaf in state])).normal_(generator=generator)
    stretch, stretches = sample_norm([vector], batch), []
    for _ in range(steps):
        unit = split(vector / stretch.clamp_min(torch.finfo(stretch.dtype).tiny)[:, None], state)
        vector = join([as_matrix(leaf, batch) for leaf in jacobian.vjp(unit)])
        stretch = sample_norm([vector], batch)
        stretches.append(stretch)
    # The early powers are transient. A smooth window over the rest cancels a complex pair's oscillation.
    logs = torch.stack(stretches[steps // 4 :], dim=1).log()
    window = torch.hann_window(logs.shape[1] + 2, periodic=False, dtype=logs.dtype, device=logs.device)[1:-1]
    return ((logs * window).sum(dim=1) / window.sum()).exp()
