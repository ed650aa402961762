"""The function whose fixed point is sought, with its inputs."""

import copy
from collections.abc import Callable
from contextvars import ContextVar
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from implicitmotion.solvers.rows import Survivors, as_index
from implicitmotion.solvers.state import Layout, Leaves
from implicitmotion.solvers.transforms import carrying_tangents

_evaluating: ContextVar[Problem | None] = ContextVar("evaluating", default=None)


class Problem:
    """`f(z, *inputs)` as a function from a list of tensors to a list of tensors.

    Attributes:
        rows: The samples being evaluated, as rows of the whole batch, or None for all of them.
        independent_steps: (B,) each sample's steps, once a solve has shown that `f` may be given any rows.
    """

    def __init__(
        self, f: Callable[..., Any], z0: Any, inputs: tuple[Any, ...] = (), batched: bool = True
    ) -> None:
        self.f, self.layout, self.batched = f, Layout(z0, batched), batched
        self.rows: np.ndarray | None = None
        self.independent_steps: np.ndarray | None = None
        self._inputs = self._all_inputs = inputs
        self._held: list[Tensor] = []
        self._drawn = 0
        self._chance: tuple[torch.Generator, Tensor] | None = None  # As it stood before the first draw.

    def __call__(self, point: Leaves) -> Leaves:
        if self._chance is None or not torch.is_grad_enabled():
            return self._evaluate(point)
        # Activation checkpointing recomputes outside the solve, from the random state that it saw here.
        # Rewinding that state makes it draw the held masks again.
        generator, first = self._chance
        now = generator.get_state()
        generator.set_state(first)
        try:
            return self._evaluate(point)
        finally:
            generator.set_state(now)

    def _evaluate(self, point: Leaves) -> Leaves:
        self._drawn = 0
        token = _evaluating.set(self)
        try:
            return self.layout.unpack(self.f(self.layout.pack(point), *self._inputs), like=point)
        finally:
            _evaluating.reset(token)

    def cast(self, dtype: torch.dtype) -> Problem:
        """This problem with its start and float32 inputs in `dtype`. Held masks are shared."""
        other = copy.copy(self)
        other.layout = Layout(self.layout.pack([leaf.to(dtype) for leaf in self.layout.start]), self.batched)
        other._inputs = other._all_inputs = _map_tensors(
            lambda x: x.detach().to(dtype) if x.dtype == torch.float32 else x, self._inputs
        )
        return other

    def check_per_sample(self) -> None:
        """Refuse inputs whose rows cannot be dropped along with the state's."""

        def check(position: int, leaf: Tensor) -> Tensor:
            if leaf.shape[:1] != (self.layout.batch,):
                raise ValueError(
                    f"compact=True needs every tensor in inputs to have the batch of {self.layout.batch} "
                    f"as its first axis, but input {position} holds shape {tuple(leaf.shape)}. "
                    "Let f close over tensors that the samples share."
                )
            return leaf

        for position, given in enumerate(self._all_inputs):
            _map_tensors(partial(check, position), given)

    def keep(self, survivors: Survivors) -> None:
        """Go on with some of the present samples."""
        # The first selection copies the user's tensors. Later ones shrink those copies.
        borrowed = self.rows is None or carrying_tangents()
        take = survivors.take if borrowed else survivors.take_in_place
        self._inputs = _map_tensors(take, self._inputs)
        self.rows = survivors.order if self.rows is None else self.rows[survivors.order]

    def select(self, rows: np.ndarray | None) -> None:
        """Go on with these rows of the whole batch, or with all of it."""
        self.rows, self._inputs = rows, self._all_inputs
        if rows is not None:
            self._inputs = _map_tensors(self._present_rows, self._inputs)

    def note_independence(self, steps: np.ndarray) -> None:
        """Record that samples were dropped without harm, after these (B,) steps."""
        # Activation checkpointing can draw held masks again only for the whole batch.
        self.independent_steps = None if self._held else steps

    def _present_rows(self, tensor: Tensor) -> Tensor:
        assert self.rows is not None
        return tensor.index_select(0, as_index(self.rows, tensor))

    def _hold(self, draw: Callable[[], Tensor]) -> Tensor:
        if self._chance is None:
            device = self.layout.start[0].device
            on_gpu = device.type == "cuda"
            generator = torch.cuda.default_generators[device.index] if on_gpu else torch.default_generator
            self._chance = generator, generator.get_state()
        if self._drawn == len(self._held):
            self._held.append(draw())
        elif torch.is_grad_enabled():
            draw()  # Moves the rewound generator on, as the first evaluation did.
        held = self._held[self._drawn]
        self._drawn += 1
        if self.rows is None:
            return held
        if held.shape[:1] != (self.layout.batch,):
            raise ValueError(
                f"compact=True needs dropout masks with the batch of {self.layout.batch} as their first "
                f"axis, but one has shape {tuple(held.shape)}. Apply dropout batch first, or do not compact."
            )
        return self._present_rows(held)


def _map_tensors(action: Callable[[Tensor], Tensor], tree: Any) -> Any:
    """Tuples and named tuples skip the pytree machinery, which costs more than taking a few rows does."""
    if isinstance(tree, Tensor):
        return action(tree)
    if type(tree) is tuple:
        return tuple([_map_tensors(action, part) for part in tree])
    if pytree.is_namedtuple_instance(tree):
        return type(tree)(*_map_tensors(action, tuple(tree)))
    return None if tree is None else pytree.tree_map_only(Tensor, action, tree)


def hold(draw: Callable[[], Tensor]) -> Tensor:
    """A random tensor, batch first, that stays the same through one solve.

    Inside `f`, the first evaluation calls `draw()` and the later ones get its result again, cut to the
    samples that remain. Calls are told apart by their order within an evaluation. Outside a solve,
    every call draws afresh.
    """
    problem = _evaluating.get()
    return draw() if problem is None else problem._hold(draw)
