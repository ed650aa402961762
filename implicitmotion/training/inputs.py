"""Matching data to a model."""

import os
import warnings
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from implicitmotion.data import (
    OWN_DATA,
    Clip,
    Dataset,
    JointSelection,
    Motion,
    Windows,
    humanoid_clips,
    load_clips,
    load_dataset,
    select_joints,
    unify,
)
from implicitmotion.data.clips import name_some
from implicitmotion.data.motion import same_rate
from implicitmotion.data.origin import far_origin
from implicitmotion.data.rigs import JointMapping, find_joints, match_joints, turn, up_axis
from implicitmotion.data.splits import SPLITS, held_out_clips, refuse_leaks, split_clips
from implicitmotion.models.forecaster import Forecaster
from implicitmotion.models.retarget import Retarget

Data = Dataset | str | os.PathLike[str] | Motion | Sequence[Motion | Clip]


def as_clips(motions: Motion | Sequence[Motion | Clip]) -> list[Clip]:
    motions = [motions] if isinstance(motions, Motion) else motions
    if not len(motions) or not all(isinstance(motion, Motion | Clip) for motion in motions):
        raise ValueError("expected a Dataset, a path, a Motion or a list of Motions as the data")
    return [one if isinstance(one, Clip) else Clip(f"clip {i}", "all", one) for i, one in enumerate(motions)]


def as_dataset(data: Data, window: int, rate: float | None = None, *, humanoid: bool = False) -> Dataset:
    """`data` split for training on windows of `window` frames. The keywords are `load_dataset`'s."""
    if isinstance(data, Dataset):
        return data
    if isinstance(data, str | os.PathLike):
        return load_dataset(data, window=window, rate=rate, humanoid=humanoid)
    clips = unify(humanoid_clips(as_clips(data)) if humanoid else as_clips(data), rate)
    splits, first = split_clips(clips, window), clips[0].motion
    refuse_leaks(splits)
    train, validation, test = (tuple(splits[name]) for name in ("train", "validation", "test"))
    joints = select_joints([clip.motion for clip in clips])
    return Dataset(train, validation, test, first.skeleton, first.fps, first.units, OWN_DATA, joints)


def upright(dataset: Dataset, model: Forecaster) -> tuple[Dataset, str | None]:
    """`dataset` turned to the up axis of a model that does not follow rotations, and that axis.

    A model that has none yet takes the commonest among the training clips.
    """
    if model.equivariant or model.angles:
        return dataset, None
    splits: dict[str, Any] = {split: getattr(dataset, split) for split in SPLITS}
    axes = {id(clip): up_axis(clip.motion) for clips in splits.values() for clip in clips}
    found = Counter(filter(None, (axes[id(clip)] for clip in dataset.train)))
    up = model.up_axis or max(found, key=found.__getitem__, default=None)
    if up is None or dataset.protocol.name != OWN_DATA.name:  # A benchmark is scored as it is.
        return dataset, up

    def turned(clip: Clip) -> Clip:
        positions = clip.motion.positions
        rotation = turn(axes[id(clip)] or up, up).to(positions)
        return replace(clip, motion=replace(clip.motion, positions=positions @ rotation))

    if names := [c.name for clips in splits.values() for c in clips if axes[id(c)] not in (None, up)]:
        warnings.warn(f"Turned {name_some(names)} so that {up} is up, as {model.name} needs.", stacklevel=3)
        splits = {split: tuple(map(turned, clips)) for split, clips in splits.items()}
    return replace(dataset, **splits), up


def check_kind(model: Forecaster | type[Forecaster], angles: bool) -> None:
    """Refuse joint angles to an equivariant model."""
    if angles and model.equivariant:
        raise ValueError(
            f"{model.name} is equivariant: it treats each joint's three numbers as a position that turns and "
            "shifts with the body, which joint angles do not. Use --model progressive for angles."
        )


def model_joints(model: Forecaster, dataset: Dataset) -> list[int]:
    """The data's index for each of the model's joints, once the two are known to fit."""
    angles = dataset.units == "rad"
    check_kind(model, angles)
    if angles != model.angles:
        given, expected = ("angles", "positions") if angles else ("positions", "angles")
        raise ValueError(f"the data holds joint {given}, but the model was built for {expected}")
    if model.fps is not None and not same_rate(model.fps, dataset.fps):
        raise ValueError(
            f"the model was trained at {model.fps:g} Hz, but the data is at {dataset.fps:g} Hz; "
            "use a model and data of one rate"
        )
    return match_joints(model.skeleton, dataset.skeleton)


def training_windows(model: Forecaster, dataset: Dataset, future: int) -> Windows:
    """The training windows on the model's joints, with clips in map coordinates moved to the origin."""
    centred = replace(dataset, train=tuple(map(_near_origin, dataset.train)))
    windows = centred.windows("train", model.past, future, model_joints(model, dataset))
    windows.skeleton = model.skeleton  # Whose names say which joints are each other's mirror image.
    return windows


def _near_origin(clip: Clip) -> Clip:
    motion, origin = clip.motion, far_origin(clip.motion.positions)
    return (
        clip if origin is None else replace(clip, motion=replace(motion, positions=motion.positions - origin))
    )


def joint_weights(model: Forecaster, dataset: Dataset) -> Tensor:
    """How many of the data's joints each of the model's stands for, relative to their mean."""
    joints = model_joints(model, dataset)
    sources = [source for copy, source in dataset.joints.copied if copy not in joints]
    counts = torch.tensor([1.0 + sources.count(joint) for joint in joints])
    return counts / counts.mean()


def own_test_set(
    model: Forecaster | str,
    data: str | os.PathLike[str] | Motion | Sequence[Motion | Clip],
    fps: float | None,
    mapping: JointMapping | None,
) -> Dataset:
    """One's own clips as a test set, on the model's joints and at its rate."""
    clips, split = (
        held_out_clips(load_clips(data, fps))
        if isinstance(data, str | os.PathLike)
        else (as_clips(data), None)
    )
    rules = (
        replace(OWN_DATA, description=f"{OWN_DATA.description} The {split} clips only.")
        if split
        else OWN_DATA
    )
    if isinstance(model, Forecaster):
        clips = [_on_model_joints(clip, model, mapping) for clip in clips]
        rules = replace(rules, description=rules.description.replace("all joints", "the model's joints"))
    test = unify(clips, None if isinstance(model, str) else model.fps)
    first = test[0].motion
    return Dataset(
        (), (), test, first.skeleton, first.fps, first.units, rules, JointSelection(len(first.skeleton))
    )


def _on_model_joints(clip: Clip, model: Forecaster, mapping: JointMapping | None) -> Clip:
    motion = clip.motion
    try:
        positions = find_joints(model.skeleton, motion, mapping).take(motion.positions)
        Retarget(model, motion, None, mapping).check_root(motion.positions[None])
    except ValueError as error:
        raise ValueError(f"{clip.name}: {error}") from error
    return replace(clip, motion=Motion(positions, motion.fps, model.skeleton, motion.units))
