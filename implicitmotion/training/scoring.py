"""Running a model and the baselines over windows."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from implicitmotion.data import Dataset, JointSelection, Protocol, Windows
from implicitmotion.data.windows import gap_free
from implicitmotion.models import BASELINES, Forecast, Forecaster, Retarget
from implicitmotion.training.inputs import model_joints
from implicitmotion.training.metrics import angle_error, joint_error
from implicitmotion.training.recipes import command_name
from implicitmotion.training.report import Report

_JOINTS_A_BATCH = 3200
_VALIDATION_WINDOWS = 1500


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
    forecaster = _forecaster(model, windows.future)
    for index in chosen:
        history, truth = windows[index]
        history = history[:, :, predicted]
        forecast = forecaster(history)
        answers = {"model": forecast.positions.to(truth)}
        answers |= {name: baseline(history, windows.future) for name, baseline in BASELINES.items()}
        for name, positions in answers.items():
            errors[name].append(metric(joints.expand(positions, truth), truth))
        if forecast.solution is not None:
            converged.append(forecast.solution.converged)
            steps.append(forecast.solution.steps)

    action = windows.action[torch.cat(list(chosen))]
    means = {name: mean_by_action(torch.cat(values), action) for name, values in errors.items()}
    report = Report(
        model=model if isinstance(model, str) else command_name(model),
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


def _forecaster(model: Forecaster | str, future: int) -> Callable[[Tensor], Forecast]:
    if isinstance(model, str):
        return lambda history: Forecast(BASELINES[model](history, future))
    # What users get is scored, so a humanoid's bones keep their lengths here too.
    retarget = Retarget(model, model.skeleton, None)

    def forecaster(history: Tensor) -> Forecast:
        forecast = model(history)
        return replace(forecast, positions=retarget.from_model(forecast.positions, history)[:, :future])

    return forecaster
