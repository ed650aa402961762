"""Clips of many rigs and sources, brought to `HUMANOID` for one model to train on."""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import PurePath

from implicitmotion.data.clips import Clip, name_some
from implicitmotion.data.motion import Motion
from implicitmotion.data.rigs import JointMapping, read_mapping, to_humanoid
from implicitmotion.data.rigs.humanoid import ANKLES, HIPS, KNEES
from implicitmotion.data.splits import split_of

# Legs that differ by more than this factor are taken to be in different units.
_ANOTHER_UNIT = 1.5


def humanoid_clips(clips: Sequence[Clip], mapping: JointMapping | None = None) -> tuple[Clip, ...]:
    """The clips on `HUMANOID`'s fourteen joints, whatever their rigs.

    Each entry of `mapping` applies to the rigs that have the joints that it names. A clip's action becomes
    its source: its outermost folder that is not a split's. If any clip states no unit, none is kept, and
    clips far from the median size are scaled to it, so that each counts alike in a loss.
    """
    given = mapping if isinstance(mapping, Mapping) else read_mapping(mapping) if mapping else {}
    entries = {joint: [to] if isinstance(to, str) else to for joint, to in given.items()}
    unused, converted = set(entries), []
    for clip in clips:
        names = set(clip.motion.skeleton.names)
        own = {joint: points for joint, points in entries.items() if names.issuperset(points)}
        unused -= set(own)
        try:
            motion = to_humanoid(clip.motion, own)
        except ValueError as error:
            raise ValueError(f"{clip.name}: {error}") from error
        folders = (folder for folder in PurePath(clip.name).parts[:-1] if split_of(folder) is None)
        converted.append(Clip(clip.name, next(folders, clip.action), motion))
    if unused:
        listed = name_some([f"{' + '.join(entries[joint])} (for {joint})" for joint in sorted(unused)])
        raise ValueError(f"No clip has the mapping's {listed}. Check its spelling.")
    return tuple(converted) if all(clip.motion.units for clip in converted) else _to_one_size(converted)


def _to_one_size(clips: Sequence[Clip]) -> tuple[Clip, ...]:
    legs = [_leg_length(clip.motion) for clip in clips]
    usual = statistics.median_low([leg for leg in legs if leg > 0] or [1.0])
    scaled = []
    for clip, leg in zip(clips, legs, strict=True):
        apart = leg > 0 and not 1 / _ANOTHER_UNIT < usual / leg < _ANOTHER_UNIT
        positions = clip.motion.positions * (usual / leg if apart else 1)
        scaled.append(replace(clip, motion=replace(clip.motion, positions=positions, units=None)))
    return tuple(scaled)


def _leg_length(motion: Motion) -> float:
    """The median length of a thigh or a shin; NaN if none was seen."""
    bones = motion.positions[:, HIPS + KNEES] - motion.positions[:, KNEES + ANKLES]
    return float(bones.norm(dim=-1).nanmedian())
