"""The two-layer perceptron that the papers apply to invariant scalars."""

import torch
from torch import Tensor, nn
from torch.autograd.forward_ad import unpack_dual
from torch.nn.functional import linear, silu

FUSE_FROM = 2**14
"""How many input values make oneDNN's set-up worth its cost."""


class MLP(nn.Module):
    """Two linear layers with SiLU between them and, if `activated` (the papers' MLP'), after them."""

    def __init__(self, inputs: int, hidden: int, outputs: int, *, activated: bool = False) -> None:
        super().__init__()
        self.first = nn.Linear(inputs, hidden)
        self.second = nn.Linear(hidden, outputs)
        self.activated = activated

    def forward(self, scalars: Tensor) -> Tensor:
        return self.finish(dense(scalars, self.first.weight, self.first.bias, activated=True))

    def finish(self, hidden: Tensor) -> Tensor:
        """The second layer alone."""
        return dense(hidden, self.second.weight, self.second.bias, activated=self.activated)


def dense(x: Tensor, weight: Tensor, bias: Tensor | None = None, *, activated: bool = False) -> Tensor:
    """A linear map, then SiLU if `activated`: one oneDNN kernel where that is quicker and safe."""
    if _can_fuse(x, weight, bias):
        activation = "swish" if activated else "none"
        return torch.ops.mkldnn._linear_pointwise(x, weight.contiguous(), bias, activation, [], "")
    result = linear(x, weight, bias)
    return silu(result) if activated else result


def _can_fuse(x: Tensor, weight: Tensor, bias: Tensor | None) -> bool:
    # The kernel has no derivative in either mode and no vmap rule, and bfloat16 products go to oneDNN anyway.
    if torch.is_grad_enabled() or torch.compiler.is_compiling() or x.numel() < FUSE_FROM:
        return False
    return (
        x.is_cpu
        and not torch.is_autocast_enabled("cpu")
        and x.dtype == weight.dtype == torch.float32
        and torch.backends.mkldnn.is_available()
        and all(tensor is None or _is_plain(tensor) for tensor in (x, weight, bias))
    )


def _is_plain(tensor: Tensor) -> bool:
    return torch.func.debug_unwrap(tensor) is tensor and unpack_dual(tensor).tangent is None
