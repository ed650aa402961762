"""Moving samples between batches."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from implicitmotion.solvers.state import Leaves

SMALL = 50_000  # Below this many numbers, one copy of a tensor is cheaper than three calls that avoid it.


def as_index(rows: np.ndarray, like: Tensor) -> Tensor:
    """Row numbers as a tensor on the device of `like`."""
    index = torch.from_numpy(rows)
    return index if like.is_cpu else index.to(like.device)


class Survivors:
    """The rows that stay when finished samples leave a batch.

    The last rows fill the gaps, so that shrinking a buffer in place costs only the rows that left.

    Attributes:
        order: For each row of the smaller batch, its row in the larger one.
    """

    def __init__(self, staying: np.ndarray) -> None:
        rows = staying.nonzero()[0]
        self.count = len(rows)
        self._gaps = (~staying[: self.count]).nonzero()[0]
        self._movers = rows[self.count - len(self._gaps) :]
        self.order = np.arange(self.count)
        self.order[self._gaps] = self._movers

    def take(self, tensor: Tensor) -> Tensor:
        """A copy of the surviving rows."""
        return tensor.index_select(0, as_index(self.order, tensor))

    def take_in_place(self, tensor: Tensor) -> Tensor:
        """The surviving rows, perhaps in the memory of `tensor`, which is then overwritten."""
        if tensor.numel() < SMALL:
            return self.take(tensor)
        if len(self._gaps):
            copy_rows([tensor], self._gaps, [tensor], self._movers)
        return tensor[: self.count].detach()


class PerSample:
    """Holds tensors and arrays as attributes, batch first, and keeps their rows in step with the batch."""

    buffers: ClassVar[tuple[str, ...]] = ()
    """Attributes that share memory with nothing else, and so can shrink in place."""

    def keep(self, survivors: Survivors) -> None:
        """Forget the samples that compaction drops."""
        for name, value in vars(self).items():
            if isinstance(value, Tensor):
                take = survivors.take_in_place if name in self.buffers else survivors.take
                setattr(self, name, take(value))
            elif isinstance(value, np.ndarray):
                setattr(self, name, value[survivors.order])
            elif isinstance(value, PerSample):
                value.keep(survivors)


def copy_rows(target: Leaves, to_rows: np.ndarray, source: Leaves, from_rows: np.ndarray) -> None:
    """Overwrite some samples of one batched state with samples of another."""
    to_index, from_index = as_index(to_rows, target[0]), as_index(from_rows, target[0])
    for into, leaf in zip(target, source, strict=True):
        rows = leaf.index_select(0, from_index)
        into.index_copy_(0, to_index, rows if rows.dtype == into.dtype else rows.to(into.dtype))


def interleave(pieces: Sequence[Tensor], rows: Tensor, batch: int, fill: float = 0) -> Tensor:
    """A batch that holds the rows of `pieces`, one after another, at `rows`, and `fill` elsewhere."""
    return (
        pieces[0].new_full((batch, *pieces[0].shape[1:]), fill).index_copy(0, rows, torch.cat(list(pieces)))
    )


def choose_rows(mask: np.ndarray, chosen: Leaves, others: Leaves) -> Leaves:
    """A state that is `chosen` where the (B,) mask holds and `others` elsewhere. Neither is modified."""
    count = np.count_nonzero(mask)
    if count in (0, len(mask)):
        return chosen if count else others
    if 2 * count > len(mask):
        mask, chosen, others = ~mask, others, chosen
    # A plain copy and a few rows are several times faster than torch.where on a CPU.
    merged, rows = [leaf.clone() for leaf in others], mask.nonzero()[0]
    copy_rows(merged, rows, chosen, rows)
    return merged
