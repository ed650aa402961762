"""Working through a batch in pieces that fit a CPU's cache."""

from collections.abc import Callable

import torch
from torch import Tensor


def in_chunks(work: Callable[..., tuple[Tensor, ...]], size: int, *batches: Tensor) -> tuple[Tensor, ...]:
    """`work(*batches)`, on a CPU `size` samples a thread at a time. Compiled code fuses its steps instead."""
    if torch.compiler.is_compiling() or not batches[0].is_cpu:
        return work(*batches)
    size = max(size * torch.get_num_threads(), 1)
    if len(batches[0]) <= size:
        return work(*batches)
    chunks = zip(*(batch.split(size) for batch in batches), strict=True)
    return tuple(map(torch.cat, zip(*(work(*chunk) for chunk in chunks), strict=True)))
