"""Weight and spectral normalisation of a whole cell, on torch's own parametrizations.

`fixed_point` computes each parametrized weight once a solve and keeps nothing afterwards, so there is
nothing to reset and nothing goes stale.
"""

from collections.abc import Collection
from contextlib import AbstractContextManager, nullcontext

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrizations, parametrize

_TRANSPOSED = (nn.ConvTranspose1d, nn.ConvTranspose2d, nn.ConvTranspose3d)
_LINEAR = (nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d, *_TRANSPOSED)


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
    for layer in _linear_layers(module, skip):
        axis = 1 if isinstance(layer, _TRANSPOSED) else 0
        parametrizations.weight_norm(layer, dim=axis)
        # An output that starts at zero has no direction. Any will do, since its gain is zero.
        weights = layer.get_submodule("parametrizations.weight")
        with torch.no_grad():
            weights.get_parameter("original1").masked_fill_(weights.get_parameter("original0") == 0, 1.0)
    return module


def spectral_norm[Cell: nn.Module](
    module: Cell, *, bound: float = 1.0, power_iterations: int = 1, skip: Collection[str] = ()
) -> Cell:
    """Scale each linear and convolutional weight, in place, to a largest singular value of `bound`.

    The value is estimated by power iteration (Miyato et al., 2018). A convolution's weight is taken as a
    matrix with a row for each output channel, so its norm as an operator can be larger.

    Args:
        bound: Below 1, a chain of such linear layers and 1-Lipschitz activations is a contraction.
        power_iterations: Refinements of the estimate in each training solve.
        skip: Names of submodules to leave alone, with all that they contain.

    Example:
        >>> layer = spectral_norm(nn.Linear(1, 4), bound=0.9)
        >>> round(torch.linalg.matrix_norm(layer.weight, 2).item(), 3)
        0.9
    """
    if not bound > 0:
        raise ValueError(f"bound must be positive, but got {bound!r}")
    for layer in _linear_layers(module, skip):
        parametrizations.spectral_norm(layer, n_power_iterations=power_iterations)
        if bound != 1:
            parametrize.register_parametrization(layer, "weight", _Scale(bound))
    return module


def weights_computed_once(f: object) -> AbstractContextManager[None]:
    """`parametrize.cached()`, unless that would give two layers of `f` the same weight.

    torch files a deep copy of a parametrized layer under its original, whose generated class it shares.
    """
    if isinstance(f, nn.Module):
        classes = [type(layer) for layer in f.modules() if "parametrizations" in layer._modules]
        if len(set(classes)) < len(classes):
            return nullcontext()
    return parametrize.cached()


class _Scale(nn.Module):
    def __init__(self, factor: float) -> None:
        super().__init__()
        self.factor = factor

    def forward(self, weight: Tensor) -> Tensor:
        return self.factor * weight


def _linear_layers(module: nn.Module, skip: Collection[str]) -> list[nn.Module]:
    named = dict(module.named_modules())
    if unknown := [name for name in skip if name not in named]:
        raise ValueError(f"skip names {unknown}, but the submodules are {[name for name in named if name]}")
    skipped = {inner for name in skip for inner in named[name].modules()}
    layers: list[nn.Module] = [
        layer
        for layer in named.values()
        if isinstance(layer, _LINEAR)
        and layer not in skipped
        and not parametrize.is_parametrized(layer, "weight")
    ]
    if not layers:
        raise ValueError(
            f"{type(module).__name__} has no Linear or Conv layer left to normalise. For a bare parameter, "
            "use torch.nn.utils.parametrizations directly."
        )
    return layers
