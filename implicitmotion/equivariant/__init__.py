"""Blocks that follow rotations and mirrors, on vectors `(B, J, 3, C)` and scalars `(B, J, D)`.

The blocks built on e3nn are in `implicitmotion.equivariant.irreps`.
"""

from implicitmotion.equivariant.dct_coding import DCTDecoder, DCTEncoder
from implicitmotion.equivariant.eqmotion_layer import EqMotionCell, EqMotionLayer
from implicitmotion.equivariant.injection import Injection, first_guess
from implicitmotion.equivariant.messages import InteractionGraph, MessagePassing
from implicitmotion.equivariant.mlp import MLP
from implicitmotion.equivariant.state import Condition, State
from implicitmotion.equivariant.vectors import VectorGate, VectorLinear, VectorReLU, centroid, lengths

__all__ = [
    "MLP",
    "Condition",
    "DCTDecoder",
    "DCTEncoder",
    "EqMotionCell",
    "EqMotionLayer",
    "Injection",
    "InteractionGraph",
    "MessagePassing",
    "State",
    "VectorGate",
    "VectorLinear",
    "VectorReLU",
    "centroid",
    "first_guess",
    "lengths",
]
