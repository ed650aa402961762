"""Small models and data, for tests in any folder."""

import torch

from implicitmotion.data import Skeleton
from implicitmotion.data.synthetic import synthetic_clips
from implicitmotion.models import MotionDEQ

LEGS = Skeleton(["pelvis", "left_knee", "left_ankle", "right_knee", "right_ankle"], [-1, 0, 1, 0, 3])
PAST, FUTURE = 5, 4


def small_deq(seed=0, **options):
    torch.manual_seed(seed)
    return MotionDEQ(LEGS, PAST, FUTURE, channels=8, features=16, **options)


def leg_clips(count=5, seconds=1.5, seed=0):
    return [clip.subset(LEGS.names) for clip in synthetic_clips(count, seconds, seed)]


def wandering(people=2, frames=PAST, dtype=torch.float32):
    pose = torch.randn(people, 1, len(LEGS), 3, dtype=dtype)
    return pose + 0.03 * torch.randn(people, frames, len(LEGS), 3, dtype=dtype).cumsum(1)
