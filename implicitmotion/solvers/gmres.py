"""GMRES, for maps that are affine."""

from dataclasses import dataclass

import torch
from torch import Tensor

from implicitmotion.solvers.base import Evaluation, Run, Solver
from implicitmotion.solvers.history import History, add_combination, inverse_norm, project
from implicitmotion.solvers.state import Layout
from implicitmotion.solvers.stop import check_count


@dataclass(frozen=True)
class GMRES(Solver):
    """Restarted GMRES for an affine map `f(z) = J z + b`, such as the adjoint system of `IFT`.

    It minimises the residual over a growing Krylov space, whatever J's spectral radius. This is the
    form that keeps the images of the search directions orthonormal (generalised conjugate residuals),
    so every evaluation is a true candidate and the loop judges real residuals, not estimates.

    Args:
        restart: The directions kept before starting afresh. Each takes two states of memory.

    Example:
        >>> from implicitmotion import fixed_point
        >>> gains = torch.tensor([3.0, -4.0])
        >>> fixed_point(lambda z: gains * z + 1, torch.zeros(1, 2), solver=GMRES()).value
        tensor([[-0.5000,  0.2000]])
    """

    restart: int = 30

    def __post_init__(self) -> None:
        check_count("restart", self.restart, 1)

    def start(self, first: Evaluation) -> Run:
        return _GMRESRun(self.restart, first)


class _GMRESRun(Run):
    """Holds the last point and residual, the `least` norm so far, and pairs `(I - J) direction = image`."""

    def __init__(self, restart: int, first: Evaluation) -> None:
        self.space, self.z, self.residual = History(first, restart), first.z, first.residual
        self.least = first.measure()[0]

    def propose(self, evaluation: Evaluation) -> Tensor | None:
        if evaluation.step == 1:
            return None
        layout, z, residual = evaluation.layout, evaluation.z, evaluation.residual
        # Differences of true evaluations, unlike those from the estimated minimum, do not compound f's rounding.
        unit = inverse_norm(evaluation)
        newest = self._extend(layout, (z - self.z) * unit, (self.residual - residual) * unit)
        self.z, self.residual = z, residual
        directions, images = self.space.stacks()
        weights, before = project(layout, images, residual), self.least
        z, residual = (
            add_combination(z, weights, directions),
            add_combination(residual, weights, images, sign=-1),
        )
        self.least = evaluation.length(residual)
        # A residual that has barely changed adds nothing to the space, but the newest image does.
        stalled = (
            (self.least > 0.99 * before) & (layout.norm(newest) > 0) & (self.space.used < self.space.size)
        )
        return z + torch.where(stalled, newest * self.least, residual)

    def _extend(self, layout: Layout, direction: Tensor, image: Tensor) -> Tensor:
        """Add a direction, with its image made orthonormal to the others, and return that image."""
        self.space.restart_if_full(image, otherwise=image)
        whole, (directions, images) = layout.norm(image), self.space.stacks()
        weights = project(layout, images, image)
        image = add_combination(image, weights, images, sign=-1)
        # One pass of Gram-Schmidt loses orthogonality in float32; a second restores it.
        correction = project(layout, images, image)
        image = add_combination(image, correction, images, sign=-1)
        direction = add_combination(direction, weights + correction, directions, sign=-1)
        rest = layout.norm(image)
        rest = torch.where(rest > 100 * torch.finfo(image.dtype).eps * whole, rest, torch.inf)
        image = image / rest
        self.space.append(direction / rest, image)
        return image
