"""Training and scoring the correction adapter on consecutive rounds."""

import os
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from implicitmotion.data import JointSelection, Windows
from implicitmotion.models import Forecast, Forecaster, MotionDEQ
from implicitmotion.models.motion_deq import AdapterKind
from implicitmotion.training.evaluation import evaluation_mode, held_out_windows
from implicitmotion.training.inputs import Data, as_dataset
from implicitmotion.training.loop import Plan, optimise
from implicitmotion.training.metrics import joint_error
from implicitmotion.training.objective import Objective
from implicitmotion.training.recipes import RECIPES, Recipe
from implicitmotion.training.scoring import batches, has_validation, mean_by_action, scored_joints

_TRAINING_ROUNDS, _VALIDATION_WINDOWS = 3, 500


def fit_adapter(
    model: MotionDEQ,
    data: Data,
    out: str | os.PathLike[str] | None = None,
    *,
    kind: AdapterKind = "directed",
    steps: int | None = None,
    seed: int = 0,
    recipe: Recipe | None = None,
    resume: bool = False,
    device: str | torch.device | None = None,
    progress: bool = True,
) -> MotionDEQ:
    """Give a trained `model` a correction adapter and train that alone. The keywords are those of `fit`."""
    if not isinstance(model, MotionDEQ):
        raise ValueError(f"the adapter corrects a fixed point, and {model.name} has none; use a MotionDEQ")
    plan = Plan(out, steps, None, seed, resume, device, progress)
    objective = _RoundsObjective(model, recipe or RECIPES["adapter"])
    dataset = as_dataset(data, model.past + objective.frames, model.fps)

    def validate() -> float | None:
        if not has_validation(dataset, model.past + objective.frames):
            return None
        joints, selection = scored_joints(model, dataset)
        windows = dataset.windows("validation", model.past, objective.frames, joints)
        return float(_errors(model, windows, selection, True, _VALIDATION_WINDOWS)[1:].mean())

    trainable = [parameter for parameter in model.parameters() if parameter.requires_grad]
    model.requires_grad_(False)
    try:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            model.add_adapter(kind)
        optimise(objective, dataset, plan, validate)
    finally:
        for parameter in trainable:
            parameter.requires_grad_(True)
    return model


def evaluate_rounds(
    model: Forecaster,
    data: Data,
    protocol: str | None = None,
    *,
    rounds: int = 4,
    lead: int | None = None,
    fps: float | None = None,
) -> dict[str, list[list[float]]]:
    """The error by round and future frame, "without" the adapter and, if the model has one, "with" it.

    The first round starts `lead` frames into each stretch, by default the model's past. Give two models
    the same `lead` to score them on the same frames.
    """
    lead = model.past if lead is None else lead
    if rounds < 1 or lead < model.past:
        raise ValueError(
            f"expected 1 round or more and a lead of {model.past} or more, got {rounds} and {lead}"
        )
    windows, _, joints = held_out_windows(model, data, protocol, "all", lead, rounds * model.future, fps)
    uses = {"without": False, "with": True} if getattr(model, "adapter", None) else {"without": False}
    with evaluation_mode(model):
        return {name: _errors(model, windows, joints, corrected).tolist() for name, corrected in uses.items()}


def _play(
    model: Forecaster, history: Tensor, future: Tensor, corrected: bool, options: dict[str, Any]
) -> Iterator[Forecast]:
    """Forecast `future` round by round, each from the true frames before it and the last fixed point."""
    carried: dict[str, Any] = {}
    for truth in future.split(model.future, dim=1):
        history = history[:, -model.past :].contiguous()
        forecast = model(history, **options, **carried)
        yield forecast
        history = torch.cat([history, truth], dim=1)
        if forecast.solution is not None:
            carried["start"] = forecast.solution.value
        if corrected:
            carried["error"] = forecast.positions.detach() - truth


@torch.no_grad()
def _errors(
    model: Forecaster,
    windows: Windows,
    joints: JointSelection | None,
    corrected: bool,
    most: int | None = None,
) -> Tensor:
    """`(rounds, future)`, with actions weighted equally."""
    joints = joints or JointSelection(len(windows.skeleton))
    chosen, errors = batches(windows, most), []
    for index in chosen:
        history, truth = windows[index]
        seen, coming = (part[:, :, list(joints.predicted)].to(model.speed) for part in (history, truth))
        positions = torch.cat(
            [forecast.positions for forecast in _play(model, seen, coming, corrected, {})], 1
        )
        errors.append(joint_error(joints.expand(positions.to(truth), truth), truth))
    return (
        mean_by_action(torch.cat(errors), windows.action[torch.cat(list(chosen))])
        .mean(0)
        .view(-1, model.future)
    )


class _RoundsObjective(Objective):
    """The loss of every round but the first, which has no error to learn from."""

    def __init__(self, model: MotionDEQ, recipe: Recipe) -> None:
        super().__init__(model, recipe)
        self.frames = _TRAINING_ROUNDS * model.future

    def forward(self, history: Tensor, future: Tensor, share: slice = slice(None)) -> Tensor:
        options, history, future = self.draw_options(history, share), history[share], future[share]
        _, *corrected = _play(self.model, history, future, True, options)
        truths = future.split(self.model.future, dim=1)[1:]
        return torch.stack([self.loss(*pair, history) for pair in zip(corrected, truths, strict=True)]).mean()
