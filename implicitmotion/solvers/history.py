"""Products with a (B, m, N) stack of remembered vectors: where the accelerated solvers spend their time."""

import torch
from torch import Tensor


def project(stack: Tensor, vector: Tensor) -> Tensor:
    """(B, m) the inner product of each remembered vector with a (B, N) vector."""
    return torch.bmm(vector.unsqueeze(1), stack.mT).squeeze(1)


def add_combination(vector: Tensor, weights: Tensor, stack: Tensor, sign: int = 1) -> Tensor:
    """(B, N) `vector + sign * sum_i weights_i stack_i`, for (B, m) weights."""
    weights = weights.contiguous()  # Or torch falls back on a slow loop over the batch.
    return torch.baddbmm(vector.unsqueeze(1), weights.unsqueeze(1), stack, alpha=sign).squeeze(1)


def inner(left: Tensor, right: Tensor) -> Tensor:
    """(B, 1) the inner products of two (B, N) matrices, row by row."""
    return (left * right).sum(dim=1, keepdim=True)


def length(vector: Tensor) -> Tensor:
    """(B, 1) the norm of each row."""
    return torch.linalg.vector_norm(vector, dim=1, keepdim=True)
