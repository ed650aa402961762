"""Weight and spectral normalisation of a whole cell, as torch parametrizations.

Each weight is computed once a solve and nothing is kept afterwards, so there is nothing to reset.
"""

import warnings
from collections.abc import Collection
from math import prod
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize

from implicitmotion.solvers.internals import inside_transform, whole_or_eager
from implicitmotion.solvers.problem import once
from implicitmotion.solvers.stop import check_count

_TRANSPOSED = nn.ConvTranspose1d | nn.ConvTranspose2d | nn.ConvTranspose3d
_CONVOLUTION = nn.Conv1d | nn.Conv2d | nn.Conv3d | _TRANSPOSED
_NOT_LINEAR_MAPS = nn.LayerNorm | nn.RMSNorm | nn.Embedding | nn.EmbeddingBag


def weight_norm[Cell: nn.Module](module: Cell, *, skip: Collection[str] = ()) -> Cell:
    """Write each linear and convolutional weight as `g v / |v|`, with a learned gain g for each output.

    The module is changed in place and computes what it did before (Salimans and Kingma, 2016).

    Args:
        skip: Names of submodules to leave alone, with all that they contain.

    Example:
        >>> cell = weight_norm(nn.Sequential(nn.Linear(4, 4), nn.Tanh()))
        >>> parametrize.is_parametrized(cell[0])
        True
    """
    chosen = [
        (layer, name, _WeightNorm(int(isinstance(layer, _TRANSPOSED))))
        for _, layer, name, _ in _parameters(module, skip)
        if name == "weight" and isinstance(layer, nn.Linear | _CONVOLUTION)
    ]
    return _parametrized(module, chosen)


def spectral_norm[Cell: nn.Module](
    module: Cell, *, bound: float = 1.0, power_iterations: int = 1, skip: Collection[str] = ()
) -> Cell:
    """Scale each weight, in place, so that as a linear map it stretches nothing by more than `bound`.

    That covers linear, convolutional, attention and recurrent layers, e3nn's `Linear`, and any other matrix
    with "weight" in its name. A matrix gets a largest singular value of `bound`, tracked by power iteration
    (Miyato et al., 2018). A convolution gets a bound that holds for images of any size, and is usually not met.

    Args:
        bound: Below 1, a chain of such linear layers and 1-Lipschitz activations is a contraction.
        power_iterations: Refinements of the estimate in each training solve.
        skip: Names of submodules to leave alone, with all that they contain, or of parameters.

    Raises:
        ValueError: A layer is bilinear, as e3nn's tensor products are, and so has no such bound. Skip it.

    Example:
        >>> layer = spectral_norm(nn.Linear(1, 4), bound=0.9)
        >>> round(torch.linalg.matrix_norm(layer.weight, 2).item(), 3)
        0.9
    """
    if not bound > 0:
        raise ValueError(f"bound must be positive, but got {bound!r}")
    check_count("power_iterations", power_iterations, 1)
    chosen: list[tuple[nn.Module, str, nn.Module]] = []
    bilinear, unknown = [], []
    for path, layer, name, weight in _parameters(module, skip):
        if name == "weight" and (isinstance(layer, nn.Bilinear) or hasattr(layer, "irreps_in2")):
            bilinear.append(path)
        elif name == "weight" and hasattr(layer, "instructions"):
            chosen.append((layer, name, _IrrepsSpectralNorm(layer, bound)))
        elif weight.ndim < 2 or "bias" in name or isinstance(layer, _NOT_LINEAR_MAPS):
            continue
        elif "weight" in name:
            scale, axis = bound / _overlap(layer) ** 0.5, int(isinstance(layer, _TRANSPOSED))
            chosen.append((layer, name, _SpectralNorm(weight, axis, scale, power_iterations)))
        else:
            unknown.append(path)
    if bilinear:
        raise ValueError(f"{bilinear} multiply two inputs, so no scale bounds their gain. Name them in skip.")
    if unknown and chosen:
        warnings.warn(
            f"spectral_norm cannot tell how {unknown} are used, and leaves them alone.", stacklevel=2
        )
    return _parametrized(module, chosen)


class _WeightNorm(nn.Module):
    def __init__(self, axis: int) -> None:
        super().__init__()
        self.axis = axis

    def forward(self, gain: Tensor, direction: Tensor) -> Tensor:
        return direction * (gain / self._norm(direction))

    def right_inverse(self, weight: Tensor) -> tuple[Tensor, Tensor]:
        # An output that starts at zero has no direction. Any will do, since its gain is zero.
        return self._norm(weight), weight.masked_fill(self._norm(weight) == 0, 1.0)

    def _norm(self, weight: Tensor) -> Tensor:
        others = [axis for axis in range(weight.ndim) if axis != self.axis]
        return torch.linalg.vector_norm(weight, dim=others, keepdim=True)


