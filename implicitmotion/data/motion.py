"""One clip: joint positions over time."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from implicitmotion.data.skeleton import Skeleton

MILLIMETRES = {"mm": 1.0, "cm": 10.0, "dm": 100.0, "m": 1000.0, "in": 25.4, "ft": 304.8}


def same_rate(first: float, second: float) -> bool:
    """Whether two frame rates differ by no more than files' rounding. 29.97 and 30 do differ."""
    return math.isclose(first, second, rel_tol=5e-4)


def check_rate(fps: float) -> float:
    """`fps` as a float, if it can be a frame rate."""
    if fps is None or not 0 < fps < math.inf:
        raise ValueError(f"Got a frame rate of {fps}; expected a positive number of frames per second.")
    return float(fps)


@dataclass(frozen=True, eq=False, init=False)
class Motion:
    """Where every joint of a skeleton is in each frame.

    Attributes:
        positions: (T, J, 3) floating-point tensor, made from an array if need be. NaN marks a gap.
        fps: frames per second.
        units: the unit of length, such as "mm", or None where it is unknown.
        source: the hierarchy and channel values of the BVH file that these frames came from, or None.

    >>> walk = Motion(torch.zeros(121, 1, 3), 120, Skeleton(["hips"], [-1]), "mm")
    >>> len(walk.resample(30))
    31
    """

    positions: Tensor = field(repr=False)
    fps: float
    skeleton: Skeleton
    units: str | None = None
    source: Any = field(default=None, repr=False)

    def __init__(
        self,
        positions: Tensor | ArrayLike,
        fps: float,
        skeleton: Skeleton,
        units: str | None = None,
        source: Any = None,
    ) -> None:
        if not isinstance(positions, Tensor):
            positions = torch.from_numpy(np.require(positions, requirements=["C", "W"]))
        if positions.shape[1:] != (len(skeleton), 3):
            raise ValueError(
                f"Got positions of shape {tuple(positions.shape)}; expected (frames, {len(skeleton)}, 3) "
                f"for a skeleton of {len(skeleton)} joints."
            )
        object.__setattr__(
            self, "positions", positions if positions.is_floating_point() else positions.float()
        )
        object.__setattr__(self, "fps", check_rate(fps))
        object.__setattr__(self, "skeleton", skeleton)
        object.__setattr__(self, "units", units)
        object.__setattr__(self, "source", source)

    def __len__(self) -> int:
        return len(self.positions)

    @property
    def seconds(self) -> float:
        """The clip's length, each frame lasting 1 / fps."""
        return len(self) / self.fps

    @property
    def gaps(self) -> Tensor:
        """(T, J) booleans: True where a joint's position is missing."""
        return ~self.positions.isfinite().all(-1)

    def subset(self, joints: Iterable[int | str]) -> Motion:
        """The same frames for these joints only, given by name or index."""
        kept = self.skeleton.indices(joints)
        return Motion(self.positions[:, kept], self.fps, self.skeleton.subset(kept), self.units)

    def crop(self, start: int = 0, stop: int | None = None) -> Motion:
        """Frames `start` to `stop`, as in a slice."""
        return self._frames(slice(start, stop), self.fps)

    def _frames(self, frames: slice, fps: float) -> Motion:
        source = self.source
        if source is not None and len(source.values) == len(self):
            source = replace(source, values=source.values[frames])
        return Motion(self.positions[frames], fps, self.skeleton, self.units, source)

    def to_units(self, units: str) -> Motion:
        """The same motion in another unit of length."""
        if units == self.units:
            return self
        if units not in MILLIMETRES or self.units not in MILLIMETRES:
            raise ValueError(
                f"Cannot convert from {self.units!r} to {units!r}; both must be among {list(MILLIMETRES)}."
            )
        scale = MILLIMETRES[self.units] / MILLIMETRES[units]
        return Motion(self.positions * scale, self.fps, self.skeleton, units)

    def resample(self, fps: float) -> Motion:
        """The same motion at another rate, starting at the same instant.

        A frame that falls on an old one is copied; others lie on the cubic through their four neighbours,
        or on the line through two next to an end or a gap. A frame between a gap's ends is a gap.
        """
        step = self.fps / check_rate(fps)
        if same_rate(step, round(step)):
            return self._frames(slice(None, None, round(step)), fps)
        count = max(0, math.floor((len(self) - 1) / step + 1e-6) + 1)
        times = torch.arange(count, dtype=torch.float64) * step
        return Motion(
            _interpolate(self.positions, times), fps, self.skeleton, self.units, self.crop(0, 1).source
        )

    def bridge(self, seconds: float) -> Motion:
        """The same motion with every gap of at most `seconds` filled in.

        A gap becomes the line between its ends. At either end of the clip, where it has only one, the joint
        keeps the velocity that it had there.
        """
        gaps, count = self.gaps, len(self)
        if not gaps.any():
            return self
        frames = torch.arange(count, device=gaps.device)[:, None].expand_as(gaps)
        before = frames.masked_fill(gaps, -1).cummax(0).values
        after = frames.masked_fill(gaps, count).flip(0).cummin(0).values.flip(0)
        leading, trailing = before < 0, after == count
        short = gaps & (after - before - 1 <= max(seconds * self.fps + 1e-6, 0)) & ~(leading & trailing)
        # The velocity is taken over a few frames, since a tracker's noise would swamp that of one.
        span = max(1, round(self.fps / 15))
        first = torch.where(trailing, after.gather(0, (before - span).clamp_min(0)), before)
        last = torch.where(leading, before.gather(0, (after + span).clamp_max(count - 1)), after)
        first, last = torch.where(leading, after, first), torch.where(trailing, before, last)
        joints = torch.arange(gaps.shape[1], device=gaps.device)
        a, b = (self.positions[end.clamp(0, count - 1), joints] for end in (first, last))
        line = a + (b - a) * ((frames - first).to(a) / (last - first).clamp_min(1))[..., None]
        positions = torch.where(short[..., None], line, self.positions)
        return Motion(positions, self.fps, self.skeleton, self.units, self.source)


def _interpolate(positions: Tensor, times: Tensor) -> Tensor:
    """(T, J, 3) positions at fractional frame numbers, by Lagrange's cubic."""
    frame = (times + 1e-6).floor()
    t = torch.where(times - frame < 1e-6, 0, times - frame).to(positions)[:, None, None]
    frame = frame.long().to(positions.device)
    last = len(positions) - 1
    a, b, c, d = (positions[(frame + shift).clamp(0, last)] for shift in (-1, 0, 1, 2))
    bend = t * (t - 1) / 6 * ((2 - t) * ((a - b) + (c - b)) + (1 + t) * ((b - c) + (d - c)))
    interior = ((frame > 0) & (frame < last - 1))[:, None, None] & bend.isfinite()
    return torch.where(t == 0, b, b + t * (c - b) + torch.where(interior, bend, 0))
