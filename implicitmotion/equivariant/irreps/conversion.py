"""Between our state `(vectors (..., 3, C), scalars (..., D))` and e3nn's flat features."""

import torch
from e3nn.o3 import Irrep, Irreps
from torch import Tensor

from implicitmotion.equivariant.state import State


def state_irreps(channels: int, features: int) -> Irreps:
    """The irreps of what `to_irreps` returns: `features` scalars, then `channels` vectors."""
    return Irreps([(features, "0e"), (channels, "1o")])


def to_irreps(vectors: Tensor, scalars: Tensor) -> Tensor:
    """A state as one tensor `(..., D + 3 C)` of `state_irreps(C, D)`.

    >>> features = to_irreps(torch.randn(2, 17, 3, 4), torch.randn(2, 17, 8))
    >>> [tuple(part.shape) for part in from_irreps(features, "8x0e + 4x1o")]
    [(2, 17, 3, 4), (2, 17, 8)]
    """
    if vectors.shape[:-1] != (*scalars.shape[:-1], 3):
        raise ValueError(
            "expected vectors (..., 3, C) and scalars (..., D) with the same leading axes, "
            f"got {tuple(vectors.shape)} and {tuple(scalars.shape)}"
        )
    return torch.cat([scalars, vectors.mT.flatten(-2)], dim=-1)


def from_irreps(features: Tensor, irreps: Irreps | str) -> State:
    """The vectors (1o) and scalars (0e) among `features`, in order. Other irreps have no place in a state."""
    irreps = Irreps(irreps)
    check_width(features, irreps.dim)
    blocks = features.split([entry.dim for entry in irreps], dim=-1)

    def gather(wanted: str) -> Tensor:
        chosen = [block for block, entry in zip(blocks, irreps, strict=True) if entry.ir == Irrep(wanted)]
        return torch.cat([features[..., :0], *chosen], dim=-1)

    return gather("1o").unflatten(-1, (irreps.count("1o"), 3)).mT, gather("0e")


def check_width(features: Tensor, width: int) -> None:
    if features.shape[-1:] != (width,):
        raise ValueError(
            f"expected features (..., {width}), as wide as the irreps, got {tuple(features.shape)}"
        )
