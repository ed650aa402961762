"""States whose samples differ in size, as the graphs of a node-first batch do."""

from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_compiling

from implicitmotion.solvers.state import Layout, Leaves

PAGES = 4  # A sample of the mean size fills this many pages, so padding adds a quarter at most.
MOST_EMPTY = 2**20


class Segments:
    """Which sample each row belongs to, and how the rows are dealt into pages of one sample each.

    A solver's small algebra is done once a page, and padding is less than a page a sample. So the cost follows
    the rows, whatever the largest sample's size. A traced graph has fixed shapes, so there a page is one row.

    Attributes:
        ids: (rows,) each row's sample, and `count` the number of samples.
        owners: (pages,) each page's sample, and `leaders` the first page of that sample.
        firsts: (count,) each sample's first page, or the number of pages if it has no rows.
        slots: (rows,) each row's place in the pages. `sources` is the inverse, but for the `padding`.
    """

    def __init__(self, ids: Tensor) -> None:
        self.ids = ids = _checked(ids)
        rows = ids.shape[0]
        self.count = torch.sym_int((ids.max() + 1).item()) if is_compiling() or rows else 0
        if is_compiling():
            self.page, self.owners = 1, ids
        else:
            self.page, sizes = max(rows // (PAGES * self.count or 1), 1), ids.bincount()
            pages = (sizes + self.page - 1) // self.page
            self.owners = torch.repeat_interleave(pages)
            spare, order = pages * self.page - sizes, ids.argsort(stable=True)
            places = torch.arange(rows, device=ids.device) + (spare.cumsum(0) - spare)[ids[order]]
            self.slots = torch.empty_like(ids).index_copy_(0, order, places)
            sources = ids.new_full((len(self.owners) * self.page,), -1).index_copy_(0, places, order)
            self.sources, self.padding = sources.clamp_min(0), (sources < 0).nonzero()[:, 0]
        numbers = torch.arange(self.owners.shape[0], device=ids.device)
        self.firsts = ids.new_full((self.count,), numbers.shape[0])
        self.firsts = self.firsts.scatter_reduce(0, self.owners, numbers, "amin")
        self.leaders = self.firsts[self.owners]

    def repeated(self, times: int) -> Segments:
        """The segments of so many copies of the batch, one after another."""
        offsets = self.count * torch.arange(times, device=self.ids.device)
        return Segments((offsets[:, None] + self.ids).flatten())


class SegmentedLayout(Layout):
    """A layout whose matrix has a row for each page. What is measured of a sample is repeated on its pages."""

    segments: Segments

    def __init__(self, state: Any, segments: Segments) -> None:
        super().__init__(state)
        if self.batch != segments.ids.shape[0]:
            raise ValueError(
                f"segments must name a sample for each of the state's {self.batch} rows, but has "
                f"{segments.ids.shape[0]} entries."
            )
        self.segments, self.batch, self._paged = segments, segments.count, not is_compiling()

    def flatten(self, leaves: Leaves) -> Tensor:
        rows, segments = super().flatten(leaves), self.segments
        if not self._paged:
            return rows
        pages = rows.index_select(0, segments.sources).index_fill_(0, segments.padding, 0)
        return pages.view(len(segments.owners), segments.page * rows.shape[1])

    def unflatten(self, matrix: Tensor) -> Leaves:
        if self._paged:
            matrix = matrix.reshape(-1, sum(self.widths)).index_select(0, self.segments.slots)
        return super().unflatten(matrix)

    def split(self, matrix: Tensor) -> list[Tensor]:
        return [
            part.flatten(1) for part in matrix.unflatten(1, (self.segments.page, -1)).split(self.widths, 2)
        ]

    def total(self, values: Tensor) -> Tensor:
        leaders = self.segments.leaders
        return torch.zeros_like(values).index_add(0, leaders, values).index_select(0, leaders)

    def norm(self, matrix: Tensor) -> Tensor:
        squares = self.total(super().norm(matrix).square())
        if not squares.requires_grad:
            return squares.sqrt()
        return torch.where(squares == 0, 1.0, squares).sqrt() * (squares != 0)

    def samples(self, matrix: Tensor) -> Tensor:
        return self.segments.owners[:, None]

    def per_sample(self, values: Tensor) -> Tensor:
        return torch.cat([values, torch.zeros_like(values[:1])]).index_select(0, self.segments.firsts)

    def where(self, samples: Tensor, chosen: Leaves, others: Leaves) -> Leaves:
        return super().where(samples[self.segments.ids], chosen, others)


def _checked(ids: Tensor) -> Tensor:
    if not isinstance(ids, Tensor) or ids.ndim != 1 or ids.dtype not in (torch.int64, torch.int32):
        found = f"{ids.dtype} of shape {tuple(ids.shape)}" if isinstance(ids, Tensor) else type(ids).__name__
        raise ValueError(f"segments must be a tensor of integers with one axis, but is {found}.")
    if not is_compiling() and len(ids) and not 0 <= ids.min() <= ids.max() < len(ids) + MOST_EMPTY:
        raise ValueError(
            f"segments must number the samples from 0, but its {len(ids)} entries run from {int(ids.min())} to "
            f"{int(ids.max())}. ids.unique(return_inverse=True)[1] numbers them afresh."
        )
    return ids.long()
