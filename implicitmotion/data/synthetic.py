"""Synthetic walking and gesturing, for the demo and the tests. No real capture went into it."""

import math

import torch
from torch import Tensor

from implicitmotion.data.angles import rotation_matrices
from implicitmotion.data.kinematics import forward_kinematics
from implicitmotion.data.motion import Motion
from implicitmotion.data.skeleton import Skeleton

FPS = 30.0
# Each joint's parent and its offset in millimetres, standing with the arms down: x left, y up, z forward.
_TRUNK = {
    "pelvis": (None, (0, 0, 0)),
    "spine": ("pelvis", (0, 130, 0)),
    "chest": ("spine", (0, 250, 0)),
    "neck": ("chest", (0, 110, 0)),
    "head": ("neck", (0, 120, 15)),
}
_LEFT = {
    "hip": ("pelvis", (95, -80, 0)),
    "knee": ("hip", (0, -420, 0)),
    "ankle": ("knee", (0, -410, 0)),
    "toe": ("ankle", (0, -45, 130)),
    "shoulder": ("chest", (185, 55, 0)),
    "elbow": ("shoulder", (0, -290, 0)),
    "wrist": ("elbow", (0, -250, 0)),
    "hand": ("wrist", (0, -80, 0)),
}
_SIDES = {"left": 1, "right": -1}
_BODY = _TRUNK | {
    f"{side}_{name}": (parent if parent in _TRUNK else f"{side}_{parent}", (sign * x, y, z))
    for side, sign in _SIDES.items()
    for name, (parent, (x, y, z)) in _LEFT.items()
}
_INDEX = {name: index for index, name in enumerate(_BODY)}
SKELETON = Skeleton(list(_BODY), [_INDEX.get(parent or "", -1) for parent, _ in _BODY.values()])


def synthetic_clips(count: int, seconds: float = 6.0, seed: int = 0) -> list[Motion]:
    """Clips of people of varied build who walk, turn, slow down and gesture: 21 joints, 30 Hz, mm, Y up.

    >>> synthetic_clips(2, seconds=1)[0].positions.shape
    torch.Size([30, 21, 3])
    """
    generator = torch.Generator().manual_seed(seed)
    time = torch.arange(round(seconds * FPS)) / FPS
    return [Motion(_clip(time, generator), FPS, SKELETON, "mm") for _ in range(count)]


def _clip(time: Tensor, generator: torch.Generator) -> Tensor:
    def between(low: float, high: float) -> float:
        return low + (high - low) * float(torch.rand((), generator=generator))

    def wander(hertz: float) -> Tensor:
        """A smooth random signal of about unit size."""
        waves = [torch.sin(math.tau * (between(0.3, 1) * hertz * time + between(0, 1))) for _ in range(3)]
        return torch.stack(waves).sum(0) / 1.5

    build, stride = between(0.85, 1.15), between(0.25, 0.5) * torch.sigmoid(2 * wander(0.15) + between(0, 4))
    cadence = between(0.75, 1.1) * (1 + 0.08 * wander(0.2))
    phase = math.tau * (cadence.cumsum(0) / FPS + between(0, 1))
    heading = between(0, math.tau) + between(0, 0.6) * wander(0.2).cumsum(0) / FPS

    angles = torch.zeros(len(time), len(SKELETON), 3)
    angles[:, _INDEX["pelvis"], 1] = heading + 0.2 * stride * phase.sin()
    angles[:, _INDEX["spine"], 0] = between(0, 0.15) + 0.05 * wander(0.3)
    angles[:, _INDEX["chest"], 1] = -0.4 * stride * phase.sin() + 0.1 * wander(0.3)
    angles[:, _INDEX["neck"], 0] = 0.12 * wander(0.5)
    for side, sign in _SIDES.items():
        swing, gesture = sign * phase.sin(), torch.sigmoid(4 * wander(0.2) + between(-6, 2))
        wave = torch.sin(math.tau * (between(0.6, 1.5) * time + between(0, 1)))
        angles[:, _INDEX[f"{side}_hip"], 0] = -stride * (swing + 0.2)
        angles[:, _INDEX[f"{side}_knee"], 0] = (
            0.05 + 2.4 * stride * ((1 + sign * (phase + 0.4).cos()) / 2) ** 2
        )
        angles[:, _INDEX[f"{side}_shoulder"], 0] = (1 - gesture) * stride * swing - gesture * between(
            0.4, 1.6
        )
        angles[:, _INDEX[f"{side}_shoulder"], 2] = sign * (0.1 + gesture * (between(0, 0.8) + 0.2 * wave))
        angles[:, _INDEX[f"{side}_elbow"], 0] = -0.3 - gesture * (
            between(0.5, 1.2) + between(0.1, 0.5) * wave
        )

    offsets = build * torch.tensor([offset for _, offset in _BODY.values()], dtype=torch.float32)
    positions = forward_kinematics(rotation_matrices(angles), offsets, SKELETON)
    # Two steps a cycle, each as long as the legs' swing, with the lower foot on the ground.
    pace = 4 * 830 * build * stride.sin() * cadence / FPS
    x, z = (pace * heading.sin()).cumsum(0), (pace * heading.cos()).cumsum(0)
    ankles = positions[:, [_INDEX["left_ankle"], _INDEX["right_ankle"]], 1]
    height = 50 * build + 20 * torch.logsumexp(-ankles / 20, dim=1)
    return positions + torch.stack([x, height, z], dim=1)[:, None]
