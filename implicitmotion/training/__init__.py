"""Training and scoring forecasters."""

from implicitmotion.models.recipes import RECIPES, Recipe
from implicitmotion.training.evaluation import angle_error, evaluate, joint_error
from implicitmotion.training.loop import default_recipe, fit
from implicitmotion.training.objective import Objective, forecast_loss
from implicitmotion.training.optimiser import Muon
from implicitmotion.training.report import Report
from implicitmotion.training.rounds import evaluate_rounds, fit_adapter

__all__ = [
    "RECIPES",
    "Muon",
    "Objective",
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
