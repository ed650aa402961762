"""Checking a trained radius on held-out clips."""

import torch

from implicitmotion.data import Dataset
from implicitmotion.models.forecaster import Forecaster
from implicitmotion.training.evaluation import batches, evaluation_mode, has_validation
from implicitmotion.training.inputs import model_joints
from implicitmotion.training.objective import COVERAGE

_WINDOWS = 1500


def calibrate_radius(model: Forecaster, dataset: Dataset) -> None:
    """Widen the model's radius, if it gives one, until it holds 9 in 10 of the validation clips' joints.

    It learned from errors on the training clips, which are smaller than on new ones. It is never narrowed:
    a few easy validation clips are no ground for that.
    """
    if not has_validation(dataset, model.past + model.future):
        return
    windows, ratios = (
        dataset.windows("validation", model.past, model.future, model_joints(model, dataset)),
        [],
    )
    with evaluation_mode(model), torch.no_grad():
        for index in batches(windows, _WINDOWS):
            history, truth = windows[index]
            forecast = model(history)
            if forecast.radius is None:
                return
            errors = (forecast.positions - truth.to(forecast.positions)).norm(dim=-1)
            ratios.append((errors / forecast.radius).flatten().cpu())
    pooled = torch.cat(ratios)
    factor = float(pooled.kthvalue(round(COVERAGE * len(pooled))).values)
    if 1 < factor < torch.inf:
        model.widen_radius(factor)
