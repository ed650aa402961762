"""Training and scoring forecasters."""

from implicitmotion.training.evaluation import evaluate
from implicitmotion.training.loop import fit
from implicitmotion.training.losses import forecast_loss
from implicitmotion.training.metrics import angle_error, joint_error
from implicitmotion.training.recipes import RECIPES, Recipe, default_recipe
from implicitmotion.training.report import Report
from implicitmotion.training.rounds import evaluate_rounds, fit_adapter

__all__ = [
    "RECIPES",
    "Recipe",
    "Report",
    "angle_error",
    "default_recipe",
    "evaluate",
    "evaluate_rounds",
    "fit",
    "fit_adapter",
    "forecast_loss",
    "joint_error",
]
