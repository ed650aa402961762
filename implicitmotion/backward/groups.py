"""Splitting a batch by difficulty, so that its easy samples leave the adjoint solve early.

A recorded graph cannot drop rows, and `f` must not be called again in the backward pass. So each group
gets its own graph in the forward pass, whose steps foretell the adjoint's: both have one Jacobian.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from implicitmotion.backward.linearisation import Linearisation
from implicitmotion.solvers import Problem
from implicitmotion.solvers.rough import ROUGH
from implicitmotion.solvers.rows import as_index, interleave

# A step of one more solve costs about as much as this many more numbers in the state.
_COST_OF_A_STEP = 20_000


class Groups:
    """The linearisations of `f` for groups of rows that together make the batch.

    Attributes:
        rows: Each group's rows of the batch, or None if it was not split.
        parts: Each group's `Linearisation`.
        rough_parts: The same in bfloat16 if `rough`, or None for each.
    """

    def __init__(self, f: Problem, state: list[Tensor], split: bool, rough: bool) -> None:
        self.rows: list[Tensor] | None = None
        self.parts: list[Linearisation] = []
        self.rough_parts: list[Linearisation | None] = []
        steps = f.independent_steps if split else None
        width = sum(leaf.numel() for leaf in state) // max(1, f.layout.batch)
        groups = [] if steps is None else _by_difficulty(np.argsort(steps, kind="stable"), steps, width)
        if len(groups) < 2:
            self._linearise(f, state, rough)
            return
        self.rows = [as_index(group, state[0]) for group in groups]
        for group, leaves in zip(groups, self.split(state), strict=True):
            f.select(group)
            self._linearise(f, list(leaves), rough)
        f.select(None)

    def _linearise(self, f: Problem, state: list[Tensor], rough: bool) -> None:
        self.parts.append(Linearisation(f, state))
        if not rough:
            self.rough_parts.append(None)
            return
        with torch.autocast(state[0].device.type, ROUGH):
            self.rough_parts.append(Linearisation(f.cast(ROUGH), [leaf.to(ROUGH) for leaf in state]))

    def split(self, state: Sequence[Tensor]) -> list[tuple[Tensor, ...]]:
        """Each group's share of a state."""
        if self.rows is None:
            return [tuple(state)]
        return [tuple(leaf.index_select(0, rows) for leaf in state) for rows in self.rows]

    def image(self) -> list[Tensor]:
        """`f(state)` for the whole batch, differentiable."""
        if self.rows is None:
            return self.parts[0].image
        rows = torch.cat(self.rows)
        by_leaf = zip(*(part.image for part in self.parts), strict=True)
        return [interleave(pieces, rows, len(rows)) for pieces in by_leaf]


def _by_difficulty(rows: np.ndarray, steps: np.ndarray, width: int) -> list[np.ndarray]:
    """Cut `rows`, sorted by their steps, wherever the easier part saves more than its own solve costs."""
    own = steps[rows]
    savings = (own[-1] - own) * np.arange(1, len(rows) + 1) * width - own * _COST_OF_A_STEP
    cut = int(savings.argmax()) + 1
    if savings[cut - 1] <= 0:
        return [rows]
    return _by_difficulty(rows[:cut], steps, width) + _by_difficulty(rows[cut:], steps, width)
