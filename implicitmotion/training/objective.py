"""One training step's loss."""

import inspect
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from implicitmotion.equivariant import GatedCell
from implicitmotion.layers import ImplicitLayer
from implicitmotion.models import Forecast, Forecaster
from implicitmotion.training.losses import forecast_loss
from implicitmotion.training.recipes import Recipe

_AT_REST = 0.15  # In typical speeds. It bounds the weight of a window that does not move.


class Objective(nn.Module):
    """A model with its loss, as one module so that DistributedDataParallel sees every use of its weights.

    A model gets the recipe's solver budget if its `forward` takes `stop`, and its dropout as `mask`.

    Attributes:
        unit: the typical movement per frame in the data's units, by which errors are divided.
        joint_weights: what each joint counts for in the loss, if they differ.
        frames: how many future frames a training window needs.
        statistics: the last batch's mean error and, for an implicit model, its solver steps and residual.
    """

    def __init__(self, model: Forecaster, recipe: Recipe) -> None:
        super().__init__()
        self.model, self.recipe = model, recipe
        self.unit, self.frames = 1.0, model.future
        self.joint_weights: Tensor | None = None
        self.statistics: dict[str, Tensor] = {}
        layers = (part for part in model.modules() if isinstance(part, ImplicitLayer))
        takes_stop = "stop" in inspect.signature(model.forward).parameters
        self._stop = next((layer.stop for layer in layers if takes_stop), None)
        self._hidden = next((cell.hidden for cell in model.modules() if isinstance(cell, GatedCell)), 0)
        if recipe.dropout and not self._hidden:
            raise ValueError(
                f"dropout is for the fast preset's cell, which this {model.name} lacks; set it to 0"
            )

    def calibrate(self, history: Tensor, future: Tensor, *, fresh: bool) -> None:
        """Take the data's scale from a sample of windows; a `fresh` model takes its own too."""
        self.unit = float(history.diff(dim=1).norm(dim=-1).mean()) or 1.0
        if fresh:
            self.model.calibrate(history, future)

    def forward(self, history: Tensor, future: Tensor, share: slice = slice(None)) -> Tensor:
        """The loss on this process's `share` of a batch. Chance is drawn for all of it, as one process would."""
        forecast = self.model(history[share], **self.draw_options(history, share))
        return self.loss(forecast, future[share], history[share])

    def draw_options(self, history: Tensor, share: slice) -> dict[str, Any]:
        options: dict[str, Any] = {}
        if self._stop is not None and self.recipe.budget is not None:
            stop, (fewest, most) = self._stop, self.recipe.budget
            drawn = int(torch.randint(fewest, most + 1, (), device="cpu"))
            if self.recipe.long_solves and torch.rand((), device="cpu") < self.recipe.long_solves:
                drawn = 3 * most
            options["stop"] = replace(stop, max_steps=min(drawn, stop.max_steps))
        if self.recipe.dropout:
            ones = history.new_ones(len(history), 1, self._hidden)
            options["mask"] = nn.functional.dropout(ones, self.recipe.dropout)[share]
        return options

    def _window_weights(self, history: Tensor) -> Tensor | None:
        if not self.recipe.speed_power:
            return None
        speed = history.diff(dim=1).norm(dim=-1).mean((1, 2)) / self.unit
        return ((speed + _AT_REST) / (1 + _AT_REST)) ** -self.recipe.speed_power

    def loss(self, forecast: Forecast, future: Tensor, history: Tensor) -> Tensor:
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
