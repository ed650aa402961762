"""Monotone operator layers, which converge within a known number of steps whatever their weights."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from implicitmotion.backward import IFT, Backward
from implicitmotion.layers.implicit import fixed_point
from implicitmotion.solvers import FixedPoint, Solution, Solver, Stop
from implicitmotion.solvers.stop import check_count

_PLAIN = FixedPoint()
_IFT = IFT(_PLAIN)


class Monotone(nn.Module, ABC):
    """The one solution of `z = relu(W z + x)`, where `I - W` is strongly monotone (Winston and Kolter, 2020).

    `I - W = m I + s (A^T A + B - B^T)`. The factor s is ours: it stays 1 until the norm of `I - W` might pass L,
    and then holds it below. So Peaceman-Rachford splitting, which the solver iterates, contracts by
    `sqrt((L - m) / (L + m))` a step at least, forward and adjoint, for any A and B.

    Args:
        margin: m. A change in x moves z by at most `1 / m` times as much.
        lipschitz: L. The steps needed grow with `L / m`.
        solver, backward: As for `fixed_point`. The bound on the steps is plain iteration's.
        stop: By default `Stop()`, with the budget that the bound asks for.
    """

    axis: int  # The one that holds the channels.

    def __init__(
        self,
        shape: tuple[int, ...],
        margin: float = 0.5,
        lipschitz: float = 10.0,
        solver: Solver = _PLAIN,
        backward: Backward = _IFT,
        stop: Stop | None = None,
    ) -> None:
        super().__init__()
        if not 0 < margin < lipschitz < math.inf:
            raise ValueError(
                f"Expected 0 < margin < lipschitz, but got margin={margin} and lipschitz={lipschitz}"
            )
        self.margin, self.lipschitz, self.solver, self.backward = margin, lipschitz, solver, backward
        ratio = lipschitz / margin
        self.stop = stop or Stop(max_steps=math.ceil(ratio * math.log(10 * ratio / Stop().tolerance)))
        self.a, self.b = (
            nn.Parameter(torch.randn(shape) / (2 * math.prod(shape[1:]) ** 0.5)) for _ in range(2)
        )

    def forward(
        self, z0: Tensor, x: Tensor, stop: Stop | None = None, record: Iterable[int] = ()
    ) -> Solution:
        """Solve from `z0`, for an injection x of the same shape. The residuals are those of the splitting."""
        with torch.autocast(x.device.type, enabled=False):  # The proof does not survive half precision.
            x = x.to(self.a.dtype)
            operator, bound = self._operator(x)
            z0 = self._within_reach(z0.to(x.dtype), x)
            step, identity = 1 / bound.detach(), torch.eye(x.shape[self.axis], dtype=x.dtype, device=x.device)
            resolvent = torch.linalg.inv_ex(identity + step * operator).inverse

            def split(u: Tensor, x: Tensor) -> Tensor:
                reflected = 2 * u.relu() - u
                return 2 * self._times(resolvent, reflected + step * x) - reflected

            start = z0 + step * (x - self._times(operator, z0))
            solution = fixed_point(
                split,
                start,
                x,
                solver=self.solver,
                backward=self.backward,
                stop=stop or self.stop,
                record=record,
            )
        solution.value, solution.iterates = (
            solution.value.relu(),
            tuple([u.relu() for u in solution.iterates]),
        )
        return solution

    def multiply(self, z: Tensor) -> Tensor:
        """`W z`."""
        return z - self._times(self._operator(z)[0], z)

    def extra_repr(self) -> str:
        return f"{tuple(self.a.shape)}, margin={self.margin}, lipschitz={self.lipschitz}"

    def _within_reach(self, z0: Tensor, x: Tensor) -> Tensor:
        """The start, shrunk into the ball `|z| <= |x| / m` that holds the solution, as the budget assumes."""
        if z0.shape != x.shape:
            raise ValueError(f"z0 must have the shape of x, {tuple(x.shape)}, but has {tuple(z0.shape)}")
        size, radius = [t.detach().flatten(1).double().norm(dim=1) for t in (z0, x / self.margin)]
        return z0 * torch.where(size > radius, radius / size, 1.0).to(x.dtype).view(-1, *[1] * (x.ndim - 1))

    def _operator(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """`I - W` as one or more matrices, and a bound on its norm."""
        if x.ndim < 2 or x.shape[self.axis] != self.a.shape[0] or self.a.ndim not in (2, x.ndim):
            raise ValueError(f"{self} cannot take a batch of shape {tuple(x.shape)}")
        # Dividing by the largest weight first keeps every product in range.
        peak = torch.maximum(self.a.abs().max(), self.b.abs().max().sqrt()).detach().clamp_min(1)
        a, b = self._matrices(self.a / peak, x), self._matrices(self.b / peak / peak, x)
        monotone = a.mH @ a + (b - b.mH)
        norm = _norm_bound(monotone)
        scale = torch.minimum(peak.square(), (self.lipschitz - self.margin) / norm)
        identity = torch.eye(a.shape[-1], dtype=x.dtype, device=x.device)
        return self.margin * identity + scale * monotone, self.margin + scale * norm

    @abstractmethod
    def _matrices(self, weight: Tensor, x: Tensor) -> Tensor:
        """The matrices by which these weights act on states shaped like x."""

    @abstractmethod
    def _times(self, matrices: Tensor, z: Tensor) -> Tensor:
        """The action of such matrices."""


class MonotoneLinear(Monotone):
    """A `Monotone` layer with dense weights, on states (B, ..., features).

    Example:
        >>> layer, x = MonotoneLinear(8), torch.randn(2, 8)
        >>> z = layer(torch.zeros_like(x), x).value
        >>> torch.allclose(z, torch.relu(layer.multiply(z) + x), atol=1e-2)
        True
    """

    axis = -1

    def __init__(self, features: int, **options: Any) -> None:
        check_count("features", features, 1)
        super().__init__((features, features), **options)

    def _matrices(self, weight: Tensor, x: Tensor) -> Tensor:
        return weight

    def _times(self, matrices: Tensor, z: Tensor) -> Tensor:
        return functional.linear(z, matrices)


class MonotoneConv(Monotone):
    """A `Monotone` layer whose A and B are convolutions, on states (B, channels, *grid).

    The padding is circular, so that the Fourier transform leaves one small matrix to invert at each frequency.

    Args:
        kernel_size: One size for a square kernel on images, or a size for each axis of the grid.
    """

    axis = 1

    def __init__(self, channels: int, kernel_size: int | tuple[int, ...] = 3, **options: Any) -> None:
        sizes = kernel_size if isinstance(kernel_size, tuple) else (kernel_size, kernel_size)
        check_count("channels", channels, 1)
        for size in sizes or (0,):
            check_count("kernel_size", size, 1)
        super().__init__((channels, channels, *sizes), **options)

    def _matrices(self, weight: Tensor, x: Tensor) -> Tensor:
        # Each tap goes to its offset on the grid, which a large kernel wraps round.
        for axis in range(2, x.ndim):
            size, grid = weight.shape[axis], list(weight.shape)
            grid[axis] = x.shape[axis]
            offsets = (size // 2 - torch.arange(size, device=x.device)) % x.shape[axis]
            weight = weight.new_zeros(grid).index_add(axis, offsets, weight)
        return torch.fft.rfftn(weight, dim=list(range(2, x.ndim))).movedim((0, 1), (-2, -1)).contiguous()

    def _times(self, matrices: Tensor, z: Tensor) -> Tensor:
        grid = list(range(2, z.ndim))
        spectrum = matrices @ torch.fft.rfftn(z, dim=grid).movedim((0, 1), (-1, -2)).contiguous()
        return torch.fft.irfftn(spectrum.movedim((-1, -2), (0, 1)), s=z.shape[2:], dim=grid)


def _norm_bound(matrices: Tensor) -> Tensor:
    """The largest Schatten 8-norm, which bounds the spectral norm from above. A power iteration would not."""
    peak = matrices.detach().abs().max().clamp_min(1e-12)
    gram = (matrices / peak).mH @ (matrices / peak)
    return peak * torch.linalg.matrix_norm(gram @ gram).max().clamp_min(1) ** 0.25
