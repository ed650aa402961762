"""The discrete cosine transform along time."""

import math

import torch
from torch import Tensor, nn

_FIXED_POINT = 2.0**62


class DCT(nn.Module):
    """Orthonormal DCT-II over `frames` frames, keeping the lowest `coefficients` (by default all).

    Time is axis 1, as in `(B, T, J, 3)`, unless `dim` says otherwise.

    >>> dct = DCT(10, coefficients=4)
    >>> dct.decode(dct.encode(torch.ones(2, 10, 17, 3))).shape
    torch.Size([2, 10, 17, 3])
    """

    basis: Tensor

    def __init__(self, frames: int, coefficients: int | None = None, *, dim: int = 1) -> None:
        super().__init__()
        coefficients = frames if coefficients is None else coefficients
        if not 1 <= coefficients <= frames:
            raise ValueError(f"a DCT of {frames} frames has 1 to {frames} coefficients, not {coefficients}")
        self.frames, self.coefficients, self.dim = frames, coefficients, dim
        frequency = torch.arange(coefficients, dtype=torch.float64)[:, None]
        time = torch.arange(frames, dtype=torch.float64) + 0.5
        basis = torch.cos(math.pi * frequency * time / frames) * math.sqrt(2 / frames)
        basis[0] /= math.sqrt(2)
        # Held in fixed point, which follows the module's device but which no dtype cast can round.
        self.register_buffer("basis", (basis * _FIXED_POINT).round().long(), persistent=False)

    def matrix(self, dtype: torch.dtype = torch.float32) -> Tensor:
        """The basis, `(coefficients, frames)`."""
        return (self.basis.to(torch.promote_types(dtype, torch.float32)) / _FIXED_POINT).to(dtype)

    def encode(self, x: Tensor) -> Tensor:
        """`(B, frames, ...)` to `(B, coefficients, ...)`."""
        return self._along_time(self.matrix(x.dtype), x, "frames")

    def decode(self, coefficients: Tensor) -> Tensor:
        """`(B, coefficients, ...)` to `(B, frames, ...)`."""
        return self._along_time(self.matrix(coefficients.dtype).T, coefficients, "coefficients")

    def forward(self, x: Tensor) -> Tensor:
        return self.encode(x)

    def _along_time(self, matrix: Tensor, x: Tensor, what: str) -> Tensor:
        if not x.is_floating_point():
            raise ValueError(f"the DCT needs floating-point values, not {x.dtype}")
        if not -x.ndim <= self.dim < x.ndim or x.shape[self.dim] != matrix.shape[1]:
            raise ValueError(
                f"expected {matrix.shape[1]} {what} on axis {self.dim}, got shape {tuple(x.shape)}"
            )
        return (x.movedim(self.dim, -1) @ matrix.T).movedim(-1, self.dim)

    def extra_repr(self) -> str:
        return f"frames={self.frames}, coefficients={self.coefficients}"
