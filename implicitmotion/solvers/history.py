"""The pairs of vectors that Broyden and GMRES remember, and products with them."""

import torch
from torch import Tensor
from torch.compiler import is_compiling

from implicitmotion.solvers.base import Evaluation
from implicitmotion.solvers.control import Carried
from implicitmotion.solvers.state import Layout


class History(Carried):
    """Two (B, size, N) stacks that fill up together. A trace counts in a tensor, and reads the zeros too."""

    def __init__(self, first: Evaluation, size: int) -> None:
        residual, self.size = first.residual, size
        self.buffers = [residual.new_zeros(residual.shape[0], size, residual.shape[1]) for _ in range(2)]
        self.used: Tensor | int = residual.new_zeros((), dtype=torch.int64) if is_compiling() else 0

    def stacks(self) -> list[Tensor]:
        return self.buffers if is_compiling() else [buffer[:, : self.used] for buffer in self.buffers]

    def restart_if_full(self, restarted: Tensor, otherwise: Tensor) -> Tensor:
        """Forget everything once there is no room, and return the tensor that fits the case."""
        full, self.used = self.used == self.size, self.used % self.size
        if not isinstance(full, Tensor):
            return restarted if full else otherwise
        self.buffers = [buffer.masked_fill(full, 0) for buffer in self.buffers]
        return torch.where(full, restarted, otherwise)

    def append(self, *pair: Tensor) -> None:
        for which, vector in enumerate(pair):
            if is_compiling() or torch.is_grad_enabled():
                slot = torch.arange(self.size, device=vector.device)[:, None] == self.used
                self.buffers[which] = torch.where(slot, vector[:, None], self.buffers[which])
            else:
                self.buffers[which][:, self.used] = vector
        self.used = self.used + 1


def project(layout: Layout, stack: Tensor, vector: Tensor) -> Tensor:
    """(B, m) the inner product of each remembered vector with a (B, N) vector."""
    return layout.total(torch.bmm(vector.unsqueeze(1), stack.mT).squeeze(1))


def add_combination(vector: Tensor, weights: Tensor, stack: Tensor, sign: int = 1) -> Tensor:
    """(B, N) `vector + sign * sum_i weights_i stack_i`, for (B, m) weights."""
    weights = weights.contiguous()  # Or torch falls back on a slow loop over the batch.
    return torch.baddbmm(vector.unsqueeze(1), weights.unsqueeze(1), stack, alpha=sign).squeeze(1)


def inner(layout: Layout, left: Tensor, right: Tensor) -> Tensor:
    """(B, 1) the inner products of two (B, N) matrices, sample by sample."""
    return layout.total((left * right).sum(dim=1, keepdim=True))


def inverse_norm(evaluation: Evaluation) -> Tensor:
    """(B, 1) `1 / |f(z) - z|`, or 1 where that is undefined: a factor that takes out the problem's scale."""
    return (1 / evaluation.measure()[0]).nan_to_num(1.0, posinf=1.0)
