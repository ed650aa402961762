"""One evaluation of `f`, measured."""

import numpy as np
import torch
from torch import Tensor

from implicitmotion.solvers.rows import Survivors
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
    """

    active: np.ndarray
    _images: Leaves | None = None
    _residuals: Leaves | None = None
    _norms: tuple[np.ndarray, np.ndarray] | None = None

    def __init__(self, point: Leaves, image: Leaves, batch: int) -> None:
        self.point, self.image, self.batch = point, image, batch

    @property
    def z(self) -> Tensor:
        """The point."""
        return join([as_matrix(leaf, self.batch) for leaf in self.point])

    @property
    def fz(self) -> Tensor:
        """Its image `f(z)`."""
        self._images = [join(self._image_matrices())]
        return self._images[0]

    @property
    def residual(self) -> Tensor:
        """`f(z) - z`."""
        self._residuals = [join(self._residual_matrices())]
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

    def of(self, survivors: Survivors) -> "Evaluation":
        """The same for some of the samples."""
        point, image = ([survivors.take(leaf) for leaf in state] for state in (self.point, self.image))
        part = Evaluation(point, image, survivors.count)
        part._norms = self.norm[survivors.order], self.size[survivors.order]
        return part

    def column(self, values: np.ndarray) -> Tensor:
        """A (B,) array as a (B, 1) tensor on the state's device. Floats take the matrices' dtype."""
        like = self._residual_matrices()[0]
        dtype = torch.bool if values.dtype == bool else like.dtype
        return torch.as_tensor(values[:, None], dtype=dtype, device=like.device)

    def inverse_norm(self) -> Tensor:
        """(B, 1) `1 / norm`, or 1 where that is undefined: a factor that takes out the problem's scale."""
        return self.column(1 / np.where(self.norm > 0, self.norm, 1.0))

    def measure(self) -> tuple[np.ndarray, np.ndarray]:
        """`norm` and `size`, taken to the host in one transfer: the step's only synchronisation."""
        if self._norms is not None:
            return self._norms
        images, residuals = self._image_matrices(), self._residual_matrices()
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

    def _image_matrices(self) -> Leaves:
        """One for each tensor of the state, until they are joined."""
        if self._images is None:
            self._images = [as_matrix(leaf, self.batch) for leaf in self.image]
        return self._images

    def _residual_matrices(self) -> Leaves:
        if self._residuals is None:
            images = self._image_matrices()
            points = [self.z] if len(images) == 1 else [as_matrix(leaf, self.batch) for leaf in self.point]
            self._residuals = [fz - z for z, fz in zip(points, images, strict=True)]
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
