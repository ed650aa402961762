"""Every private call into torch that the implicit layer makes, gathered for review at each upgrade."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Any

import torch
from torch import Tensor
from torch._C import _functorch
from torch.autograd import forward_ad
from torch.compiler import is_compiling
from torch.utils import _pytree as pytree

__all__ = ["pytree"]


def _whole_graph_wanted() -> bool:
    from torch._dynamo.symbolic_convert import InstructionTranslator

    return InstructionTranslator.current_tx().one_graph


# This is `torch.compiler.assume_constant_result`, without the second that importing the compiler takes.
_whole_graph_wanted._dynamo_marked_constant = True  # type: ignore[attr-defined]


def whole_or_eager[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Trace `function` for export or `fullgraph=True`, and make it a graph break for any other compile.

    A traced loop admits no graph break in its cell, so only those who asked for one graph get it.
    """
    disabled = torch._disable_dynamo(function)

    @wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        if is_compiling():
            whole = torch.compiler.is_exporting() or _whole_graph_wanted()
            return function(*args, **kwargs) if whole else disabled(*args, **kwargs)
        return disabled(*args, **kwargs) if "torch._dynamo" in sys.modules else function(*args, **kwargs)

    return call


def set_in_graph(owner: object, name: str, value: Any) -> None:
    """`setattr` for a change that is undone again, which the body of a traced loop would refuse."""
    torch._dynamo.utils._disable_side_effect_safety_checks_for_current_subtracer(_set, owner, name, value)


def _set(owner: object, name: str, value: Any) -> None:
    setattr(owner, name, value)


def assert_in_graph(condition: Tensor, message: str) -> None:
    """Stop a compiled or exported graph unless the condition holds."""
    torch._assert_async(condition, message)


def versions(tensors: list[Tensor]) -> list[int]:
    """How often each tensor has been written to. Inference tensors do not count their writes."""
    return [0 if tensor.is_inference() else tensor._version for tensor in tensors]


inside_transform: Callable[[], bool] = torch._C._are_functorch_transforms_active
"""Whether a `torch.func` transform is running."""


def carrying_tangents() -> bool:
    """Whether forward-mode differentiation is running, which `no_grad` does not stop."""
    return forward_ad._current_level >= 0


def nested_tangents() -> bool:
    """Whether one `jvp` is running inside another."""
    stack = _functorch.get_interpreter_stack() or []
    return sum(level.key() == _functorch.TransformType.Jvp for level in stack) > 1


def saving_hooks() -> tuple[Callable[..., Any], Callable[..., Any]] | None:
    """The hooks through which autograd now saves tensors, as under activation checkpointing."""
    return torch._C._autograd._top_saved_tensors_default_hooks(False)


def autograd_context() -> object:
    """Equal in two places only if a graph recorded in one may be used in the other."""
    return None if is_compiling() else (_functorch.maybe_current_level(), saving_hooks())


def unwrap(tensor: Tensor) -> tuple[Tensor, list[int]]:
    """The ordinary tensor beneath `torch.func`, with the axes that `vmap` maps first, and their levels."""
    mapped: list[tuple[int, int]] = []
    while _functorch.is_functorch_wrapped_tensor(tensor):
        if _functorch.is_batchedtensor(tensor):
            mapped.insert(0, (_functorch.maybe_get_level(tensor), _functorch.maybe_get_bdim(tensor)))
        tensor = _functorch.get_unwrapped(tensor)
    with outside_transforms():
        for done, (_, axis) in enumerate(mapped):
            tensor = tensor.movedim(done + axis, done)
    return tensor, [level for level, _ in mapped]


def rewrap(tensor: Tensor, levels: list[int]) -> Tensor:
    """Hand the leading axes back to the `vmap`s that `unwrap` took them from."""
    for level in levels:
        tensor = _functorch._add_batch_dim(tensor, 0, level)
    return tensor


def outside_transforms() -> Any:
    """A context in which `torch.func` wraps nothing."""
    return torch._C._DisableFuncTorch()


@contextmanager
def own_compiled_graph() -> Iterator[None]:
    """Make a compiled `f` use a graph that no other backward mode shares, in memory or in the disk cache.

    A compiled backward pass that first ran without `retain_graph` overwrites its saved tensors, and then
    refuses to be repeated. Both caches are keyed on this flag, which means nothing while determinism is off.
    """
    enabled = torch.are_deterministic_algorithms_enabled()
    warn_only = torch.is_deterministic_algorithms_warn_only_enabled()
    torch._C._set_deterministic_algorithms(enabled, warn_only=warn_only or not enabled)
    try:
        yield
    finally:
        torch._C._set_deterministic_algorithms(enabled, warn_only=warn_only)
