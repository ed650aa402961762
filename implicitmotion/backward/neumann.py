"""Gradients from a few differentiable evaluations after the solve."""

from dataclasses import dataclass

import torch
from torch import Tensor

from implicitmotion.backward.base import Attached, Backward
from implicitmotion.solvers import Problem, Stop
from implicitmotion.solvers.stop import check_count, check_damping


@dataclass(frozen=True)
class Neumann(Backward):
    """Approximate `(I - J)^-1` by `I + J + ... + J^k`, through k + 1 differentiable evaluations.

    With damping d the series is `d (I + M + ... + M^k)` for `M = d J + (1 - d) I`: the phantom gradient of
    Geng et al. (2021). The value is the result of those evaluations, and its derivatives of every order
    are theirs.

    Args:
        k: The highest power of the Jacobian. torchdeq calls this `grad=k + 1`.
        damping: The share of each step to take.

    Example:
        >>> from implicitmotion import fixed_point
        >>> x = torch.ones(1, requires_grad=True)
        >>> fixed_point(lambda z: z / 2 + x, torch.zeros(1), backward=Neumann(2)).value.backward()
        >>> x.grad  # 1 + 1/2 + 1/4, on its way to 2
        tensor([1.7500])
    """

    k: int = 1
    damping: float = 1.0

    def __post_init__(self) -> None:
        check_count("k", self.k, 0)
        check_damping(self.damping)

    def attach(self, f: Problem, state: list[Tensor], stop: Stop) -> Attached:
        for _ in range(self.k + 1):
            point = state
            state = image = f(point)
            if self.damping != 1:
                state = [torch.lerp(z, fz, self.damping) for z, fz in zip(point, image, strict=True)]
        return Attached(state, point, image)

    def for_iterates(self) -> Backward:
        return self


class JFB(Neumann):
    """Jacobian-free backpropagation (Fung et al., 2022): one differentiable evaluation, or `Neumann(0)`."""

    def __init__(self) -> None:
        super().__init__(k=0)

    def __repr__(self) -> str:
        return "JFB()"
