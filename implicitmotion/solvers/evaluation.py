"""One evaluation of `f`, measured."""

import numpy as np
import torch
from torch import Tensor

from implicitmotion.solvers.rows import SMALL, Survivors
from implicitmotion.solvers.state import Leaves, as_matrix, join
from implicitmotion.solvers.transforms import to_host

# Outside this range the squares inside a float32 norm may underflow or overflow.
SMALLEST_SAFE, LARGEST_SAFE = 1e-10, 1e17


class Evaluation:
    """What a solver sees of one step: (B, N) matrices in float32 at least, which it must not modify.

    Each is computed when it is first read.

    Attributes:
        active: (B,) a NumPy mask of the samples that have not finished.
        point, image: `z` and `f(z)` as the tensors that `f` got and returned.
        point_matrices, image_matrices: The same as matrices if they are at hand, for the loop to hand on.
    """

    active: np.ndarray
    point_matrices: Leaves | None = None
    image_matrices: Leaves | None = None
    _residuals: Leaves | None = None
    _norms: tuple[np.ndarray, np.ndarray] | None = None

    def __init__(self, point: Leaves, image: Leaves, batch: int) -> None:
        self.point, self.image, self.batch = point, image, batch

    @property
    def z(self) -> Tensor:
        """The point."""
        return join(self.point_matrices or self._matrices(self.point))

    @property
    def fz(self) -> Tensor:
        """Its image `f(z)`."""
        self.image_matrices = [join(self._image_parts())]
        return self.image_matrices[0]

    @property
    def residual(self) -> Tensor:
        """`f(z) - z`."""
        self._residuals = [join(self._residual_parts())]
        return self._residuals[0]

    @property
    def norm(self) -> np.ndarray:
        """(B,) `|f(z) - z|` as a NumPy array, NaN where it is not finite."""
        return self.measure()[0]

    @property
    def size(self) -> np.ndarray:
        """(B,) `|f(z)|`, likewise."""
        return self.measure()[1]

    @property
    def measured(self) -> bool:
        """Whether `norm` and `size` are known, so that reading them costs nothing."""
        return self._norms is not None

    def of(self, survivors: Survivors) -> Evaluation:
        """The same for some of the samples."""
        point, image = ([survivors.take(leaf) for leaf in state] for state in (self.point, self.image))
        part = Evaluation(point, image, survivors.count)
        part._norms = self.norm[survivors.order], self.size[survivors.order]
        return part

    def column(self, values: np.ndarray) -> Tensor:
        """A (B,) array as a (B, 1) tensor on the state's device. Floats take the matrices' dtype."""
        like = self._residual_parts()[0]
        dtype = torch.bool if values.dtype == bool else like.dtype
        return torch.as_tensor(values[:, None], dtype=dtype, device=like.device)

    def inverse_norm(self) -> Tensor:
        """(B, 1) `1 / norm`, or 1 where that is undefined: a factor that takes out the problem's scale."""
        return self.column(1 / np.where(self.norm > 0, self.norm, 1.0))

    def measure(self) -> tuple[np.ndarray, np.ndarray]:
        """`norm` and `size`, taken to the host in one transfer: the step's only synchronisation."""
        if self._norms is not None:
            return self._norms
        residuals, images = self._residual_parts(), self._image_parts()
        norms = to_host(torch.stack([torch.linalg.vector_norm(m, dim=1) for m in residuals + images]))
        if len(norms) > 2:
            norms = np.hypot.reduceat(norms, [0, len(residuals)])
        self._norms = norm, size = norms[0], norms[1]
        # An exact zero with a zero residual is suspect too, since both may have underflowed.
        suspect = (size < SMALLEST_SAFE) | (norm + size > LARGEST_SAFE)
        if np.count_nonzero(suspect):
            rows = torch.as_tensor(np.flatnonzero(suspect), device=images[0].device)
            norm[suspect], size[suspect] = _rescaled_norms(residuals, images, rows)
        return self._norms

    def _matrices(self, state: Leaves) -> Leaves:
        """One for each tensor of the state. Small ones are joined, since a copy costs less than more calls."""
        matrices = [as_matrix(leaf, self.batch) for leaf in state]
        if len(state) > 1 and sum(map(Tensor.numel, state)) < SMALL:
            return [join(matrices)]
        return matrices

    def _image_parts(self) -> Leaves:
        if self.image_matrices is None:
            self.image_matrices = self._matrices(self.image)
        return self.image_matrices

    def _residual_parts(self) -> Leaves:
        if self._residuals is None:
            points, images = self.point_matrices or self._matrices(self.point), self._image_parts()
            if len(points) == len(images) > 1:
                self._residuals = [fz - z for z, fz in zip(points, images, strict=True)]
            else:
                self._residuals = [self.fz - join(points)]
        return self._residuals


def _rescaled_norms(residuals: Leaves, images: Leaves, rows: Tensor) -> np.ndarray:
    """(2, rows) norms that are right at any scale, and NaN where an entry is infinite."""
    both = torch.stack([join([matrix[rows] for matrix in matrices]) for matrices in (residuals, images)])
    if both.shape[2] == 0:
        return np.zeros(both.shape[:2])
    peak = both.abs().amax(dim=2).clamp_min(torch.finfo(both.dtype).tiny)
    peaks, norms = to_host(torch.stack([peak, torch.linalg.vector_norm(both / peak[..., None], dim=2)]))
    with np.errstate(over="ignore"):
        norms = norms * peaks
    return np.where(np.isfinite(norms), norms, np.nan)
