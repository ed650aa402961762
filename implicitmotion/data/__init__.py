"""Skeletons, motion, kinematics, windows, file formats and benchmark protocols."""

from implicitmotion.data.motion import Motion
from implicitmotion.data.sides import split_sides
from implicitmotion.data.skeleton import Skeleton

__all__ = ["Motion", "Skeleton", "split_sides"]
