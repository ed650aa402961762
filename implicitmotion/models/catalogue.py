"""The models that checkpoints and the command line may call by name."""

from typing import Any

from implicitmotion.models.cell_stack import CellStack
from implicitmotion.models.eqmotion import EqMotion
from implicitmotion.models.forecaster import Forecaster
from implicitmotion.models.motion_deq import MotionDEQ
from implicitmotion.models.progressive import ProgressiveTransformer

DEFAULT_MODEL = "motiondeq"
MODELS: dict[str, tuple[type[Forecaster], dict[str, Any]]] = {
    "motiondeq": (MotionDEQ, {}),
    "motiondeq-paper": (MotionDEQ, {"preset": "paper"}),
    "eqmotion": (EqMotion, {}),
    "stack": (CellStack, {}),
    "progressive": (ProgressiveTransformer, {}),
}
"""Each name's class, and the keywords that the name implies."""
