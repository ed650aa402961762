"""Structured state: users keep their pytree, and the solvers see its tensors."""

from typing import Any

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

Leaves = list[Tensor]


class Layout:
    """The structure of a state, which converts between it and a list of contiguous tensors.

    Attributes:
        start: The tensors of the state it was built from, detached.
        batch: The number of samples: 1 if the state is not batched.
        precision: The coarsest dtype that `f` computes in.
    """

    def __init__(self, state: Any, batched: bool = True) -> None:
        # Tensors and flat tuples skip the pytree machinery, which costs more than a small cell does.
        self._single = isinstance(state, Tensor)
        self._spec = None
        if self._single:
            leaves = [state]
        elif type(state) is tuple and all(isinstance(leaf, Tensor) for leaf in state):
            leaves = list(state)
        else:
            leaves, self._spec = pytree.tree_flatten(state)
        _check_start(leaves, batched)
        self.start = [leaf.detach().contiguous() for leaf in leaves]
        self.batch = leaves[0].shape[0] if batched else 1
        self.precision = _precision(leaves)

    def pack(self, leaves: Leaves) -> Any:
        """The user's structure around these tensors."""
        if self._single:
            return leaves[0]
        return tuple(leaves) if self._spec is None else pytree.tree_unflatten(leaves, self._spec)

    def unpack(self, state: Any, like: Leaves) -> Leaves:
        """The tensors of what `f` returned for `like`, with its strides and no less than its precision."""
        if self._single:
            if isinstance(state, Tensor) and state.dtype is like[0].dtype and state.is_same_size(like[0]):
                return [state.contiguous()]  # The usual case, which runs at every step.
            leaves = [state]
        elif self._spec is None:
            leaves = list(state) if isinstance(state, tuple | list) else []
        else:
            try:
                leaves = self._spec.flatten_up_to(state)
            except ValueError as error:
                raise self._mismatch(state, like) from error
        if len(leaves) != len(like):
            raise self._mismatch(state, like)
        recast = False
        for leaf, model in zip(leaves, like, strict=True):
            if not isinstance(leaf, Tensor) or leaf.shape != model.shape:
                raise self._mismatch(state, like)
            recast |= leaf.dtype != model.dtype
        if recast:
            self.precision = _precision([leaf for leaf in leaves if leaf.is_floating_point()] or like)
            leaves = [
                new.to(torch.promote_types(new.dtype, old.dtype))
                for new, old in zip(leaves, like, strict=True)
            ]
        return [leaf.contiguous() for leaf in leaves]

    def _mismatch(self, state: Any, like: Leaves) -> ValueError:
        return ValueError(
            f"f must return a state with the structure and shapes of the one it gets, "
            f"{_shapes(self.pack(like))}, but returned {_shapes(state)}. Give z0 the shapes of f's output."
        )


def _precision(leaves: Leaves) -> torch.dtype:
    dtypes, device = {leaf.dtype for leaf in leaves}, leaves[0].device.type
    if dtypes != {torch.float64} and autocast_enabled(device):
        dtypes.add(torch.get_autocast_dtype(device))
    return max(dtypes, key=lambda dtype: torch.finfo(dtype).eps)


def _shapes(state: Any) -> Any:
    return pytree.tree_map(lambda x: list(x.shape) if isinstance(x, Tensor) else type(x).__name__, state)


def _check_start(leaves: list[Any], batched: bool) -> None:
    if not leaves:
        raise ValueError("z0 holds no tensor. Pass a tensor, or a tuple, list or dict of tensors.")
    for leaf in leaves:
        if not isinstance(leaf, Tensor) or not leaf.is_floating_point():
            found = leaf.dtype if isinstance(leaf, Tensor) else type(leaf).__name__
            raise ValueError(
                f"z0 must hold real floating-point tensors, but holds {found}. "
                "Pass constants as inputs, and complex values through torch.view_as_real."
            )
        if batched and (leaf.ndim == 0 or leaf.shape[0] != leaves[0].shape[0]):
            raise ValueError(
                f"Every tensor in z0 must start with the same batch axis, but the shapes are "
                f"{_shapes(leaves)}. Pass batched=False to treat the whole state as one sample."
            )


def autocast_enabled(device: str) -> bool:
    """Whether autocast is on for this type of device."""
    return torch.amp.is_autocast_available(device) and torch.is_autocast_enabled(device)


def as_matrix(leaf: Tensor, batch: int) -> Tensor:
    """One row for each sample, in float32 at least."""
    if leaf.ndim != 2 or leaf.shape[0] != batch:
        leaf = leaf.reshape(batch, -1 if batch else 0)
    return leaf if leaf.dtype.itemsize >= 4 else leaf.float()


def join(matrices: Leaves) -> Tensor:
    """Matrices side by side: (B, N). A single one is not copied."""
    return matrices[0] if len(matrices) == 1 else torch.cat(matrices, dim=1)


def split(matrix: Tensor, like: Leaves) -> Leaves:
    """Cut a (B, N) matrix into contiguous tensors with the shapes and dtypes of `like`."""
    batch = matrix.shape[0]
    parts = [matrix] if len(like) == 1 else matrix.split([leaf.numel() // batch for leaf in like], dim=1)
    return [
        part.to(leaf.dtype).contiguous().view(leaf.shape).detach()
        for part, leaf in zip(parts, like, strict=True)
    ]


def sample_norm(leaves: Leaves, batch: int) -> Tensor:
    """(B,) the L2 norm of each sample over all its tensors. Its gradient at zero is zero."""
    norms = [torch.linalg.vector_norm(as_matrix(leaf, batch), dim=1) for leaf in leaves]
    return norms[0] if len(norms) == 1 else torch.linalg.vector_norm(torch.stack(norms), dim=0)


def relative_distance(point: Leaves, image: Leaves, batch: int) -> Tensor:
    """(B,) `|image - point| / |image|`, differentiable, and finite where the image is zero."""
    gaps = [
        as_matrix(after, batch) - as_matrix(before, batch) for before, after in zip(point, image, strict=True)
    ]
    size = sample_norm(image, batch)
    return sample_norm(gaps, batch) / torch.where(size == 0, 1.0, size)
