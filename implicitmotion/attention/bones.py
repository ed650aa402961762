"""A skeleton's tree as matrices, from which attention starts."""

import torch
from torch import Tensor

from implicitmotion.data import Skeleton


def parent_matrix(skeleton: Skeleton) -> Tensor:
    """`(J, J)`: row j is 1 at the parent of j, and all 0 for a root."""
    is_parent = torch.tensor(skeleton.parents)[:, None] == torch.arange(len(skeleton))
    return is_parent.to(torch.get_default_dtype())


def bones_between(skeleton: Skeleton, limit: int) -> Tensor:
    """`(J, J)`: how many bones part two joints, or `limit` if there are more or they share no root."""
    parents = parent_matrix(skeleton)
    reached = torch.eye(len(skeleton))
    step = reached + parents + parents.T
    count = torch.zeros_like(reached)
    for _ in range(limit):
        count += 1 - reached
        reached = (reached @ step).clamp(max=1)
    return count
