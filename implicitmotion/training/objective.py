"""What training minimises, and what validation scores."""

from dataclasses import replace
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from implicitmotion.data import Dataset
from implicitmotion.models.forecaster import Forecast, Forecaster
from implicitmotion.models.recipes import Recipe
from implicitmotion.training.evaluation import validation_error

_AT_REST = 0.15  # In typical speeds. It bounds the weight of a window that does not move.


def forecast_loss(
    prediction: Tensor,
    truth: Tensor,
    *,
    unit: float = 1.0,
    squared: bool = False,
    horizon_power: float = 0.0,
    joint_weights: Tensor | None = None,
    window_weights: Tensor | None = None,
) -> Tensor:
    """The mean distance, or squared distance, between two motions `(B, T, J, 3)`, in multiples of `unit`.

    Frame t is weighted by `t ** -horizon_power`, scaled so that an error which grows in proportion to t
    keeps its mean. `joint_weights` `(J,)` and `window_weights` `(B,)` should average about 1.

    >>> forecast_loss(torch.tensor([[[[3.0, 4.0, 0.0]]]]), torch.zeros(1, 1, 1, 3))
    tensor(5.)
    """
    distance = torch.linalg.vector_norm(prediction - truth, dim=-1) / unit
    frames = torch.arange(1, truth.shape[1] + 1, dtype=distance.dtype, device=distance.device)
    weights = frames**-horizon_power
    weights = weights * frames.mean() / (weights * frames).sum()
    errors = distance.square() if squared else distance
    if window_weights is not None:
        errors = errors * window_weights[:, None, None]
    errors = errors.mean(0)
    if joint_weights is not None:
        errors = errors * joint_weights.to(errors)
    return (errors.mean(1) * weights).sum()


class Objective(nn.Module):
    """A model with its loss, as one module so that DistributedDataParallel sees every use of its weights.

    For another loss, override `loss` and give the subclass to `fit`.

    Attributes:
        rounds: how many forecasts' length of future a training window needs.
        may_keep_start: whether a trained model's first weights compete in validation.
        unit: the typical movement per frame in the data's units, by which errors are divided.
        joint_weights: what each joint counts for in the loss, if they differ.
        statistics: the last batch's mean error and, for an implicit model, its solver steps and residual.
    """

    rounds: ClassVar[int] = 1
    may_keep_start: ClassVar[bool] = True

    def __init__(self, model: Forecaster, recipe: Recipe, joint_weights: Tensor | None = None) -> None:
        super().__init__()
        self.model, self.recipe, self.joint_weights = model, recipe, joint_weights
        self.unit, self._stop = 1.0, model.default_stop(training=True)
        self.statistics: dict[str, Tensor] = {}
        if recipe.dropout:  # A model that takes no mask says so now, not in the first step.
            model.dropout_mask(1, recipe.dropout)

    def calibrate(self, history: Tensor, future: Tensor) -> None:
        """Take the data's scale from a sample of windows; a model that has seen no data takes its own too."""
        self.unit = float(history.diff(dim=1).norm(dim=-1).mean()) or 1.0
        if self.model.fps is None:
            self.model.calibrate(history, future)

    def validate(self, dataset: Dataset) -> float | None:
        """The score that chooses the weights, or None where nothing is held out."""
        return validation_error(self.model, dataset)

    def forward(self, history: Tensor, future: Tensor, share: slice = slice(None)) -> Tensor:
        """The loss on this process's `share` of a batch. Masks are drawn for all of it, as one process would."""
        forecast = self.model(history[share], **self.draw_options(history, share))
        return self.loss(forecast, future[share], history[share])

    def draw_options(self, history: Tensor, share: slice) -> dict[str, Any]:
        """This step's solver budget and dropout mask, as keywords of the model."""
        options: dict[str, Any] = {}
        if self._stop is not None and self.recipe.budget is not None:
            stop, (fewest, most) = self._stop, self.recipe.budget
            drawn = int(torch.randint(fewest, most + 1, (), device="cpu"))
            if self.recipe.long_solves and torch.rand((), device="cpu") < self.recipe.long_solves:
                drawn = 3 * most
            options["stop"] = replace(stop, max_steps=min(drawn, stop.max_steps), strict=False)
        if self.recipe.dropout:
            options["mask"] = self.model.dropout_mask(len(history), self.recipe.dropout)[share]
        return options

    def _window_weights(self, history: Tensor) -> Tensor | None:
        if not self.recipe.speed_power:
            return None
        speed = history.diff(dim=1).norm(dim=-1).mean((1, 2)) / self.unit
        return ((speed + _AT_REST) / (1 + _AT_REST)) ** -self.recipe.speed_power

    def loss(self, forecast: Forecast, future: Tensor, history: Tensor) -> Tensor:
        """The loss of one forecast of `future`. It also fills `statistics`."""
        recipe, window_weights = self.recipe, self._window_weights(history)
        squared = recipe.loss == "squared"
        total, *earlier = (
            forecast_loss(
                positions,
                future,
                unit=self.unit,
                squared=squared,
                horizon_power=recipe.horizon_power,
                joint_weights=self.joint_weights,
                window_weights=window_weights,
            )
            for positions in (forecast.positions, *forecast.iterates)
        )
        self.statistics = {"loss": total.detach() * self.unit ** (1 + squared)}
        total = total + recipe.correction_weight * sum(earlier)
        if (solution := forecast.solution) is not None:
            self.statistics["solver_steps"] = solution.steps.float().mean()
            if recipe.residual_weight:
                residual = solution.residual_loss.mean()
                self.statistics["residual"] = residual.detach()
                total = total + recipe.residual_weight * residual
        return total
