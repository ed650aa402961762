"""Gradient rules for a fixed point. Any of them pairs with any solver."""

from implicitmotion.backward.base import Attached, Backward
from implicitmotion.backward.ift import IFT
from implicitmotion.backward.neumann import JFB, Neumann

__all__ = ["IFT", "JFB", "Attached", "Backward", "Neumann"]
