"""The benchmarks' errors, for each window and frame."""

import torch
from torch import Tensor

from implicitmotion.data import euler_angles


def joint_error(prediction: Tensor, truth: Tensor) -> Tensor:
    """The mean distance over joints (MPJPE): `(B, T, J, 3)` to `(B, T)`."""
    return torch.linalg.vector_norm(prediction - truth, dim=-1).mean(-1)


def angle_error(prediction: Tensor, truth: Tensor) -> Tensor:
    """The norm of the whole pose's difference in Euler angles: exponential maps `(B, T, J, 3)` to `(B, T)`."""
    return torch.linalg.vector_norm(euler_angles(prediction) - euler_angles(truth), dim=(-2, -1))
