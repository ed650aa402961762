"""Kinds of motion that animators bring and a capture studio's corpus has little of."""

import torch
from torch import Tensor
from torch.nn.functional import normalize

from implicitmotion.data.rigs.humanoid import (
    ANKLES,
    ELBOWS,
    HEAD,
    HIPS,
    PELVIS,
    SHOULDERS,
    WRISTS,
    check_windows,
)

_ARMS = ELBOWS + WRISTS
_CALM = 0.3  # The most of its movement that a gesturing body keeps.


def run_in_place(windows: Tensor, *, share: float) -> Tensor:
    """`HUMANOID` windows `(B, T, 14, 3)`, about `share` of them without their travel, as in a game's loops.

    Half of those lose the pelvis's whole path across the body's upright axis, and half only its steady drift.
    """
    check_windows(windows)
    chosen = _draw(windows, share)
    motion = windows[chosen]
    path = motion[:, :, PELVIS] - motion[:, :1, PELVIS]
    up = normalize((motion[:, :, HEAD] - motion[:, :, ANKLES].mean(2)).mean(1, keepdim=True), dim=-1)
    across = path - (path * up).sum(-1, keepdim=True) * up
    drift = across[:, -1:] * torch.linspace(0, 1, path.shape[1]).to(path)[:, None]
    whole = torch.rand(len(chosen), 1, 1, device=windows.device) < 0.5
    return windows.index_copy(0, chosen, motion - torch.where(whole, across, drift)[:, :, None])


def make_gestures(windows: Tensor, *, share: float) -> Tensor:
    """`HUMANOID` windows, about `share` of them with the body all but still and the arms moving as before.

    Elsewhere lively arms nearly always mean a lively body, and a model learns to expect that.
    """
    check_windows(windows)
    chosen = _draw(windows, share)
    motion = windows[chosen]
    arms = (motion[:, :, _ARMS] - motion[:, :, SHOULDERS * 2]) @ _chest_axes(motion).mT
    kept = _CALM * torch.rand(len(chosen), 1, 1, 1, device=windows.device).square().to(motion)
    calm = motion[:, motion.shape[1] // 3, None].lerp(motion, kept)
    calm[:, :, _ARMS] = calm[:, :, SHOULDERS * 2] + arms @ _chest_axes(calm)
    return windows.index_copy(0, chosen, calm)


def hold_poses(windows: Tensor, *, share: float) -> Tensor:
    """Windows `(B, T, J, 3)`, about `share` of them frozen in their first pose, as an animation may be.

    In a capture, a lively pose nearly always means a lively future, whatever the velocities say.
    """
    chosen = _draw(windows, share)
    return windows.index_copy(0, chosen, windows[chosen, :1].expand(-1, windows.shape[1], -1, -1))


def _draw(windows: Tensor, share: float) -> Tensor:
    return (torch.rand(len(windows), device=windows.device) < share).nonzero()[:, 0]


def _chest_axes(motion: Tensor) -> Tensor:
    """`(B, T, 3, 3)` orthonormal rows: left, forward and along the trunk."""
    shoulders = motion[:, :, SHOULDERS]
    left = normalize(shoulders[:, :, 0] - shoulders[:, :, 1], dim=-1)
    forward = normalize(torch.linalg.cross(left, shoulders.mean(2) - motion[:, :, HIPS].mean(2)), dim=-1)
    return torch.stack([left, forward, torch.linalg.cross(left, forward)], dim=2)
