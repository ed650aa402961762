"""Clips divided for training, validation and test, with the rules for scoring them."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch

from implicitmotion.data.clips import Clip, load_clips, name_some, unify
from implicitmotion.data.mixed_rigs import humanoid_clips
from implicitmotion.data.protocols import (
    BENCHMARKS,
    OWN_DATA,
    Protocol,
    first_predicted_frames,
    load_benchmark,
)
from implicitmotion.data.rigs import JointMapping
from implicitmotion.data.selection import JointSelection, select_joints
from implicitmotion.data.skeleton import Skeleton
from implicitmotion.data.splits import refuse_leaks, split_clips
from implicitmotion.data.windows import Windows, gap_free


@dataclass(frozen=True, repr=False)
class Dataset:
    """Three splits of clips, all on `skeleton`, at `fps` and in `units`. A split may be empty.

    A model needs to predict only `joints.predicted`. Its score covers every joint.
    """

    train: tuple[Clip, ...]
    validation: tuple[Clip, ...]
    test: tuple[Clip, ...]
    skeleton: Skeleton
    fps: float
    units: str | None
    protocol: Protocol
    joints: JointSelection

    def __repr__(self) -> str:
        return (
            f"Dataset({self.protocol.name}: {len(self.train)} train, {len(self.validation)} validation and "
            f"{len(self.test)} test clips, {len(self.skeleton)} joints at {self.fps:g} Hz)"
        )

    def count_train_windows(self, length: int) -> int:
        """How many gap-free stretches of `length` frames the training clips hold."""
        return sum(
            int(gap_free(clip.motion, length).sum()) for clip in self.train if len(clip.motion) >= length
        )

    def train_windows(self, past: int, future: int) -> Windows:
        """Every gap-free training window, on the predicted joints. Raises ValueError if there is none."""
        return self.windows("train", past, future, self.joints.predicted)

    def test_windows(self, past: int, future: int, test_set: str = "all") -> Windows:
        """The windows of one of the protocol's test sets, on all joints."""
        if str(test_set) not in self.protocol.test_sets:
            raise ValueError(
                f"There is no test set {test_set!r} for {self.protocol.name} data; choose from "
                f"{', '.join(self.protocol.test_sets)}."
            )
        if test_set == "all":
            return self.windows("test", past, future)
        drawn = first_predicted_frames(self.test, self.protocol.name, int(test_set))
        return self.windows("test", past, future, starts=[[t - past for t in frames] for frames in drawn])

    def windows(
        self,
        split: str,
        past: int,
        future: int,
        joints: Sequence[int] | None = None,
        starts: Sequence[Sequence[int]] | None = None,
    ) -> Windows:
        """The windows of "train", "validation" or "test". If there is none, a ValueError says why."""
        clips: tuple[Clip, ...] = getattr(self, split)
        if not clips:
            raise ValueError(f"The data has no {split} clips; give the folder that holds all its splits.")
        windows = Windows(clips, past, future, joints, starts)
        if len(windows):
            return windows
        if windows.skipped:
            missing = torch.stack([clip.motion.gaps.sum(0) for clip in clips]).sum(0).tolist()
            worst = sorted(zip(missing, self.skeleton.names, strict=True), reverse=True)
            raise ValueError(
                f"All {windows.skipped} {split} windows touch a gap, most often in "
                f"{name_some([name for count, name in worst if count])}. Fill or remove those markers."
            )
        raise ValueError(
            f"The longest {split} clip has {max(len(clip.motion) for clip in clips)} frames at {self.fps:g} "
            f"Hz, but a window needs {past} + {future}. Use longer clips, or a shorter --past or --future."
        )


def load_dataset(
    path: str | os.PathLike[str],
    protocol: str | None = None,
    *,
    fps: float | None = None,
    validate: bool = False,
    angles: bool = False,
    rate: float | None = None,
    window: int | None = None,
    humanoid: bool = False,
    mapping: JointMapping | None = None,
) -> Dataset:
    """Load a benchmark, or a file or folder of one's own clips.

    Args:
        protocol: "cmu", "h36m" or "3dpw"; None for own data.
        fps: the frame rate of files that state none.
        validate: hold out take 5 of each CMU action. All other data has a validation split anyway.
        angles: give CMU's or Human3.6M's exponential maps in place of positions, with units "rad".
        rate: the rate to which own clips are resampled; by default their median.
        window: past + future, so that own clips held out for validation are long enough; 35 by default.
        humanoid: bring own clips of any mix of rigs to `HUMANOID`, as `humanoid_clips` does.
        mapping: with `humanoid`, the rigs' names for joints that are not found without help.

    Raises:
        ValueError: if a file is malformed, skeletons differ, or one take is on both sides of a split.
    """
    if mapping is not None and (protocol is not None or not humanoid):
        raise ValueError(
            "A mapping names the humanoid joints of your own clips; add --humanoid, with no protocol."
        )
    if protocol is None:
        if angles:
            raise ValueError("Joint angles come from the benchmarks' files; add --protocol cmu or h36m.")
        rules, joints = OWN_DATA, None
        clips = humanoid_clips(load_clips(path, fps), mapping) if humanoid else load_clips(path, fps)
        splits = split_clips(unify(clips, rate), window or rules.past + rules.future)
    elif protocol not in BENCHMARKS:
        raise ValueError(f"There is no protocol {protocol!r}; choose from {', '.join(BENCHMARKS)}.")
    elif rate is not None:
        raise ValueError(f"The {protocol} protocol fixes the rate at {BENCHMARKS[protocol].fps:g} Hz.")
    else:
        splits = load_benchmark(path, BENCHMARKS[protocol], fps=fps, validate=validate, angles=angles)
        rules = _describe(protocol, splits["test"], angles)
        joints = None if angles else BENCHMARKS[protocol].joints
    refuse_leaks(splits)
    motions = [clip.motion for clips in splits.values() for clip in clips]
    return Dataset(
        tuple(splits["train"]),
        tuple(splits["validation"]),
        tuple(splits["test"]),
        motions[0].skeleton,
        motions[0].fps,
        motions[0].units,
        rules,
        joints or select_joints(motions, copies=not angles),
    )


def _describe(name: str, test: Sequence[Clip], angles: bool) -> Protocol:
    """The benchmark's protocol, saying where this data departs from the published tables."""
    benchmark = BENCHMARKS[name]
    description = benchmark.protocol.description
    if angles:
        description += " Scored by mean angle error, in radians."
    if 0 < (present := len({clip.action for clip in test})) < len(benchmark.actions):
        description += f" Only {present} of its {len(benchmark.actions)} actions are here."
    return replace(benchmark.protocol, description=description)
