"""Ways to represent motion `(B, T, J, 3)`: frequencies, padding, gaps, invariants and the body's own frame."""

from implicitmotion.codecs.body_frame import BodyFrame
from implicitmotion.codecs.dct import DCT
from implicitmotion.codecs.decomposition import Decomposition, decompose
from implicitmotion.codecs.gaps import fill_gaps
from implicitmotion.codecs.padding import pad_last_pose

__all__ = ["DCT", "BodyFrame", "Decomposition", "decompose", "fill_gaps", "pad_last_pose"]
