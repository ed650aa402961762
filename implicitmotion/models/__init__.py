"""Named assemblies of the public parts, their checkpoints, and their use on any clip."""

from implicitmotion.models.baselines import BASELINES, constant_velocity, zero_velocity
from implicitmotion.models.cell_stack import CellStack
from implicitmotion.models.checkpoints import load, save
from implicitmotion.models.eqmotion import EqMotion
from implicitmotion.models.equilibrium import EquilibriumForecaster
from implicitmotion.models.export import export_onnx
from implicitmotion.models.forecaster import Forecast, Forecaster
from implicitmotion.models.motion_deq import MotionDEQ
from implicitmotion.models.prediction import predict
from implicitmotion.models.progressive import ProgressiveTransformer
from implicitmotion.models.retarget import Retarget

__all__ = [
    "BASELINES",
    "CellStack",
    "EqMotion",
    "EquilibriumForecaster",
    "Forecast",
    "Forecaster",
    "MotionDEQ",
    "ProgressiveTransformer",
    "Retarget",
    "constant_velocity",
    "export_onnx",
    "load",
    "predict",
    "save",
    "zero_velocity",
]
