"""GMRES, for maps that are affine."""

from dataclasses import dataclass

import torch
from torch import Tensor

from implicitmotion.solvers.base import Run, Solver
from implicitmotion.solvers.evaluation import Evaluation
from implicitmotion.solvers.history import add_combination, length, project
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
    """Holds the minimiser so far with its residual, and directions with `(I - J) direction = image`."""

    buffers = ("directions", "images")

    def __init__(self, restart: int, first: Evaluation) -> None:
        batch, width = first.residual.shape
        self.restart, self.used, self.started = restart, 0, False
        self.directions = first.residual.new_zeros(batch, restart, width)
        self.images = torch.zeros_like(self.directions)
        self.z, self.residual = first.z, first.residual

    def propose(self, evaluation: Evaluation) -> Tensor | None:
        if not self.started:
            self.started = True
            return None
        z, residual, unit = evaluation.z, evaluation.residual, evaluation.inverse_norm()
        newest = self._extend((z - self.z) * unit, (self.residual - residual) * unit)
        images, directions = self.images[:, : self.used], self.directions[:, : self.used]
        weights = project(images, residual)
        before = length(self.residual * unit)
        self.z = add_combination(z, weights, directions)
        self.residual = add_combination(residual, weights, images, sign=-1)
        after = length(self.residual * unit)
        # A residual that has barely changed adds nothing to the space, but the newest image does.
        stalled = (after > 0.99 * before) & (length(newest) > 0) & (self.used < self.restart)
        return self.z + torch.where(stalled, newest * (after / unit), self.residual)

    def _extend(self, direction: Tensor, image: Tensor) -> Tensor:
        """Add a direction, with its image made orthonormal to the others, and return that image."""
        self.used %= self.restart
        whole = length(image)
        if self.used:
            images = self.images[:, : self.used]
            weights = project(images, image)
            image = add_combination(image, weights, images, sign=-1)
            # One pass of Gram-Schmidt loses orthogonality in float32; a second restores it.
            correction = project(images, image)
            image = add_combination(image, correction, images, sign=-1)
            direction = add_combination(
                direction, weights + correction, self.directions[:, : self.used], sign=-1
            )
        rest = length(image)
        rest = torch.where(rest > 100 * torch.finfo(image.dtype).eps * whole, rest, torch.inf)
        self.directions[:, self.used], self.images[:, self.used] = direction / rest, image / rest
        self.used += 1
        return self.images[:, self.used - 1]
