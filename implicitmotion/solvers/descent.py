"""Newton's method for a minimum, which goes downhill at a saddle instead of settling on it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor

from implicitmotion.solvers.control import somewhere
from implicitmotion.solvers.derivatives import linearise
from implicitmotion.solvers.history import inner
from implicitmotion.solvers.linear import (
    Product,
    as_matrix,
    conjugate_gradients,
    is_rounding,
    length,
    nonzero,
    scrambled,
)
from implicitmotion.solvers.newton import (
    INNER_RTOL,
    TRUSTED,
    NewtonMap,
    NewtonRoot,
    Plan,
    count_live,
)
from implicitmotion.solvers.state import Layout

NOISE = 32  # A curvature within this many epsilons of the largest counts as zero.
FLAT = 1e-3  # Below this share of the largest curvature, the energy itself is probed.


class _Curvature(NamedTuple):
    """A downhill step, and the unit direction that bends least.

    `bend` and `largest` are curvatures, and `least` is their ratio in units that make the Hessian's diagonal 1.
    `effects` is zero for each unknown whose row of the Hessian is.
    """

    step: Tensor
    trusted: Tensor
    direction: Tensor
    least: Tensor
    bend: Tensor
    largest: Tensor
    effects: Tensor


@dataclass(frozen=True, kw_only=True)
class NewtonDescent(NewtonRoot):
    """`Newton` for a problem whose function is the gradient of `energy`, which gives one value a sample."""

    energy: Callable[..., Any]
    patience: ClassVar[float] = float("inf")
    goal = "minimum"
    remedy = (
        "Try a larger max_steps or float64, and check that the energy is smooth, bounded below and not flat "
        "at the start. For a constraint or an L1 term, give fixed_point a projected gradient step"
    )

    def equation(self, z: Tensor, fz: Tensor) -> Tensor:
        return fz  # A linear energy's gradient has no derivative, which is no mistake.

    def has_fallen(self, merit: Tensor, first: Tensor, share: Tensor) -> Tensor:
        return merit <= first + 8 * torch.finfo(first.dtype).eps * first.abs()

    def plan(self, problem: NewtonMap, z: Tensor) -> Plan:
        layout, eps, dense = problem.layout, torch.finfo(z.dtype).eps, self.is_dense(problem.layout)

        def energy(point: Tensor) -> Tensor:
            values = problem.apply(self.energy, layout.unflatten(point)).detach().to(z.dtype)
            if values.shape[0] != (samples := z.shape[0] if layout.segments is None else layout.batch):
                raise ValueError(
                    f"energy must return one value for each of the {samples} samples, but returned "
                    f"{values.shape[0]}. Sum over each sample, or pass batched=False if the state is one problem."
                )
            return values[layout.samples(z)]

        (gradient, product), merit, size = (
            linearise(problem.equation, z, not dense),
            energy(z),
            length(layout, z),
        )
        short = problem.short(size)
        if dense:
            found = _by_eigenvalues(layout, as_matrix(product, z).detach(), gradient, z)
        else:
            found = _by_products(layout, lambda v: product(v).detach(), gradient, z, short, self.max_products)
        step, promise = found.step, -inner(layout, gradient, found.step)
        stride, suspect = length(layout, step), found.least < -NOISE * eps
        concave = suspect & (found.bend < -NOISE * eps * found.largest)
        trusted, live = found.trusted & ~concave, count_live(layout, gradient.abs() + found.effects)
        if somewhere(close := stride <= short):
            reach = size.maximum(problem.at_start("size"))
            kick = (
                torch.where(inner(layout, gradient, found.direction) > 0, -0.1, 0.1) * reach * found.direction
            )
            # Second derivatives cannot tell z^3 or -z^4 from a minimum, so look further on and to each side.
            bar, flat = merit - promise - 8 * eps * merit.abs(), close & (found.least < FLAT)
            moves = [(6 * step, close & (energy(z + 6 * step * close) < bar))]
            if somewhere(flat):
                below = bar - 8 * eps * found.largest * reach * reach
                behind, ahead = [energy(z + move * flat) for move in (-kick, kick)]
                moves += [(-kick, flat & (behind < below)), (kick, flat & (ahead < below))]
                # A plateau may be the rim of a well that has underflowed.
                plateau = (live == 0) & (behind.maximum(ahead) <= merit)
                trusted = trusted & ~plateau
            # A faint bend is either rounding, as along a family of minima, or a saddle in unknowns of other units.
            if somewhere(faint := close & suspect & ~concave):
                moves += [(move, faint & (energy(z + move * faint) < bar)) for move in (kick / 30, kick)]
            moves += [(kick, close & concave & (stride <= -1e-3 * found.least * reach))]
            for move, lower in moves:
                step, promise, trusted = torch.where(lower, move, step), promise * ~lower, trusted & ~lower
        return Plan(step, torch.zeros_like(step), merit, promise, trusted, live, torch.zeros_like(merit))


def _by_eigenvalues(layout: Layout, hessian: Tensor, gradient: Tensor, z: Tensor) -> _Curvature:
    """The Newton step with each curvature replaced by its size (Dauphin et al., 2014)."""
    eps, diagonal = torch.finfo(z.dtype).eps, hessian.diagonal(dim1=1, dim2=2).abs()
    effects = hessian.abs().amax(dim=2)
    largest = effects.amax(dim=1, keepdim=True)
    # Scaling to a unit diagonal keeps the curvatures' signs, and frees them from the unknowns' units.
    units = torch.where(diagonal > 0, diagonal, nonzero(largest)).sqrt()
    scaled = hessian / units[:, None] / units[:, :, None]
    finite = scaled.abs().amax(dim=(1, 2))[:, None] < torch.inf
    values, vectors = torch.linalg.eigh(torch.where(finite[:, :, None], scaled, 0.0))
    top, slopes = (
        values.abs().amax(dim=1, keepdim=True),
        ((gradient / units)[:, :, None] * vectors).sum(dim=1),
    )
    level = values.abs() <= NOISE * eps * top
    idle = level & is_rounding(slopes.abs() / 8, top, length(layout, z * units))
    moves = torch.where(idle, 0.0, -slopes / nonzero(values.abs().maximum(eps * top)))
    step, direction = (vectors * moves[:, None]).sum(dim=2) / units, vectors[:, :, 0] / units
    curved = finite & (largest > 0)
    step = torch.where(curved, step, _steepest(layout, gradient, z))
    trusted, unit, lowest = curved | (layout.norm(step) == 0), length(layout, direction), values[:, :1]
    return _Curvature(
        step, trusted, direction / unit, lowest / nonzero(top), lowest / unit / unit, largest, effects
    )


def _by_products(
    layout: Layout, product: Product, gradient: Tensor, z: Tensor, short: Tensor, budget: int
) -> _Curvature:
    """The step by conjugate gradients and, where it is short, a search for negative curvature."""
    eps, slope = torch.finfo(z.dtype).eps, length(layout, gradient)
    (step, error, _, gain), last = conjugate_gradients(layout, product, -gradient, INNER_RTOL, budget)
    trusted = (error <= TRUSTED) | is_rounding(error * slope, gain, length(layout, z))
    # Along a direction that bends down, the size of the curvature still gives a scale.
    if somewhere(~trusted):
        last = last / nonzero(length(layout, last))
        bend = inner(layout, last, product(last)).abs().maximum(eps * gain)
        onward = torch.where(
            gain > 0, step - inner(layout, gradient, last) / bend * last, _steepest(layout, gradient, z)
        )
        step = torch.where(trusted, step, onward)

    # On a right-hand side with a part along every eigenvector, conjugate gradients must meet a negative
    # curvature before they can converge (Royer et al., 2020). Otherwise they lean towards the least one.
    close, mixed = length(layout, step) <= short, scrambled(layout, z)
    effects = product(mixed).abs()
    largest = length(layout, effects)
    largest = torch.where(slope > 0, largest.maximum(gain), largest)
    shift = NOISE * eps * largest
    probe, last = conjugate_gradients(
        layout, lambda v: product(v) + shift * v, mixed * close, INNER_RTOL, budget
    )
    searched = probe.error <= INNER_RTOL
    direction = torch.where(searched & close, probe.x, torch.where(close, last, mixed))
    direction = direction / length(layout, direction)
    bend, trusted = inner(layout, direction, product(direction)), trusted & (searched | (largest == 0))
    return _Curvature(step, trusted, direction, bend / nonzero(largest), bend, largest, effects)


def _steepest(layout: Layout, gradient: Tensor, z: Tensor) -> Tensor:
    """A step down the gradient as long as the state, for where no curvature gives a scale."""
    return gradient / nonzero(length(layout, gradient)) * -nonzero(length(layout, z))
