"""Structured state: users keep their pytree, and the solvers see one matrix."""

from collections.abc import Callable
from functools import reduce
from math import prod
from typing import Any, Self

import torch
from torch import Tensor

from implicitmotion.solvers.control import Carried
from implicitmotion.solvers.internals import pytree

type Leaves = list[Tensor]


class Layout:
    """Converts between a state, the list of its tensors, and a real matrix with one row a sample.

    Attributes:
        given: The tensors of the state that it was built from, and `start` the same without their graph.
        batch: The number of samples: 1 if the state is not batched.
        dtype: The matrix's, which is float32 at least.
    """

    segments: Any = None

    def __init__(self, state: Any, batched: bool = True) -> None:
        # A lone tensor or a flat tuple skips the pytree machinery, which costs more than a small cell does.
        self._single, self._spec, self.batched = isinstance(state, Tensor), None, batched
        if self._single or (type(state) is tuple and all(isinstance(leaf, Tensor) for leaf in state)):
            leaves = [state] if self._single else list(state)
        else:
            leaves, self._spec = pytree.tree_flatten(state)
        _check_start(leaves, batched)
        self.batch = leaves[0].shape[0] if batched else 1
        self._shapes = [tuple(leaf.shape[1:] if batched else leaf.shape) for leaf in leaves]
        self.given, self.start = leaves, [leaf.detach() for leaf in leaves]
        self.adopt(self.start)

    def adopt(self, image: Leaves) -> None:
        """Take on the wider dtypes of an image of the start, and `channels_last` if either has it."""
        pairs = list(zip(self.start, image, strict=True))
        self._dtypes = [torch.promote_types(z.dtype, fz.dtype) for z, fz in pairs]
        self._last = [_channels_last(z) or _channels_last(fz) for z, fz in pairs]
        self.dtype = reduce(torch.promote_types, self._dtypes, torch.float32)
        self.dtype = torch.float64 if self.dtype in (torch.float64, torch.complex128) else torch.float32
        self.rounds = any(torch.finfo(dtype).bits < torch.finfo(self.dtype).bits for dtype in self._dtypes)
        sizes = zip(self._shapes, self._dtypes, strict=True)
        self.widths = [prod(shape) * (1 + dtype.is_complex) for shape, dtype in sizes]
        self._simple = self._single and self._dtypes == [self.dtype] and not self._last[0]
        self.start = self.conform(self.start)

    def conform(self, leaves: Leaves) -> Leaves:
        """These tensors in the state's dtypes and strides, so that `f` always gets the same kind."""
        conformed = []
        for leaf, dtype, last in zip(leaves, self._dtypes, self._last, strict=True):
            leaf = leaf if leaf.dtype == dtype else leaf.to(dtype)
            conformed.append(leaf.movedim(1, -1).contiguous().movedim(-1, 1) if last else leaf.contiguous())
        return conformed

    def pack(self, leaves: Leaves) -> Any:
        """The user's structure around these tensors."""
        if self._single:
            return leaves[0]
        return tuple(leaves) if self._spec is None else pytree.tree_unflatten(leaves, self._spec)

    def unpack(self, state: Any, like: Leaves) -> Leaves:
        """The tensors of what `f` returned for `like`."""
        if self._spec is None:
            leaves = list(state) if not self._single and isinstance(state, tuple | list) else [state]
        else:
            try:
                leaves = self._spec.flatten_up_to(state)
            except ValueError:
                leaves = []
        if [leaf.shape if isinstance(leaf, Tensor) else None for leaf in leaves] != [z.shape for z in like]:
            raise ValueError(
                f"f must return a state with the structure and shapes of the one it gets, "
                f"{_shapes(self.pack(like))}, but returned {_shapes(state)}. Give z0 the shapes of f's output, "
                "or pass has_aux=True if f returns a pair (state, aux)."
            )
        return leaves

    def take(self, state: Any, like: Leaves) -> Leaves:
        """Likewise, and conformed."""
        if (
            self._simple
            and isinstance(state, Tensor)
            and state.dtype == self.dtype
            and state.shape == like[0].shape
        ):
            return [state.contiguous()]
        return self.conform(self.unpack(state, like))

    def flatten(self, leaves: Leaves) -> Tensor:
        """(B, N) the state as a matrix. A lone real tensor is not copied."""
        if self._simple and self.batched and leaves[0].ndim > 1:
            return leaves[0].flatten(1)
        parts = []
        for leaf, width, last in zip(leaves, self.widths, self._last, strict=True):
            part = leaf.movedim(1, -1) if last else leaf
            part = torch.view_as_real(part.resolve_conj()) if part.is_complex() else part
            if part.ndim != 2 or not self.batched:
                part = part.reshape(leaf.shape[0] if self.batched else 1, width)
            parts.append(part if part.dtype == self.dtype else part.to(self.dtype))
        return parts[0] if len(parts) == 1 else torch.cat(parts, dim=1)

    def unflatten(self, matrix: Tensor) -> Leaves:
        """The tensors of a (B, N) matrix."""
        parts, leaves = [matrix] if len(self.widths) == 1 else matrix.split(self.widths, dim=1), []
        for part, shape, dtype, last in zip(parts, self._shapes, self._dtypes, self._last, strict=True):
            if dtype.is_complex:
                part = torch.complex(part[:, 0::2], part[:, 1::2])
            shape = (matrix.shape[0], *shape) if self.batched else shape
            leaves.append(
                part.reshape(shape[0], *shape[2:], shape[1]).movedim(-1, 1) if last else part.reshape(shape)
            )
        return self.conform(leaves)

    def split(self, matrix: Tensor) -> list[Tensor]:
        """The columns of the matrix that belong to each tensor of the state."""
        return list(matrix.split(self.widths, dim=1))

    def total(self, values: Tensor) -> Tensor:
        """For each row of the matrix, the sum of `values` over all the rows of its sample."""
        return values

    def norm(self, matrix: Tensor) -> Tensor:
        """(B, 1) the L2 norm of each row's sample. Its gradient at zero is zero."""
        return torch.linalg.vector_norm(matrix, dim=1, keepdim=True)

    def samples(self, matrix: Tensor) -> Tensor:
        """(B, 1) the sample that each row of the matrix belongs to."""
        return torch.arange(len(matrix), device=matrix.device)[:, None]

    def per_sample(self, values: Tensor) -> Tensor:
        """From an entry for each row of the matrix to one for each sample."""
        return values

    def where(self, samples: Tensor, chosen: Leaves, others: Leaves) -> Leaves:
        """A state that is `chosen` for the samples of a (B,) mask, and `others` for the rest."""
        return [
            torch.where(samples.view((-1, *[1] * (a.ndim - 1)) if self.batched else ()), a, b)
            for a, b in zip(chosen, others, strict=True)
        ]


