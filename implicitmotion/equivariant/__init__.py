"""Blocks that follow rotations and mirrors, on vectors `(B, J, 3, C)` and scalars `(B, J, D)`.

The blocks built on e3nn are in `implicitmotion.equivariant.irreps`.
"""

from implicitmotion.equivariant.adapter import CorrectionAdapter
from implicitmotion.equivariant.body_axes import BodyAxes
from implicitmotion.equivariant.body_context import BodyContext
from implicitmotion.equivariant.dct_coding import DCTDecoder, DCTEncoder
from implicitmotion.equivariant.edge_list import EdgeList, neighbours
from implicitmotion.equivariant.eqmotion_layer import EqMotionCell, EqMotionLayer
from implicitmotion.equivariant.gated_cell import AdditiveInjection, GatedCell
from implicitmotion.equivariant.injection import Injection, first_guess
from implicitmotion.equivariant.joint_graph import JointGraph, mix_joints
from implicitmotion.equivariant.kinematic_coding import KinematicEncoder, VelocityDecoder
from implicitmotion.equivariant.messages import InteractionGraph, MessagePassing
from implicitmotion.equivariant.mlp import MLP
from implicitmotion.equivariant.particle_cell import ParticleCell
from implicitmotion.equivariant.state import Condition, State
from implicitmotion.equivariant.uncertainty import Uncertainty
from implicitmotion.equivariant.vectors import VectorGate, VectorLinear, VectorReLU, centroid, lengths

__all__ = [
    "MLP",
    "AdditiveInjection",
    "BodyAxes",
    "BodyContext",
    "Condition",
    "CorrectionAdapter",
    "DCTDecoder",
    "DCTEncoder",
    "EdgeList",
    "EqMotionCell",
    "EqMotionLayer",
    "GatedCell",
    "Injection",
    "InteractionGraph",
    "JointGraph",
    "KinematicEncoder",
    "MessagePassing",
    "ParticleCell",
    "State",
    "Uncertainty",
    "VectorGate",
    "VectorLinear",
    "VectorReLU",
    "VelocityDecoder",
    "centroid",
    "first_guess",
    "lengths",
    "mix_joints",
    "neighbours",
]
