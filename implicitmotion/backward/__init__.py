"""Gradient rules for a fixed point."""

from implicitmotion.backward.base import Attached, Backward
from implicitmotion.backward.ift import IFT
from implicitmotion.backward.neumann import JFB, Neumann
from implicitmotion.backward.unrolled import Reversible, Unrolled

__all__ = ["IFT", "JFB", "Attached", "Backward", "Neumann", "Reversible", "Unrolled"]
