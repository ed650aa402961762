"""Where training runs: the device, its precision and compiler, and the processes of a `torchrun` launch."""

import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn

from implicitmotion.models.recipes import Recipe

_STEPS_THAT_REPAY_COMPILING = 2500
_INSTRUCTION_SETS_WITH_BFLOAT16 = ("BF16", "FP16", "AMX", "AVX10", "DEFAULT", "ALL")


@dataclass(frozen=True)
class ProcessGroup:
    """This process's device and its rank among `size`. Only rank 0 touches the run's folder."""

    device: torch.device
    rank: int = 0
    size: int = 1

    def share(self, batch: int) -> slice:
        """This process's rows of a batch."""
        if batch % self.size:
            raise ValueError(
                f"a batch of {batch} does not divide among {self.size} processes; choose a multiple"
            )
        return slice(self.rank * batch // self.size, (self.rank + 1) * batch // self.size)

    def wrap(self, module: nn.Module) -> nn.Module:
        """`module`, with its gradients averaged over the processes."""
        # A short gradient, such as JFB's, never reaches the weights that only a later step reads.
        return (
            nn.parallel.DistributedDataParallel(module, find_unused_parameters=True)
            if self.size > 1
            else module
        )

    def mean(self, values: Tensor) -> Tensor:
        if self.size > 1:
            dist.all_reduce(values)
        return values / self.size

    def from_rank_zero(self, work: Callable[[], Any]) -> Any:
        """Run `work` on rank 0, and give its result, or its error, to every process."""
        if self.size == 1:
            return work()
        outcome: list[Any] = [None]
        if self.rank == 0:
            try:
                outcome = [work()]
            except (ValueError, OSError) as error:
                outcome = [error]
        dist.broadcast_object_list(outcome)
        if isinstance(outcome[0], Exception):
            raise outcome[0]
        return outcome[0]


@contextmanager
def process_group(wanted: str | torch.device | None = None) -> Iterator[ProcessGroup]:
    """Join the other processes, if there are any. The caller's random numbers are restored afterwards."""
    try:
        device = choose_device(wanted)
        torch.zeros(1, device=device).item()
    except (RuntimeError, AssertionError, ImportError) as error:
        raise ValueError(f"cannot use the device {wanted!r}: {str(error).splitlines()[0]}") from error
    if device.type == "cuda":
        torch.cuda.set_device(device)
    starts_group = int(os.environ.get("WORLD_SIZE", 1)) > 1 and not dist.is_initialized()
    if starts_group:
        dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        together = dist.is_available() and dist.is_initialized()
        with torch.random.fork_rng([] if device.type == "cpu" else [device], device_type=device.type):
            yield (
                ProcessGroup(device, dist.get_rank(), dist.get_world_size())
                if together
                else ProcessGroup(device)
            )
    finally:
        if starts_group:
            dist.destroy_process_group()


def choose_device(wanted: str | torch.device | None) -> torch.device:
    """By default a GPU where there is one. Under `torchrun`, each process gets the card of its local rank."""
    device = torch.device(wanted or ("cuda" if torch.cuda.is_available() else "cpu"))
    if device.type == "cuda" and device.index is None:
        return torch.device("cuda", int(os.environ.get("LOCAL_RANK") or torch.cuda.current_device()))
    return device


def has_bfloat16(device: torch.device) -> bool:
    """Whether the hardware multiplies in bfloat16. Emulated, that is far slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    # The products are oneDNN's, whose instruction set can be capped below the processor's.
    cap = (os.environ.get("ONEDNN_MAX_CPU_ISA") or os.environ.get("DNNL_MAX_CPU_ISA") or "ALL").upper()
    allowed = any(name in cap for name in _INSTRUCTION_SETS_WITH_BFLOAT16)
    return device.type == "cpu" and allowed and bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def uses_bfloat16(recipe: Recipe, device: torch.device, dtype: torch.dtype) -> bool:
    if recipe.precision == "auto":
        return dtype == torch.float32 and has_bfloat16(device)
    return recipe.precision == "bfloat16"


def uses_compiler(recipe: Recipe, device: torch.device, steps: int) -> bool:
    if recipe.compile is False or (recipe.compile is None and steps < _STEPS_THAT_REPAY_COMPILING):
        return False
    if _compiler_works(device):
        return True
    if recipe.compile:
        raise ValueError("compile=true needs a working C++ compiler; install one, or set compile=false")
    warnings.warn("torch.compile found no working compiler, so training will be slower.", stacklevel=2)
    return False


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
        return False
    return True
