"""Living inside `torch.func` and forward-mode differentiation.

torch has no public way to ask which transforms are active, so the private calls are gathered here.
"""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torch._C import _functorch
from torch.autograd import forward_ad


def inside_transform() -> bool:
    """Whether a `torch.func` transform is running."""
    return torch._C._are_functorch_transforms_active()


def carrying_tangents() -> bool:
    """Whether forward-mode differentiation is running, which `no_grad` does not stop."""
    return forward_ad._current_level >= 0


def nested_tangents() -> bool:
    """Whether one `jvp` is running inside another."""
    stack = _functorch.get_interpreter_stack() or []
    return sum(level.key() == _functorch.TransformType.Jvp for level in stack) > 1


def beneath_transforms(tensor: Tensor, action: Callable[[Tensor], Tensor] = lambda plain: plain) -> Tensor:
    """Apply `action` to the ordinary tensor that the transforms have wrapped."""
    while _functorch.is_functorch_wrapped_tensor(tensor):
        if _functorch.is_batchedtensor(tensor):
            raise RuntimeError(
                "vmap cannot run over an adaptive solve, whose length depends on the data. "
                "Put the mapped axis in the batch instead: each sample already stops on its own."
            )
        tensor = _functorch.get_unwrapped(tensor)
    with torch._C._DisableFuncTorch():
        return action(tensor)


def to_host(tensor: Tensor) -> np.ndarray:
    """The values as a float64 array. On an accelerator this waits for the device."""
    if not inside_transform():
        return tensor.cpu().numpy().astype(np.float64)
    plain = beneath_transforms(tensor)
    with torch._C._DisableFuncTorch():
        return plain.numpy(force=True).astype(np.float64)
