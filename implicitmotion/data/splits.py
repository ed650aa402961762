"""Dividing clips between training, validation and test, with no take on two sides."""

import math
import random
import warnings
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import PurePath

import torch

from implicitmotion.data.clips import Clip, name_some
from implicitmotion.data.windows import gap_free

SPLITS = ("train", "validation", "test")
_FOLDERS = {name: name for name in SPLITS} | {
    "training": "train",
    "val": "validation",
    "valid": "validation",
    "testing": "test",
}
_VALIDATION_SHARE = 0.15


def split_of(folder: str) -> str | None:
    """The split that a folder's name stands for, if any."""
    return _FOLDERS.get(folder.lower())


def split_clips(clips: Sequence[Clip], window: int) -> dict[str, list[Clip]]:
    """Follow train, val and test folders; where there is no val, hold some training clips out.

    Only clips with a gap-free stretch of `window` frames are held out. The choice is the same in every run.
    """
    splits = _by_folder(clips)
    if not splits["validation"]:
        splits["train"], splits["validation"] = _hold_out(_without_copies(splits["train"]), window)
    return splits


def held_out_clips(clips: Sequence[Clip]) -> tuple[list[Clip], str | None]:
    """The clips to score, and their split: the test folder's, or else the validation folder's.

    Where no folder names a split, they are all the clips, and the split is None.
    """
    splits = _by_folder(clips)
    refuse_leaks(splits)
    if split := next((split for split in ("test", "validation") if splits[split]), None):
        return splits[split], split
    if named := [clip.name for clip in clips if _split_named_by(clip)]:
        raise ValueError(
            f"There are training clips ({name_some(named, 3)}) but no test or val folder. "
            "To score training clips on purpose, give their own folder."
        )
    return list(clips), None


def _split_named_by(clip: Clip) -> str | None:
    """The split of the outermost of a clip's folders that names one."""
    return next(filter(None, map(split_of, PurePath(clip.name).parts[:-1])), None)


def _by_folder(clips: Sequence[Clip]) -> dict[str, list[Clip]]:
    """Clips outside any folder that names a split are for training."""
    splits: dict[str, list[Clip]] = {split: [] for split in SPLITS}
    for clip in clips:
        splits[_split_named_by(clip) or "train"].append(clip)
    return splits


def _hold_out(clips: list[Clip], window: int) -> tuple[list[Clip], list[Clip]]:
    usable = [clip for clip in clips if gap_free(clip.motion, window).any()]
    if len(usable) == 1:
        return _cut_in_two(usable[0], window)
    random.Random(0).shuffle(usable)
    # Only the shorter clips may go, so that one long take among short ones is always trained on.
    frames = sum(len(clip.motion) for clip in usable)
    short = [clip for clip in usable if len(clip.motion) <= frames / 2]
    held = short[: max(1, round(_VALIDATION_SHARE * len(usable)))]
    names = {clip.name for clip in held}
    return [clip for clip in clips if clip.name not in names], [clip for clip in clips if clip.name in names]


def _cut_in_two(clip: Clip, window: int) -> tuple[list[Clip], list[Clip]]:
    """A lone clip gives its end to validation. The two parts share no frame."""
    starts = gap_free(clip.motion, window).nonzero().flatten().tolist()
    cut = max(starts[0] + window, min(starts[-1], round((1 - _VALIDATION_SHARE) * len(clip.motion))))
    if cut > starts[-1]:
        warnings.warn(f"{clip.name} is too short to give a part to validation.", stacklevel=2)
        return [clip], []
    return (
        [Clip(f"{clip.name} (before frame {cut})", clip.action, clip.motion.crop(0, cut))],
        [Clip(f"{clip.name} (from frame {cut})", clip.action, clip.motion.crop(cut))],
    )


def _without_copies(clips: list[Clip]) -> list[Clip]:
    copies = {second.name: first.name for first, second in _same_takes(clips)}
    if copies:
        listed = name_some([f"{copy} = {original}" for copy, original in copies.items()])
        warnings.warn(f"Using each of these repeated takes once: {listed}.", stacklevel=2)
    return [clip for clip in clips if clip.name not in copies]


def refuse_leaks(splits: Mapping[str, Sequence[Clip]]) -> None:
    """Raise ValueError if one take, under any name or format, is on two sides of a split."""
    side = {id(clip): split for split, clips in splits.items() for clip in clips}
    leaks = [
        f"{first.name} ({side[id(first)]}) = {second.name} ({side[id(second)]})"
        for first, second in _same_takes([clip for clips in splits.values() for clip in clips])
        if side[id(first)] != side[id(second)]
    ]
    if leaks:
        raise ValueError(
            f"The same take is on both sides of a split, which would flatter any score: "
            f"{name_some(leaks, 16)}. Remove or replace one file of each pair."
        )


def _same_takes(clips: Sequence[Clip]) -> Iterator[tuple[Clip, Clip]]:
    """Each clip that repeats an earlier one, with the first such.

    A repeat differs by no more than rounding: a thousandth of how far its joints travel.
    """
    from scipy.spatial import KDTree

    by_shape = defaultdict(list)
    for clip in clips:
        if len(clip.motion):
            by_shape[clip.motion.positions.shape].append(clip)
    for (frames, *_), group in by_shape.items():
        if len(group) == 1:
            continue
        # Three frames of each, in a tree, rule out nearly every pair without comparing it.
        moments = [frames // 4, frames // 2, frames - 1]
        samples = (
            torch.stack([c.motion.positions[moments].cpu() for c in group]).nan_to_num(0, 0, 0).flatten(1)
        )
        tree = KDTree(samples.numpy())
        for index, clip in enumerate(group):
            positions = clip.motion.positions
            tolerance = 1e-3 * float((positions - positions.nanmean(0)).nan_to_num(0, 0, 0).abs().max())
            near = tree.query_ball_point(tree.data[index], tolerance, p=math.inf, return_sorted=True)
            for other in (group[earlier] for earlier in near if earlier < index):
                if torch.allclose(
                    other.motion.positions.to(positions), positions, 0, tolerance, equal_nan=True
                ):
                    yield other, clip
                    break
