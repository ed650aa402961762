"""The parts of the progressive-propagation transformer (Cai et al., ECCV 2020). Tokens are joints."""

from implicitmotion.attention.block import FeedForward, JointAttention, TransformerBlock
from implicitmotion.attention.decoder import ProgressiveDecoder
from implicitmotion.attention.dictionary import MotionDictionary
from implicitmotion.attention.encoder import JointEmbedding, JointEncoder
from implicitmotion.attention.stages import StageOrder, skeleton_stages
from implicitmotion.attention.tokens import TrajectoryTokens

__all__ = [
    "FeedForward",
    "JointAttention",
    "JointEmbedding",
    "JointEncoder",
    "MotionDictionary",
    "ProgressiveDecoder",
    "StageOrder",
    "TrajectoryTokens",
    "TransformerBlock",
    "skeleton_stages",
]
