"""The fastest safe precision and compilation for this machine."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache

import torch
from torch import nn

from implicitmotion.training.recipes import Recipe

STEPS_THAT_REPAY_COMPILING = 2500


def uses_bfloat16(recipe: Recipe, device: torch.device, dtype: torch.dtype) -> bool:
    """By default, only where the hardware has it: emulated, it is slower than float32."""
    if recipe.precision != "auto":
        return recipe.precision == "bfloat16"
    if dtype != torch.float32:
        return False
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def uses_compiler(recipe: Recipe, device: torch.device, steps: int) -> bool:
    if recipe.compile is not None:
        return recipe.compile
    return steps >= STEPS_THAT_REPAY_COMPILING and _compiler_works(device)


@contextmanager
def compiled(modules: Sequence[nn.Module]) -> Iterator[None]:
    """Compile `modules` for this block only, so that later forecasts never wait for a compiler."""
    for module in modules:
        module.compile(dynamic=False)
    try:
        yield
    finally:
        for module in modules:
            module._compiled_call_impl = None


@cache
def _compiler_works(device: torch.device) -> bool:
    try:
        torch.compile(lambda x: x.sin() + 1)(torch.zeros(2, device=device))
    except RuntimeError:
        warnings.warn("torch.compile found no working compiler, so training will be slower.", stacklevel=2)
        return False
    return True