class _SpectralNorm(nn.Module):
    """`scale W / |W|`, with the leading singular vectors kept under torch's own names."""

    _u: Tensor
    _v: Tensor

    def __init__(self, weight: Tensor, axis: int, scale: float, iterations: int) -> None:
        super().__init__()
        self.axis, self.scale, self.iterations = axis, scale, iterations
        matrix = self._matrix(weight.detach())
        left, _, right = torch.linalg.svd(matrix.to(torch.promote_types(matrix.dtype, torch.float32)), False)
        self.register_buffer("_u", left[:, 0].to(matrix.dtype, copy=True))
        self.register_buffer("_v", right[0].conj().to(matrix.dtype, copy=True))

    def forward(self, weight: Tensor) -> Tensor:
        matrix = self._matrix(weight)
        with torch.autocast(weight.device.type, enabled=False):
            u, v = self._refined(matrix.detach()) if self.training else (self._u.clone(), self._v.clone())
            norm = (u.conj() * (matrix @ v)).sum().abs()
        return weight * (self.scale / norm.clamp_min(torch.finfo(norm.dtype).tiny ** 0.25))

    @whole_or_eager
    def _refined(self, matrix: Tensor) -> tuple[Tensor, Tensor]:
        def refine() -> tuple[Tensor, Tensor]:
            u, v = self._u, self._v
            for _ in range(self.iterations):
                u = _direction(matrix @ v, otherwise=u)
                v = _direction(matrix.mH @ u, otherwise=v)
            if not inside_transform():  # torch.func allows no writes to what it has not wrapped.
                self._u.copy_(u)
                self._v.copy_(v)
            return u, v

        return once(self, None, refine)

    def _matrix(self, weight: Tensor) -> Tensor:
        return weight.movedim(self.axis, 0).flatten(1)


def _direction(vector: Tensor, otherwise: Tensor) -> Tensor:
    return torch.where(vector.norm() > 0, vector / vector.norm(), otherwise)


class _IrrepsSpectralNorm(nn.Module):
    """For e3nn's `Linear`, whose flat weight holds one small matrix for each path between like irreps."""

    def __init__(self, layer: Any, bound: float) -> None:
        super().__init__()
        paths = [path for path in layer.instructions if path.i_in >= 0]
        self.paths = [(str(layer.irreps_in[p.i_in].ir), tuple(p.path_shape), p.path_weight) for p in paths]
        self.bound = bound

    def forward(self, weight: Tensor) -> Tensor:
        squares: dict[str, Tensor] = {}
        blocks = weight.split([prod(shape) for _, shape, _ in self.paths], dim=-1)
        for (irrep, shape, factor), block in zip(self.paths, blocks, strict=True):
            squares[irrep] = (
                squares.get(irrep, 0) + (factor * torch.linalg.matrix_norm(block.view(shape), 2)) ** 2
            )
        return weight * (self.bound * torch.stack(list(squares.values())).amax().rsqrt())


def _overlap(layer: nn.Module) -> int:
    """In how many windows of a convolution one input can stand. The gain is the matrix's times its root."""
    if not isinstance(layer, _CONVOLUTION):
        return 1
    if layer.padding_mode == "zeros":
        return prod(layer.kernel_size)
    reaches = [d * (k - 1) for k, d in zip(layer.kernel_size, layer.dilation, strict=True)]
    pads = [-(-reach // 2) for reach in reaches] if isinstance(layer.padding, str) else layer.padding
    # Padding that copies the image shows some of its entries more often.
    return prod(k + pad * (pad + 1) for k, pad in zip(layer.kernel_size, pads, strict=True))


def _parameters(module: nn.Module, skip: Collection[str]) -> list[tuple[str, nn.Module, str, Tensor]]:
    """Each parameter that is neither skipped nor parametrized already, with its path, layer and name."""
    named = dict(module.named_modules())
    if unknown := [
        name for name in skip if name not in named and name not in dict(module.named_parameters())
    ]:
        raise ValueError(f"skip names {unknown}, but the submodules are {[name for name in named if name]}")
    roots = [named[name] for name in skip if name in named]
    roots += [layer for layer in named.values() if isinstance(layer, parametrize.ParametrizationList)]
    skipped = {inner for root in roots for inner in root.modules()}
    return [
        (path, layer, name, weight)
        for prefix, layer in named.items()
        for name, weight in layer.named_parameters(recurse=False)
        if layer not in skipped and (path := f"{prefix}.{name}".lstrip(".")) not in skip and weight.numel()
    ]


def _parametrized[Cell: nn.Module](module: Cell, chosen: list[Any]) -> Cell:
    if not chosen:
        raise ValueError(
            f"{type(module).__name__} has no Linear or Conv layer left to normalise. For a bare parameter, "
            "use torch.nn.utils.parametrizations directly."
        )
    for layer, name, normalisation in chosen:
        parametrize.register_parametrization(layer, name, normalisation, unsafe=True)
        layer.__class__ = _normalised_class(type(layer).__bases__[0], tuple(layer.parametrizations))
    return module


def _normalised_class(base: type, names: tuple[str, ...]) -> type:
    """In place of the class that torch generates: it computes its weights once a solve, and it pickles."""

    def weight(name: str) -> property:
        def read(layer: Any) -> Tensor:
            chain = layer.parametrizations[name]
            return once(chain, tuple(chain.parameters()), chain)

        return property(read, lambda layer, value: layer.parametrizations[name].right_inverse(value))

    def reduce(layer: Any, protocol: int) -> tuple[Any, ...]:
        return _blank, (base, tuple(layer.parametrizations)), layer.__getstate__()

    return type(
        f"Parametrized{base.__name__}",
        (base,),
        {name: weight(name) for name in names} | {"__reduce_ex__": reduce},
    )


def _blank(base: type, names: tuple[str, ...]) -> Any:
    return object.__new__(_normalised_class(base, names))
