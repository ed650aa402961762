"""The processes of a `torchrun` launch, or the one process of any other."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn


@dataclass(frozen=True)
class Team:
    """This process's place among `size`. Only the leader, rank 0, touches the run's folder."""

    rank: int
    size: int
    device: torch.device

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def share(self, batch: int) -> slice:
        """This process's rows of a batch."""
        if batch % self.size:
            raise ValueError(
                f"a batch of {batch} does not divide among {self.size} processes; choose a multiple"
            )
        return slice(self.rank * batch // self.size, (self.rank + 1) * batch // self.size)

    def wrap(self, module: nn.Module, *, idle_weights: bool = False) -> nn.Module:
        """`module`, with its gradients averaged over the processes. `idle_weights` says that some get none."""
        if self.size == 1:
            return module
        return nn.parallel.DistributedDataParallel(module, find_unused_parameters=idle_weights)

    def mean(self, values: Tensor) -> Tensor:
        if self.size > 1:
            dist.all_reduce(values)
        return values / self.size

    def from_leader(self, work: Callable[[], Any]) -> Any:
        """Run `work` on the leader, and give its result, or its complaint, to everyone."""
        if self.size == 1:
            return work()
        outcome: list[Any] = [None]
        if self.leads:
            try:
                outcome = [work()]
            except (ValueError, OSError) as error:
                outcome = [error]
        dist.broadcast_object_list(outcome)
        if isinstance(outcome[0], Exception):
            raise outcome[0]
        return outcome[0]


@contextmanager
def join_team(device: str | torch.device | None = None) -> Iterator[Team]:
    """Join the other processes, if there are any, on `device`: by default a GPU where there is one."""
    if device is None:
        device = f"cuda:{os.environ.get('LOCAL_RANK', 0)}" if torch.cuda.is_available() else "cpu"
    try:
        device = torch.empty(0, device=device).device
    except (RuntimeError, AssertionError) as error:
        raise ValueError(f"cannot use the device {device!r}: {error}") from error
    if device.type == "cuda":
        torch.cuda.set_device(device)
    starts_group = int(os.environ.get("WORLD_SIZE", 1)) > 1 and not dist.is_initialized()
    if starts_group:
        dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        together = dist.is_available() and dist.is_initialized()
        yield Team(dist.get_rank(), dist.get_world_size(), device) if together else Team(0, 1, device)
    finally:
        if starts_group:
            dist.destroy_process_group()
