"""`evaluate`: choosing windows, and scoring a model and the baselines on them."""

import math
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import torch
from torch import Tensor

from implicitmotion.data import (
    OWN_DATA,
    Dataset,
    JointSelection,
    Protocol,
    Windows,
    euler_angles,
    load_dataset,
)
from implicitmotion.data.rigs import JointMapping
from implicitmotion.data.windows import gap_free
from implicitmotion.models.baselines import BASELINES
from implicitmotion.models.checkpoints import load
from implicitmotion.models.forecaster import Forecaster
from implicitmotion.models.retarget import Retarget
from implicitmotion.training.inputs import Data, model_joints, own_test_set, upright
from implicitmotion.training.report import Report

_JOINTS_A_BATCH, _VALIDATION_WINDOWS = 3200, 1500


def joint_error(prediction: Tensor, truth: Tensor) -> Tensor:
    """The mean distance over joints (MPJPE): `(B, T, J, 3)` to `(B, T)`."""
    return torch.linalg.vector_norm(prediction - truth, dim=-1).mean(-1)


def angle_error(prediction: Tensor, truth: Tensor) -> Tensor:
    """The norm of the whole pose's difference in Euler angles: exponential maps `(B, T, J, 3)` to `(B, T)`."""
    return torch.linalg.vector_norm(euler_angles(prediction) - euler_angles(truth), dim=(-2, -1))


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
        data: a `Dataset`, whose test split is scored; `Motion`s; or a file or folder. Of a folder that
            `train` would split, only the test clips are scored. Own clips are brought to the model's rate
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
        angles = angles or scored.angles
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
    dataset = data if isinstance(data, Dataset) else own_test_set(model, data, fps, mapping)
    if isinstance(model, Forecaster) and model.up_axis is not None:
        dataset, _ = upright(replace(dataset, train=(), validation=()), model)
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


def batches(windows: Windows, most: int | None = None) -> Sequence[Tensor]:
    """Indices in cache-sized batches: of all windows, or of about `most`, evenly spread within each action."""
    index = torch.arange(len(windows), device=windows.starts.device)
    if most is not None:
        actions = [index[windows.action == action] for action in range(len(windows.actions))]
        index = torch.cat([own[:: math.ceil(len(own) * len(actions) / most)] for own in actions])
    return index.split(max(1, _JOINTS_A_BATCH // len(windows.skeleton)))


def mean_by_action(errors: Tensor, action: Tensor) -> Tensor:
    """`(windows, ...)` to `(actions, ...)`."""
    return torch.stack([errors[action == number].double().mean(0) for number in action.unique()])


@torch.no_grad()
def score(
    model: Forecaster | str,
    windows: Windows,
    protocol: Protocol,
    joints: JointSelection | None = None,
    most: int | None = None,
) -> Report:
    """Score a model, or a baseline by name. With `joints`, only the predicted ones are forecast."""
    metric = angle_error if windows.units == "rad" else joint_error
    joints = joints or JointSelection(len(windows.skeleton))
    predicted, chosen = list(joints.predicted), batches(windows, most)
    errors: dict[str, list[Tensor]] = {name: [] for name in ("model", *BASELINES)}
    converged, steps = [], []
    # What users get is scored, so a humanoid's bones keep their lengths here too.
    retarget = None if isinstance(model, str) else Retarget(model, model.skeleton, None)
    for index in chosen:
        history, truth = windows[index]
        history = history[:, :, predicted]
        answers = {name: baseline(history, windows.future) for name, baseline in BASELINES.items()}
        if isinstance(model, str) or retarget is None:
            answers["model"] = answers[str(model)]
        else:
            forecast = model(history)
            positions = retarget.from_model(forecast.positions, history)[:, : windows.future]
            answers["model"] = positions.to(truth.device).to(truth.dtype)
            if forecast.solution is not None:
                converged.append(forecast.solution.converged.cpu())
                steps.append(forecast.solution.steps.cpu())
        for name, positions in answers.items():
            errors[name].append(metric(joints.expand(positions, truth), truth))

    action = windows.action[torch.cat(list(chosen))]
    means = {name: mean_by_action(torch.cat(values), action) for name, values in errors.items()}
    report = Report(
        model=model if isinstance(model, str) else model.name,
        protocol=protocol,
        metric="Mean angle error" if metric is angle_error else "MPJPE",
        units=windows.units,
        fps=windows.fps,
        past=windows.past,
        joints=len(windows.skeleton),
        windows=len(action),
        skipped=windows.skipped,
        frames=list(range(1, windows.future + 1)),
        mpjpe=means["model"].mean(0).tolist(),
        baselines={name: means[name].mean(0).tolist() for name in BASELINES},
        per_action=dict(zip(windows.actions, means["model"].tolist(), strict=True)),
    )
    if not steps:
        return report
    share, median = torch.cat(converged).double().mean(), torch.cat(steps).median()
    return replace(report, converged=float(share), solver_steps=float(median))


def scored_joints(model: Forecaster, dataset: Dataset) -> tuple[list[int] | None, JointSelection | None]:
    """The joints to cut windows on, and how to restore those that the model leaves out, if they can be."""
    joints = model_joints(model, dataset)
    return (None, dataset.joints) if tuple(joints) == dataset.joints.predicted else (joints, None)


def has_validation(dataset: Dataset, length: int) -> bool:
    return any(
        gap_free(clip.motion, length).any() for clip in dataset.validation if len(clip.motion) >= length
    )


def validation_error(model: Forecaster, dataset: Dataset) -> float | None:
    """The headline error on a fixed sample of the validation windows, or None if there are none."""
    if not has_validation(dataset, model.past + model.future):
        return None
    joints, selection = scored_joints(model, dataset)
    windows = dataset.windows("validation", model.past, model.future, joints)
    return score(model, windows, dataset.protocol, selection, _VALIDATION_WINDOWS).mean
