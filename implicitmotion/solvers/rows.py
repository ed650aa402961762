"""Moving samples between batches."""

from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from implicitmotion.solvers.state import Leaves


class Survivors:
    """The rows that stay when finished samples leave a batch.

    The last rows fill the gaps, so that shrinking a buffer in place costs only the rows that left.

    Attributes:
        order: For each row of the smaller batch, its row in the larger one.
    """

    def __init__(self, staying: np.ndarray, device: torch.device) -> None:
        self.count = int(np.count_nonzero(staying))
        gaps = np.flatnonzero(~staying[: self.count])
        self.order = np.arange(self.count)
        self.order[gaps] = self.count + np.flatnonzero(staying[self.count :])
        self._order, self._gaps, self._movers = (
            torch.as_tensor(rows, device=device) for rows in (self.order, gaps, self.order[gaps])
        )

    def take(self, tensor: Tensor) -> Tensor:
        """A copy of the surviving rows."""
        return tensor.index_select(0, self._order.to(tensor.device))

    def take_in_place(self, tensor: Tensor) -> Tensor:
        """The surviving rows, in the memory of `tensor`, which is overwritten."""
        if len(self._gaps):
            gaps, movers = self._gaps.to(tensor.device), self._movers.to(tensor.device)
            tensor.index_copy_(0, gaps, tensor.index_select(0, movers))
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
    device = target[0].device
    to_index, from_index = torch.as_tensor(to_rows, device=device), torch.as_tensor(from_rows, device=device)
    for into, leaf in zip(target, source, strict=True):
        into.index_copy_(0, to_index, leaf.index_select(0, from_index).to(into.dtype))


def choose_rows(mask: np.ndarray, chosen: Leaves, others: Leaves) -> Leaves:
    """A state that is `chosen` where the (B,) mask holds and `others` elsewhere. Neither is modified."""
    count = np.count_nonzero(mask)
    if count in (0, len(mask)):
        return chosen if count else others
    if 2 * count > len(mask):
        mask, chosen, others = ~mask, others, chosen
    # A plain copy and a few rows are several times faster than torch.where on a CPU.
    merged, rows = [leaf.clone() for leaf in others], np.flatnonzero(mask)
    copy_rows(merged, rows, chosen, rows)
    return merged
