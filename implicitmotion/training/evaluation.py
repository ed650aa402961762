"""`evaluate`: choosing the windows on which a model is scored."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from implicitmotion.data import (
    OWN_DATA,
    Clip,
    Dataset,
    JointSelection,
    Motion,
    Protocol,
    Windows,
    load_clips,
    load_dataset,
    unify,
)
from implicitmotion.data.rigs import JointMapping, match_joints
from implicitmotion.models import BASELINES, Forecaster, load
from implicitmotion.training.inputs import Data, as_clips
from implicitmotion.training.report import Report
from implicitmotion.training.scoring import score, scored_joints


def evaluate(
    model: Forecaster | str | os.PathLike[str],
    data: Data,
    protocol: str | None = None,
    *,
    test_set: str = "all",
    past: int | None = None,
    future: int | None = None,
    fps: float | None = None,
    angles: bool = False,
    mapping: JointMapping | None = None,
) -> Report:
    """Score a model beside the zero- and constant-velocity baselines, on the same windows and joints.

    Args:
        model: a model, anything that `load` takes, or a baseline's name.
        data: a `Dataset`, whose test split is scored; `Motion`s; or a file or folder. Of a folder with
            `train` and `test` subfolders, only `test` is scored. Own clips are brought to the model's rate
            and scored on the joints that match its own.
        protocol, test_set: a benchmark's name, and its choice of test windows.
        past, future: the window, for a baseline; by default the protocol's. A model has its own.
        fps: the rate of files that state none.
        angles: score a baseline on a benchmark's joint angles.
        mapping: the clips' names for joints that do not match the model's.
    """
    scored = model if isinstance(model, Forecaster) or model in BASELINES else load(model)
    assert isinstance(scored, Forecaster | str)
    if isinstance(scored, Forecaster):
        if past not in (None, scored.past) or (future or 0) > scored.future:
            raise ValueError(
                f"the model takes {scored.past} frames and gives {scored.future}, so it cannot be scored "
                f"on {past or scored.past} and {future or scored.future}; leave --past and --future out"
            )
        past, future = scored.past, scored.future if future is None else future
        angles = angles or bool(scored.options.get("angles"))
    elif past is not None and past < 2:
        raise ValueError(f"a velocity needs a past of 2 frames or more, not {past}")
    windows, rules, joints = held_out_windows(
        scored, data, protocol, test_set, past, future, fps, angles, mapping
    )
    with evaluation_mode(scored):
        return score(scored, windows, rules, joints)


def held_out_windows(
    model: Forecaster | str,
    data: Data,
    protocol: str | None,
    test_set: str,
    past: int | None,
    future: int | None,
    fps: float | None = None,
    angles: bool = False,
    mapping: JointMapping | None = None,
) -> tuple[Windows, Protocol, JointSelection | None]:
    """The windows to score, the rules, and how to restore the joints that are not forecast."""
    if protocol is not None or (angles and not isinstance(data, Dataset)):
        if not isinstance(data, str | os.PathLike):
            raise ValueError(
                "a protocol reads a benchmark's folder; give its path, or a Dataset and no protocol"
            )
        data = load_dataset(data, protocol, fps=fps, angles=angles)
    dataset = data if isinstance(data, Dataset) else _own_dataset(model, data, fps, mapping)
    rules = dataset.protocol
    past, future = rules.past if past is None else past, rules.future if future is None else future
    joints, selection = (None, dataset.joints) if isinstance(model, str) else scored_joints(model, dataset)
    if joints is None or rules.name == OWN_DATA.name:
        if joints is None or test_set != "all":
            return dataset.test_windows(past, future, test_set), rules, selection
        return dataset.windows("test", past, future, joints), rules, None
    if joints != list(range(len(dataset.skeleton))):
        raise ValueError(
            f"the {rules.name} protocol scores a model of its {len(dataset.joints.predicted)} predicted joints, "
            f"but this one has {len(joints)} others; train with --protocol {rules.name}, or leave the protocol out"
        )
    return dataset.test_windows(past, future, test_set), rules, None


@contextmanager
def evaluation_mode(model: Forecaster | str) -> Iterator[None]:
    """Put a model in evaluation mode for this block only."""
    training = isinstance(model, Forecaster) and model.training
    if isinstance(model, Forecaster):
        model.eval()
    try:
        yield
    finally:
        if isinstance(model, Forecaster):
            model.train(training)


def _own_dataset(
    model: Forecaster | str,
    data: str | os.PathLike[str] | Motion | Sequence[Motion | Clip],
    fps: float | None,
    mapping: JointMapping | None,
) -> Dataset:
    rules = OWN_DATA
    if isinstance(data, str | os.PathLike):
        if all(Path(data, split).is_dir() for split in ("train", "test")):
            data, rules = (
                Path(data, "test"),
                replace(rules, description=f"{rules.description} The test folder only."),
            )
        data = load_clips(data, fps)
    clips = as_clips(data)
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
        joints = match_joints(model.skeleton, motion.skeleton, mapping)
    except ValueError as error:
        raise ValueError(f"{clip.name}: {error}") from error
    return replace(clip, motion=Motion(motion.positions[:, joints], motion.fps, model.skeleton, motion.units))
