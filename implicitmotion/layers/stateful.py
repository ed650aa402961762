"""Modules for which an evaluation has a side effect, which a solve would repeat at every step."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from types import FunctionType, MethodType
from typing import Any, NoReturn

import torch
from torch import nn

_STATISTICS = "running_mean", "running_var", "num_batches_tracked"


def stateful_modules(f: object, inputs: tuple[Any, ...]) -> list[nn.Module]:
    """The modules within reach of `f` that keep running statistics, or talk to other processes."""
    found: list[nn.Module] = []
    for root in _modules_in([f, *inputs], depth=4):
        found += [module for module in root.modules() if _tracks(module) or _communicates(module)]
    return found


@contextmanager
def held_still(modules: list[nn.Module]) -> Iterator[None]:
    """Hide the running statistics, and refuse a collective: ranks that take different steps would hang."""
    hidden = [
        (module, [getattr(module, name) for name in _STATISTICS]) for module in modules if _tracks(module)
    ]
    hooks = [
        module.register_forward_pre_hook(_refuse, prepend=True) for module in modules if _communicates(module)
    ]
    for module, _ in hidden:
        for name in _STATISTICS:
            setattr(module, name, None)
    try:
        yield
    finally:
        for module, buffers in hidden:
            for name, buffer in zip(_STATISTICS, buffers, strict=True):
                setattr(module, name, buffer)
        for hook in hooks:
            hook.remove()


def _tracks(module: nn.Module) -> bool:
    return module.training and "track_running_stats" in vars(module) and module.running_mean is not None


def _communicates(module: nn.Module) -> bool:
    if torch.compiler.is_compiling() or (fsdp := sys.modules.get("torch.distributed.fsdp")) is None:
        return False
    sharded = isinstance(module, fsdp.FSDPModule | fsdp.FullyShardedDataParallel)
    return sharded and torch.distributed.get_world_size() > 1


def _refuse(module: nn.Module, _: object) -> NoReturn:
    raise RuntimeError(
        f"FSDP gathers {type(module).__name__} at every evaluation of f, and would hang once two ranks take "
        "different numbers of steps. Shard the ImplicitLayer, or the module that calls fixed_point, as one unit."
    )


def _modules_in(things: list[Any], depth: int) -> list[nn.Module]:
    """The modules that these things are, hold, are bound to, close over or name as globals."""
    modules = []
    for thing in things if depth else []:
        if isinstance(thing, nn.Module):
            modules.append(thing)
        elif isinstance(thing, MethodType):
            modules += _modules_in([thing.__self__], depth)
        elif isinstance(thing, partial):
            modules += _modules_in([thing.func, *thing.args, *thing.keywords.values()], depth)
        elif isinstance(thing, list | tuple | dict) and len(thing) < 100:
            modules += _modules_in(list(thing.values() if isinstance(thing, dict) else thing), depth - 1)
        elif isinstance(thing, FunctionType) and not torch.compiler.is_compiling():
            named = [thing.__globals__.get(name) for name in thing.__code__.co_names]
            modules += _modules_in([*named, *_closed_over(thing), *(thing.__defaults__ or ())], depth - 1)
    return modules


def _closed_over(function: FunctionType) -> Iterator[Any]:
    for cell in function.__closure__ or ():
        try:
            yield cell.cell_contents
        except ValueError:  # The variable has no value yet.
            continue
