"""Biovision hierarchy (BVH) files: a tree of joints, then one row of channel values for each frame."""

import warnings
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

import numpy as np
import torch

from implicitmotion.data.formats.clock import require_rate, undo_rounding
from implicitmotion.data.formats.euler import euler_rotations
from implicitmotion.data.formats.limits import check_depth, check_size
from implicitmotion.data.formats.markers import distinct
from implicitmotion.data.formats.rows import Rows
from implicitmotion.data.formats.text import TITLE_LINES, Lines, open_lines, quote
from implicitmotion.data.kinematics import forward_kinematics
from implicitmotion.data.motion import Motion
from implicitmotion.data.skeleton import Skeleton

_CHANNELS = {axis + kind for axis in "XYZ" for kind in ("position", "rotation")}
_POSES_AT_ONCE = 2**16  # frames x joints


@dataclass(frozen=True, eq=False)
class BvhSource:
    """A BVH file as written, with one entry for each joint of its `Motion`, end sites included.

    Attributes:
        skeleton: the joints in the file's order. The end site under joint `Head` is called `Head_end`.
        offsets: (J, 3) each joint's OFFSET.
        channels: each joint's channel names, such as ("Zrotation", "Xrotation", "Yrotation").
        end_sites: whether each joint is an End Site.
        values: (T, C) all joints' channels side by side; angles are in degrees.
    """

    skeleton: Skeleton
    offsets: np.ndarray
    channels: tuple[tuple[str, ...], ...]
    end_sites: tuple[bool, ...]
    values: np.ndarray

    def local_transforms(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Rotations (T, J, 3, 3) and offsets (T, J, 3) in each parent's frame, for (T, C) channel values.

        A position channel replaces that coordinate of the joint's OFFSET.
        """
        offsets = np.tile(self.offsets, (len(values), 1, 1))
        turns, start = [], 0
        for joint, channels in enumerate(self.channels):
            axes, columns = "", []
            for column, channel in enumerate(channels, start):
                if channel.endswith("position"):
                    offsets[:, joint, "XYZ".index(channel[0])] = values[:, column]
                else:
                    axes += channel[0]
                    columns.append(column)
            turns.append((axes, columns))
            start += len(channels)
        return euler_rotations(values, turns), offsets

    def positions(self) -> torch.Tensor:
        """(T, J, 3) float32 joint positions."""
        positions = torch.from_numpy(np.empty((len(self.values), len(self.skeleton), 3), np.float32))
        step = max(1, _POSES_AT_ONCE // len(self.skeleton))
        for start in range(0, len(self.values), step):
            rotations, offsets = map(
                torch.from_numpy, self.local_transforms(self.values[start : start + step])
            )
            positions[start : start + step] = forward_kinematics(rotations, offsets, self.skeleton)
        return positions


def read_bvh(path: Path, fps: float | None) -> Motion:
    """Read every frame and joint. BVH states no unit."""
    with open_lines(path) as lines:
        source = _read_hierarchy(_Words(lines))
        frames = lines.to_count(_read_field(lines, "Frames"), "Frames")
        check_size(path, frames, len(source.skeleton), lines.number)
        frame_time = lines.to_float(_read_field(lines, "Frame Time"), "Frame Time")
        if frame_time and frame_time < 1e-6:
            raise lines.error(f"expected the seconds between frames as Frame Time, found {frame_time:g}.")
        rate = require_rate(path, frame_time and undo_rounding(1 / frame_time), fps)
        rows = Rows(lines, None, sum(map(len, source.channels)), len(source.skeleton))
        source = replace(
            source, values=np.concatenate([block.astype(np.float32) for block, _ in rows.read()])
        )
        count = f"the header announces {frames} frames, but there are {len(source.values)}"
        if len(source.values) < frames:
            raise lines.error(f"{count}; the file seems truncated. If it is whole, correct Frames.")
        if len(source.values) > frames:
            warnings.warn(f"{path}: {count}; all were read.", stacklevel=2)
    return Motion(source.positions(), rate, source.skeleton, source=source)


def _read_field(lines: Lines, name: str) -> str:
    line = lines.expect(f"'{name}:'")
    label, _, value = line.partition(":")
    if "".join(label.split()).lower() != name.replace(" ", "").lower():
        raise lines.error(f"expected '{name}:', found {quote(line)}.")
    return value


class _Words:
    """The hierarchy word by word, since exporters break its lines in different places."""

    def __init__(self, lines: Lines) -> None:
        self.lines = lines
        self._left: list[str] = []  # the rest of the current line, last word first

    def skip_title(self) -> None:
        for line in islice(self.lines, TITLE_LINES):
            keyword, *rest = line.split() or [""]
            if keyword.upper() == "HIERARCHY":
                self._left = rest[::-1]
                return
        raise self.lines.error("expected HIERARCHY at the top; this is no BVH file.", line=1)

    def take(self, what: str) -> str:
        while not self._left:
            line = self.lines.expect(what)
            if not line.lstrip().startswith(("#", "//")):
                self._left = line.split()[::-1]
        return self._left.pop()

    def expect(self, keyword: str) -> None:
        if (word := self.take(keyword)).upper() != keyword:
            raise self.lines.error(f"expected {keyword}, found {quote(word)}.")

    def take_name(self) -> str:
        """The words up to and including an opening brace; a name may contain spaces."""
        words = []
        while self._left and self._left[-1] != "{":
            words.append(self._left.pop())
        if words and words[-1].endswith("{"):
            words[-1] = words[-1][:-1]
        else:
            self.expect("{")
        return self.lines.to_name(" ".join(words))


@dataclass
class _Joint:
    name: str
    parent: int
    end_site: bool
    offset: list[float] | None = None
    channels: tuple[str, ...] | None = None


def _read_hierarchy(words: _Words) -> BvhSource:
    lines = words.lines
    words.skip_title()
    joints: list[_Joint] = []
    open_joints: list[int] = []
    while (word := words.take("the rest of the hierarchy")).upper() != "MOTION" or open_joints or not joints:
        keyword = word.upper()
        current = joints[open_joints[-1]] if open_joints else None
        if keyword in (("JOINT", "END") if current else ("ROOT",)):
            name = words.take_name()
            if current and keyword == "END":
                name = f"{current.name}_end"
            joints.append(_Joint(name or "joint", open_joints[-1] if current else -1, keyword == "END"))
            open_joints.append(len(joints) - 1)
            check_size(lines.path, 0, len(joints), lines.number)
            check_depth(lines.path, len(open_joints) - 1, lines.number)
        elif current and keyword == "OFFSET" and current.offset is None:
            current.offset = [lines.to_float(words.take("an offset"), "OFFSET") for _ in range(3)]
        elif (
            current
            and keyword == "CHANNELS"
            and current.channels is None
            and open_joints[-1] == len(joints) - 1
        ):
            current.channels = _read_channels(words)
        elif current and keyword == "}":
            if current.offset is None:
                raise lines.error(f"joint {quote(current.name)} has no OFFSET.")
            open_joints.pop()
        else:
            expected = f"JOINT, End Site or }} in {quote(current.name)}" if current else "ROOT or MOTION"
            raise lines.error(f"expected {expected}, found {quote(word)}.")

    # Named joints come first, so that one really called Head_end keeps its name.
    order = sorted(range(len(joints)), key=lambda joint: joints[joint].end_site)
    names = dict(zip(order, distinct([joints[joint].name for joint in order]), strict=True))
    return BvhSource(
        Skeleton([names[joint] for joint in range(len(joints))], [joint.parent for joint in joints]),
        np.array([joint.offset for joint in joints]),
        tuple(joint.channels or () for joint in joints),
        tuple(joint.end_site for joint in joints),
        np.empty((0, 0)),
    )


def _read_channels(words: _Words) -> tuple[str, ...]:
    channels: list[str] = []
    count = words.lines.to_count(words.take("the number of channels"), "CHANNELS")
    for _ in range(count):
        channel = words.take("a channel's name").capitalize()
        if channel not in _CHANNELS or channel in channels:
            raise words.lines.error(
                f"expected {count} different channels out of Xposition to Zrotation, found {quote(channel)}."
            )
        channels.append(channel)
    return tuple(channels)
