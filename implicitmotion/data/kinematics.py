"""From joint rotations to joint positions."""

import torch
from torch import Tensor

from implicitmotion.data.skeleton import Skeleton


def forward_kinematics(rotations: Tensor, offsets: Tensor, skeleton: Skeleton) -> Tensor:
    """Joint positions (..., J, 3), batched and differentiable.

    position[j] = position[parent] + R[parent] offsets[j], where R[j] = R[parent] rotations[j].

    Args:
        rotations: (..., J, 3, 3) each joint's rotation in its parent's frame, acting on column vectors.
        offsets: (J, 3) or (..., J, 3) each joint's place in its parent's frame; a root's is its position.

    >>> arm = Skeleton(["shoulder", "elbow"], [-1, 0])
    >>> quarter_turn = torch.tensor([[0.0, -1, 0], [1, 0, 0], [0, 0, 1]])
    >>> forward_kinematics(quarter_turn.expand(2, 3, 3), torch.tensor([[0.0, 0, 0], [2, 0, 0]]), arm)[1]
    tensor([0., 2., 0.])
    """
    joints = len(skeleton)
    if rotations.shape[-3:] != (joints, 3, 3) or offsets.shape[-2:] != (joints, 3):
        raise ValueError(
            f"Got rotations {tuple(rotations.shape)} and offsets {tuple(offsets.shape)}; expected "
            f"(..., {joints}, 3, 3) and (..., {joints}, 3) for this skeleton."
        )
    rotations, offsets = torch.broadcast_tensors(rotations, offsets.to(rotations)[..., None])
    turned, placed = list(rotations.unbind(-3)), list(offsets[..., :1].unbind(-3))
    for joint in skeleton.order:
        if (parent := skeleton.parents[joint]) >= 0:
            placed[joint] = placed[parent] + turned[parent] @ placed[joint]
            if skeleton.children[joint]:
                turned[joint] = turned[parent] @ turned[joint]
    return torch.stack(placed, -3).squeeze(-1)
