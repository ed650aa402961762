"""Pairs of history and future, cut from clips on demand."""

import copy
from collections.abc import Sequence

import torch
from torch import Tensor

from implicitmotion.data.clips import Clip
from implicitmotion.data.motion import Motion, same_rate


class Windows:
    """Every stretch of `past + future` frames in some clips. Memory grows with frames, not with windows.

    `windows[index]` gives `(history, future)`, of shapes (B, past, J, 3) and (B, future, J, 3), for a
    tensor, list or slice of B indices; one integer gives one unbatched pair, as a DataLoader expects.

    Args:
        clips: clips or bare motions, on one skeleton, at one rate and in one unit.
        joints: the joints to keep, by index or name; all by default.
        starts: for each clip, the first frame of each window wanted; every frame by default.

    Attributes:
        frames: (frames, J, 3) all clips end to end, in float32 unless all are float64.
        starts: (N,) each window's first row of `frames`.
        actions: the names of the actions that have a window.
        action: (N,) each window's index into `actions`.
        skipped: how many windows were left out because they touch a gap.

    >>> from implicitmotion.data import Skeleton
    >>> walk = Motion(torch.rand(50, 1, 3), 30, Skeleton(["hips"], [-1]))
    >>> windows = Windows([walk], past=10, future=25)
    >>> len(windows), windows[torch.tensor([0, 7])][1].shape
    (16, torch.Size([2, 25, 1, 3]))
    """

    def __init__(
        self,
        clips: Sequence[Clip | Motion],
        past: int,
        future: int,
        joints: Sequence[int | str] | None = None,
        starts: Sequence[Sequence[int]] | None = None,
    ) -> None:
        if past < 1 or future < 1:
            raise ValueError(f"Got past={past} and future={future}; each must be at least one frame.")
        if not clips:
            raise ValueError("Got no clips; windows need at least one.")
        named = [
            clip if isinstance(clip, Clip) else Clip(f"clip {index}", "all", clip)
            for index, clip in enumerate(clips)
        ]
        _check_alike(named)
        motions = [clip.motion if joints is None else clip.motion.subset(joints) for clip in named]
        self.past, self.future = past, future
        self.skeleton, self.fps, self.units = motions[0].skeleton, motions[0].fps, motions[0].units
        dtype = torch.float64 if all(m.positions.dtype == torch.float64 for m in motions) else torch.float32
        self.frames = torch.cat([motion.positions.to(dtype) for motion in motions])

        self.skipped, offset = 0, 0
        kept, action = [], []
        actions: dict[str, int] = {}
        for index, (clip, motion) in enumerate(zip(named, motions, strict=True)):
            first = self._first_frames(clip, None if starts is None else starts[index])
            whole = first[gap_free(motion, past + future)[first]]
            self.skipped += len(first) - len(whole)
            kept.append(whole + offset)
            number = actions.setdefault(clip.action, len(actions)) if len(whole) else 0
            action.append(torch.full_like(whole, number))
            offset += len(motion)
        self.actions = tuple(actions)
        self.starts, self.action = (torch.cat(parts).to(self.frames.device) for parts in (kept, action))

    def _first_frames(self, clip: Clip, wanted: Sequence[int] | None) -> Tensor:
        count = max(0, len(clip.motion) - self.past - self.future + 1)
        if wanted is None:
            return torch.arange(count, device="cpu")
        if outside := [int(start) for start in wanted if not 0 <= start < count]:
            raise ValueError(
                f"{clip.name} has {len(clip.motion)} frames, so a window of {self.past} + {self.future} "
                f"cannot start at frame {outside[0]}. Shorten the past or the future."
            )
        return torch.as_tensor(wanted, dtype=torch.long, device="cpu")

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, index: Tensor | Sequence[int] | slice | int) -> tuple[Tensor, Tensor]:
        rows = self.starts[index][..., None] + torch.arange(
            self.past + self.future, device=self.starts.device
        )
        window = self.frames.index_select(0, rows.flatten()).unflatten(0, rows.shape)
        return window[..., : self.past, :, :], window[..., self.past :, :, :]

    def to(self, device: torch.device | str) -> Windows:
        """The same windows, cut on another device."""
        moved = copy.copy(self)
        moved.frames, moved.starts, moved.action = (
            tensor.to(device) for tensor in (self.frames, self.starts, self.action)
        )
        return moved


def gap_free(motion: Motion, length: int) -> Tensor:
    """For each frame at which a window of `length` frames can start, whether that window has no gap."""
    gaps_so_far = torch.nn.functional.pad(motion.gaps.any(-1).cpu().cumsum(0), (1, 0))
    return gaps_so_far[length:] == gaps_so_far[:-length]


def _check_alike(clips: Sequence[Clip]) -> None:
    first = clips[0].motion
    for clip in clips:
        other = clip.motion
        if (other.skeleton, other.units) != (first.skeleton, first.units) or not same_rate(
            other.fps, first.fps
        ):
            raise ValueError(
                f"{clip.name} and {clips[0].name} differ in skeleton, frame rate or units; windows need one "
                "of each. Pass the clips through implicitmotion.data.unify first."
            )
