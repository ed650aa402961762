"""Exponential maps, and the Euler angles in which the benchmarks score them."""

import torch
from torch import Tensor


def rotation_matrices(exponential_maps: Tensor) -> Tensor:
    """(..., 3, 3) rotations of (..., 3) axis-angle vectors r, by Rodrigues' formula.

    With a = |r|, R = cos(a) I + sin(a) / a [r]x + (1 - cos(a)) / a^2 r r^T. Gradients are finite at r = 0.
    """
    r = exponential_maps
    angle = torch.linalg.vector_norm(r, dim=-1, keepdim=True)
    x, y, z = (r * torch.sinc(angle / torch.pi)).unbind(-1)
    cosine = angle[..., 0].cos()
    half = r * torch.sinc(angle / (2 * torch.pi))
    turn = torch.stack([cosine, -z, y, z, cosine, -x, -y, x, cosine], -1).unflatten(-1, (3, 3))
    return turn + half[..., :, None] * half[..., None, :] / 2


def euler_angles(exponential_maps: Tensor) -> Tensor:
    """The (..., 3) Euler angles that the field's mean angle error compares, from (..., 3) axis-angle vectors.

    With R the Rodrigues matrix they are atan2(R12, R22), -asin(R02) and atan2(R01, R00).

    >>> euler_angles(torch.tensor([0.1, 0.2, 0.3]))
    tensor([-0.0696, -0.2118, -0.2938])
    """
    matrix = rotation_matrices(exponential_maps)
    first = torch.atan2(matrix[..., 1, 2], matrix[..., 2, 2])
    second = -torch.asin(matrix[..., 0, 2].clamp(-1, 1))
    third = torch.atan2(matrix[..., 0, 1], matrix[..., 0, 0])
    return torch.stack([first, second, third], -1)
