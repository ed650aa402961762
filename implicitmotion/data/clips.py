"""Named clips: finding them in folders, and bringing them to one skeleton, rate and unit."""

import os
import statistics
import warnings
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from implicitmotion.data.calibration import calibration_frames
from implicitmotion.data.formats import EXTENSIONS, NotMotionError, read_people
from implicitmotion.data.formats.files import rate_conflict
from implicitmotion.data.motion import Motion, same_rate
from implicitmotion.data.origin import far_origin, stray_points
from implicitmotion.data.skeleton import Skeleton


@dataclass(frozen=True)
class Clip:
    """A motion, its file's name within a data set, and the action under which it is scored."""

    name: str
    action: str
    motion: Motion


def find_files(path: str | os.PathLike[str], extensions: Collection[str]) -> dict[str, Path]:
    """The files with these extensions at any depth under `path`, by relative name, or that one file."""
    root = Path(path)
    if not root.exists():
        raise FileNotFoundError(f"{root} does not exist; expected a motion file or a folder of them.")
    if not root.is_dir():
        return {root.name: root}
    found, visited = {}, set()
    for folder, subfolders, names in os.walk(root, followlinks=True):
        # Links are followed, as data sets are often assembled from them, but never back into an ancestor.
        real = os.path.realpath(folder)
        if any((real, ancestor) in visited for ancestor in Path(folder).parents):
            subfolders.clear()
            continue
        visited.add((real, Path(folder)))
        subfolders[:] = [name for name in subfolders if not name.startswith((".", "__MACOSX"))]
        for file in (Path(folder, name) for name in names if not name.startswith((".", "~$"))):
            if file.suffix.lower() in extensions:
                found[file.relative_to(root).as_posix()] = file
    return dict(sorted(found.items()))


def load_clips(path: str | os.PathLike[str], fps: float | None = None) -> tuple[Clip, ...]:
    """Every clip in a file or under a folder, less any leading calibration pose.

    Each keeps its own skeleton, rate and unit; see `unify`. `fps` is for files that state no rate.
    Tables of something else, such as forces, are passed over with a warning.
    """
    # Beside other motion files, .txt and .pkl files are notes and caches.
    files = find_files(path, EXTENSIONS - {".txt", ".pkl"}) or find_files(path, EXTENSIONS)
    if not files:
        raise ValueError(f"{path} holds no motion file; expected any of {', '.join(sorted(EXTENSIONS))}.")
    clips, others = [], {}
    for name, file in files.items():
        try:
            people = read_people(file, fps)
        except NotMotionError as error:
            others[name] = error
            continue
        for label, motion in label_people(name, people):
            skip = calibration_frames(motion)
            clips.append(Clip(label, "all", motion.crop(skip) if skip else motion))
    if not clips:
        raise next(iter(others.values()))
    if others:
        warnings.warn(f"Passed over {name_some(list(others))}: no positions were found there.", stacklevel=2)
    if all(conflicts := [rate_conflict(clip.motion, fps) for clip in clips]):
        warnings.warn(f"{clips[0].name}: {conflicts[0]}; each file's own is used.", stacklevel=2)
    return tuple(clips)


def label_people(name: str, people: Sequence[Motion]) -> list[tuple[str, Motion]]:
    """A name for each motion of one file."""
    return [(name if len(people) == 1 else f"{name} (person {i})", one) for i, one in enumerate(people)]


def name_some(names: Sequence[str], limit: int = 5) -> str:
    """A list short enough for a message."""
    return ", ".join(names[:limit]) + (f" and {len(names) - limit} more" if len(names) > limit else "")


