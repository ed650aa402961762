"""The implicit layer, and what keeps its training stable."""

from implicitmotion.layers.correction import correction_loss, evenly_spaced
from implicitmotion.layers.dropout import Dropout
from implicitmotion.layers.implicit import ImplicitLayer, fixed_point
from implicitmotion.layers.jacobian import jacobian_loss, spectral_radius
from implicitmotion.layers.monotone import Monotone, MonotoneConv, MonotoneLinear
from implicitmotion.layers.normalisation import spectral_norm, weight_norm
from implicitmotion.layers.roots import argmin, root_find

__all__ = [
    "Dropout",
    "ImplicitLayer",
    "Monotone",
    "MonotoneConv",
    "MonotoneLinear",
    "argmin",
    "correction_loss",
    "evenly_spaced",
    "fixed_point",
    "jacobian_loss",
    "root_find",
    "spectral_norm",
    "spectral_radius",
    "weight_norm",
]
