"""Control flow that means the same eagerly, under `vmap` and in a traced graph."""

from collections.abc import Callable
from typing import Any, Self

import torch
from torch import Tensor
from torch.compiler import is_compiling, is_exporting

from implicitmotion.solvers.internals import inside_transform, unwrap


def somewhere(mask: Tensor) -> bool:
    """False only if no entry is set. A trace cannot look, so use this only to skip needless work."""
    if is_compiling():
        return True
    mask = unwrap(mask)[0] if inside_transform() else mask
    return bool(mask if mask.numel() == 1 else mask.any())


def everywhere(mask: Tensor) -> bool:
    """True only if every entry is set. Likewise only for skipping work."""
    if is_compiling():
        return False
    mask = unwrap(mask)[0] if inside_transform() else mask
    return bool(mask if mask.numel() == 1 else mask.all())


def choose(mask: Tensor, chosen: Tensor, others: Tensor) -> Tensor:
    """`torch.where` for whole states, which copies nothing when every row is chosen."""
    return chosen if everywhere(mask) else torch.where(mask, chosen, others)


def narrowed(mask: Tensor, test: Callable[[], Tensor]) -> Tensor:
    """`mask & test()`, where the test is too costly for even a traced graph to run in vain."""
    if is_compiling() and not is_exporting():  # ONNX's exporter fails on a branch inside a loop.
        return torch.cond(mask.any(), lambda: mask & test(), lambda: torch.zeros_like(mask))
    return mask & test() if somewhere(mask) else mask


class Carried:
    """What a loop carries from step to step: tensors with one row a sample, as attributes or in lists."""

    def map(self, change: Callable[[Tensor], Tensor]) -> Self:
        """A copy with each tensor changed. Compaction and tracing are both built on this."""
        twin = object.__new__(type(self))
        for name, value in vars(self).items():
            setattr(twin, name, _map(change, value))
        return twin

    def tensors(self) -> list[Tensor]:
        """Every tensor, in the order that `map` meets them."""
        found: list[Tensor] = []

        def note(tensor: Tensor) -> Tensor:
            found.append(tensor)
            return tensor

        self.map(note)
        return found


def _map(change: Callable[[Tensor], Tensor], value: Any) -> Any:
    if isinstance(value, Tensor):
        return change(value)
    if isinstance(value, Carried):
        return value.map(change)
    if type(value) in (list, tuple):
        return type(value)([_map(change, part) for part in value])
    return value


def traced_while[C: Carried](condition: Callable[[C], Tensor], body: Callable[[C], None], carry: C) -> C:
    """`while condition(carry): body(carry)` as one operation of a graph."""

    def rebuilt(tensors: tuple[Tensor, ...]) -> C:
        remaining = list(tensors)
        return carry.map(lambda _: remaining.pop(0))

    def fresh(state: C) -> tuple[Tensor, ...]:
        # while_loop wants tensors that alias nothing and keep their strides.
        return tuple([x.clone(memory_format=torch.contiguous_format) for x in state.tensors()])

    def once(*tensors: Tensor) -> tuple[Tensor, ...]:
        state = rebuilt(tensors)
        body(state)
        return fresh(state)

    return rebuilt(torch.while_loop(lambda *tensors: condition(rebuilt(tensors)), once, fresh(carry)))