def unify(clips: Sequence[Clip], rate: float | None = None) -> tuple[Clip, ...]:
    """The clips on one skeleton, in their commonest unit, and resampled to `rate` or their median rate.

    Joints may come in any order. Markers that are missing throughout every clip are dropped, and a stray
    value such as 999999999 becomes a gap. Positions are float32, unless map coordinates need float64.
    """
    skeleton, units = _common_skeleton(clips), _common_units(clips)
    if rate is None:
        rate = statistics.median_low(clip.motion.fps for clip in clips)
    clips = [_without_strays(clip) for clip in clips]
    far = any(far_origin(clip.motion.positions) is not None for clip in clips)
    motions = []
    for clip in clips:
        motion = clip.motion if clip.motion.skeleton == skeleton else clip.motion.subset(skeleton.names)
        motion = motion if units is None else motion.to_units(units)
        positions = (motion if same_rate(motion.fps, rate) else motion.resample(rate)).positions
        motions.append(Motion(positions.double() if far else positions.float(), rate, skeleton, units))

    unseen = torch.stack([motion.gaps.all(0) for motion in motions]).all(0).tolist()
    if any(unseen) and not all(unseen):
        lost = [name for name, missing in zip(skeleton.names, unseen, strict=True) if missing]
        warnings.warn(f"Left out {name_some(lost)}: missing in every frame.", stacklevel=2)
        motions = [motion.subset(name for name in skeleton.names if name not in lost) for motion in motions]
    return tuple(replace(clip, motion=motion) for clip, motion in zip(clips, motions, strict=True))


def _without_strays(clip: Clip) -> Clip:
    motion, stray = clip.motion, stray_points(clip.motion.positions)
    if stray is None:
        return clip
    frame, joint = stray.nonzero()[0].tolist()
    warnings.warn(
        f"{clip.name} has {int(stray.sum())} point(s) over a thousand body sizes from the body, first "
        f"{motion.skeleton.names[joint]} in frame {frame}; they count as gaps.",
        stacklevel=2,
    )
    return replace(
        clip, motion=replace(motion, positions=motion.positions.masked_fill(stray[..., None], torch.nan))
    )


def _bones(skeleton: Skeleton) -> dict[str, str | None]:
    pairs = zip(skeleton.names, skeleton.parents, strict=True)
    return {name: skeleton.names[parent] if parent >= 0 else None for name, parent in pairs}


def _common_skeleton(clips: Sequence[Clip]) -> Skeleton:
    counts = Counter(clip.motion.skeleton for clip in clips)
    common = counts.most_common(1)[0][0]
    # A table has no tree, so it takes that of other clips with the same joints.
    trees = [other for other in counts if set(other.names) == set(common.names) and max(other.parents) >= 0]
    common = max(trees, key=counts.__getitem__, default=common)
    expected, complaints = _bones(common), []
    for skeleton in counts:
        found = _bones(skeleton)
        differences = {
            "lacks": [name for name in expected if name not in found],
            "adds": [name for name in found if name not in expected],
            "has another parent for": [
                name
                for name in (found if max(skeleton.parents) >= 0 else ())
                if expected.get(name, found[name]) != found[name]
            ],
        }
        if how := "; ".join(f"{verb} {name_some(names, 3)}" for verb, names in differences.items() if names):
            names = [clip.name for clip in clips if clip.motion.skeleton == skeleton]
            complaints.append(f"{name_some(names, 10)} ({how})")
    if complaints:
        reference = next(clip.name for clip in clips if clip.motion.skeleton == common)
        raise ValueError(
            f"These clips' skeletons differ from that of {reference} ({len(common)} joints): "
            f"{name_some(complaints, 20)}. Keep one skeleton to a folder."
        )
    return common


def _common_units(clips: Sequence[Clip]) -> str | None:
    stated = Counter(clip.motion.units for clip in clips if clip.motion.units is not None)
    if not stated:
        return None
    if silent := [clip.name for clip in clips if clip.motion.units is None]:
        warnings.warn(
            f"No unit is stated in {name_some(silent)}, unlike in other clips. Every clip keeps its own "
            "unit, and errors are in those units.",
            stacklevel=3,
        )
        return None
    return stated.most_common(1)[0][0]
