"""Training and scoring the correction adapter on consecutive rounds."""

import os
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from implicitmotion.data import Dataset, JointSelection, Windows
from implicitmotion.models.forecaster import Forecast, Forecaster
from implicitmotion.models.recipes import RECIPES, Recipe
from implicitmotion.training.evaluation import (
    batches,
    evaluation_mode,
    has_validation,
    held_out_windows,
    joint_error,
    mean_by_action,
    scored_joints,
)
from implicitmotion.training.inputs import Data
from implicitmotion.training.loop import fit
from implicitmotion.training.objective import Objective

_VALIDATION_WINDOWS = 500


def fit_adapter[Model: Forecaster](
    model: Model,
    data: Data,
    out: str | os.PathLike[str] | None = None,
    *,
    kind: str = "directed",
    steps: int | None = None,
    seed: int = 0,
    recipe: Recipe | None = None,
    resume: bool = False,
    device: str | torch.device | None = None,
    progress: bool = True,
) -> Model:
    """Give a trained `model` a correction adapter and train that alone. The keywords are those of `fit`."""
    trainable = [parameter for parameter in model.parameters() if parameter.requires_grad]
    model.requires_grad_(False)
    try:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            model.add_adapter(kind)
        recipe = recipe or RECIPES["adapter"]
        options: dict[str, Any] = {"resume": resume, "device": device, "progress": progress}
        return fit(
            model, data, out, steps=steps, seed=seed, recipe=recipe, objective=_RoundsObjective, **options
        )
    finally:
        for parameter in trainable:
            parameter.requires_grad_(True)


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
    uses = {"without": False, "with": True} if model.adapter else {"without": False}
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
        if forecast.solution is not None and "start" in model.takes:
            carried["start"] = forecast.solution.value
        if corrected:
            carried["error"] = forecast.positions.detach() - truth.to(forecast.positions)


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
        seen, coming = (part[:, :, list(joints.predicted)] for part in (history, truth))
        positions = torch.cat(
            [forecast.positions for forecast in _play(model, seen, coming, corrected, {})], 1
        )
        errors.append(joint_error(joints.expand(positions.to(truth.device).to(truth.dtype), truth), truth))
    return (
        mean_by_action(torch.cat(errors), windows.action[torch.cat(list(chosen))])
        .mean(0)
        .view(-1, model.future)
    )


class _RoundsObjective(Objective):
    """The loss of every round but the first, which has no error to learn from."""

    rounds, may_keep_start = 3, False

    def validate(self, dataset: Dataset) -> float | None:
        model, frames = self.model, self.rounds * self.model.future
        if not has_validation(dataset, model.past + frames):
            return None
        joints, selection = scored_joints(model, dataset)
        windows = dataset.windows("validation", model.past, frames, joints)
        return float(_errors(model, windows, selection, True, _VALIDATION_WINDOWS)[1:].mean())

    def forward(self, history: Tensor, future: Tensor, share: slice = slice(None)) -> Tensor:
        options, history, future = self.draw_options(history, share), history[share], future[share]
        _, *corrected = _play(self.model, history, future, True, options)
        truths = future.split(self.model.future, dim=1)[1:]
        return torch.stack([self.loss(*pair, history) for pair in zip(corrected, truths, strict=True)]).mean()
