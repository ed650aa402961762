"""Humanoid rigs: finding their main joints, varying their build and posing them from those joints."""

from implicitmotion.data.rigs.augmentation import add_sensor_noise, vary_bodies
from implicitmotion.data.rigs.carrying import Carrier
from implicitmotion.data.rigs.humanoid import HUMANOID
from implicitmotion.data.rigs.matching import JointMapping, match_humanoid, match_joints, read_mapping
from implicitmotion.data.rigs.plausibility import bone_length_error, foot_sliding
from implicitmotion.data.rigs.posing import Poser

__all__ = [
    "HUMANOID",
    "Carrier",
    "JointMapping",
    "Poser",
    "add_sensor_noise",
    "bone_length_error",
    "foot_sliding",
    "match_humanoid",
    "match_joints",
    "read_mapping",
    "vary_bodies",
]
