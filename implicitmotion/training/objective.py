"""What training minimises, and what validation scores."""

from dataclasses import replace
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from implicitmotion.data import Dataset
from implicitmotion.data.rigs import lose_joints
from implicitmotion.models.forecaster import Forecast, Forecaster
from implicitmotion.models.recipes import Recipe
from implicitmotion.training.evaluation import validation_error

_AT_REST = 0.15  # In typical speeds. It bounds the weight of a window that does not move.
_PLANTED = 0.25  # In typical speeds.
COVERAGE = 0.9  # How often the truth should lie within a forecast's radius.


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


def sliding_loss(prediction: Tensor, truth: Tensor, *, unit: float = 1.0) -> Tensor:
    """The mean error of velocity, in `unit`s a frame, of joints that are truly at rest, as planted feet are."""
    velocity = truth.diff(dim=1)
    planted = torch.linalg.vector_norm(velocity, dim=-1) < _PLANTED * unit
    errors = torch.linalg.vector_norm(prediction.diff(dim=1) - velocity, dim=-1) * planted
    return errors.sum() / (unit * max(1, errors.numel()))


def radius_loss(radius: Tensor, prediction: Tensor, truth: Tensor) -> Tensor:
    """The pinball loss that makes `radius` `(B, T, J)` hold `truth` 9 times in 10, with no gradient to `prediction`.

    It compares logarithms, which have the same quantiles, so that calm windows count as much as lively ones.
    """
    ratio = torch.linalg.vector_norm(prediction.detach() - truth, dim=-1) / radius
    excess = ratio.clamp_min(1e-3).log()
    return torch.maximum(COVERAGE * excess, (COVERAGE - 1) * excess).mean()


def energy_score(samples: Tensor, truth: Tensor) -> Tensor:
    """`mean |S - truth| - mean |S - S'| / 2` of samples `(B, n, T, J, 3)`, n > 1, as `(B, J)`; lower is better.

    Each norm is the root mean square distance over a joint's whole path. The true distribution scores best.

    >>> energy_score(torch.tensor([-1.0, 3.0]).view(1, 2, 1, 1, 1), torch.full((1, 1, 1, 1), 4.0))
    tensor([[1.]])
    """
    paths, target = samples.movedim(3, 2).flatten(3), truth.movedim(2, 1).flatten(2)
    first, second = torch.triu_indices(paths.shape[1], paths.shape[1], 1, device=paths.device)
    apart = torch.linalg.vector_norm(paths[:, first] - paths[:, second], dim=-1).mean(1)
    off = torch.linalg.vector_norm(paths - target[:, None], dim=-1).mean(1)
    return (off - apart / 2) / truth.shape[1] ** 0.5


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
        shown = history
        if self.model.handles_missing:
            shown = lose_joints(history, self.model.skeleton, share=self.recipe.gaps)
        forecast = self.model(shown[share], **self.draw_options(history, share))
        return self.loss(forecast, future[share], history[share])

    def draw_options(self, history: Tensor, share: slice) -> dict[str, Any]:
        """This step's solver budget, dropout mask and sample codes, as keywords of the model."""
        options: dict[str, Any] = {}
        if self._stop is not None and self.recipe.budget is not None:
            stop, (fewest, most) = self._stop, self.recipe.budget
            drawn = int(torch.randint(fewest, most + 1, (), device="cpu"))
            if self.recipe.long_solves and torch.rand((), device="cpu") < self.recipe.long_solves:
                drawn = 3 * most
            options["stop"] = replace(stop, max_steps=min(drawn, stop.max_steps), strict=False)
        if self.recipe.dropout:
            options["mask"] = self.model.dropout_mask(len(history), self.recipe.dropout)[share]
        if self.model.code_size:
            options["codes"] = torch.randn(len(history), 2, self.model.code_size).to(history)[share]
        return options

    def _window_weights(self, history: Tensor) -> Tensor | None:
        if not self.recipe.speed_power:
            return None
        speed = history.diff(dim=1).norm(dim=-1).mean((1, 2)) / self.unit
        return ((speed + _AT_REST) / (1 + _AT_REST)) ** -self.recipe.speed_power

    def _sample_loss(self, samples: Tensor, future: Tensor, radius: Tensor | None) -> Tensor:
        """The energy score of the joints' and the bones' paths and velocities, in radii if there are any.

        Scored on the joints' paths alone, samples would move too slowly, and each joint its own way.
        """
        parents = [
            joint if parent < 0 else parent for joint, parent in enumerate(self.model.skeleton.parents)
        ]
        # Ten frames tell as much as all of them, and leave out the capture's jitter.
        stride = max(1, future.shape[1] // 10)
        paths = torch.cat([future[:, None], samples], 1)[:, :, stride - 1 :: stride]
        paths = torch.cat([paths, paths - paths[:, :, :, parents]], 3)
        score = energy_score(paths[:, 1:], paths[:, 0])
        if (steps := paths.diff(dim=2)).numel():
            score = score + 2 * energy_score(steps[:, 1:], steps[:, 0])
        return (score / (self.unit if radius is None else radius.detach().mean(1).repeat(1, 2))).mean()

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
        if recipe.sliding_weight:
            total = total + recipe.sliding_weight * sliding_loss(forecast.positions, future, unit=self.unit)
        if forecast.radius is not None:
            total = total + radius_loss(forecast.radius, forecast.positions, future)
        if forecast.samples is not None:
            total = total + self._sample_loss(forecast.samples, future, forecast.radius)
        if (solution := forecast.solution) is not None:
            self.statistics["solver_steps"] = solution.steps.float().mean()
            if recipe.residual_weight:
                residual = solution.residual_loss.mean()
                self.statistics["residual"] = residual.detach()
                total = total + recipe.residual_weight * residual
        return total