class State(Carried):
    """One state as the tensors that `f` gets, as the matrix that a solver gets, or both. Each is made once."""

    def __init__(self, layout: Layout, leaves: Leaves | None = None, matrix: Tensor | None = None) -> None:
        self.layout, self._leaves, self._matrix = layout, leaves, matrix

    @property
    def leaves(self) -> Leaves:
        if self._leaves is None:
            self._leaves = self.layout.unflatten(self.matrix)
            if self.layout.rounds:  # The matrix must be the very point that f gets.
                self._matrix = None
        return self._leaves

    @property
    def matrix(self) -> Tensor:
        if self._matrix is None:
            self._matrix = self.layout.flatten(self.leaves)
        return self._matrix

    def map(self, change: Callable[[Tensor], Tensor]) -> Self:
        # Nothing is cached here, since the body of a traced loop may not change what lies outside it.
        matrix = self.layout.flatten(self.leaves) if self._matrix is None else self._matrix
        return type(self)(self.layout, matrix=change(matrix))


def _channels_last(leaf: Tensor) -> bool:
    """Read from the strides, since `vmap` answers no question about a memory format."""
    return leaf.ndim in (4, 5) and not leaf.is_contiguous() and leaf.movedim(1, -1).is_contiguous()


def _shapes(state: Any) -> Any:
    return pytree.tree_map(lambda x: list(x.shape) if isinstance(x, Tensor) else type(x).__name__, state)


def _check_start(leaves: list[Any], batched: bool) -> None:
    if not leaves:
        raise ValueError("z0 holds no tensor. Pass a tensor, or a tuple, list or dict of tensors.")
    for leaf in leaves:
        if not isinstance(leaf, Tensor) or not (leaf.is_floating_point() or leaf.is_complex()):
            found = leaf.dtype if isinstance(leaf, Tensor) else type(leaf).__name__
            raise ValueError(
                f"z0 must hold floating-point or complex tensors, but holds {found}. Pass constants as inputs."
            )
        if batched and (leaf.ndim == 0 or leaf.shape[0] != leaves[0].shape[0]):
            raise ValueError(
                f"Every tensor in z0 must start with the same batch axis, but the shapes are "
                f"{_shapes(leaves)}. Pass batched=False to treat the whole state as one sample."
            )
