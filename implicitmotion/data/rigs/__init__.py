"""Humanoid rigs: finding their main joints, varying their build and posing them from those joints."""

from implicitmotion.data.rigs.augmentation import add_sensor_noise, lose_joints, vary_bodies
from implicitmotion.data.rigs.carrying import Carrier
from implicitmotion.data.rigs.humanoid import HUMANOID
from implicitmotion.data.rigs.matching import (
    JointMapping,
    Match,
    find_joints,
    match_humanoid,
    match_joints,
    read_mapping,
    to_humanoid,
)
from implicitmotion.data.rigs.people import find_people
from implicitmotion.data.rigs.plausibility import bone_length_error, foot_sliding
from implicitmotion.data.rigs.posing import Poser
from implicitmotion.data.rigs.upright import check_axis, turn, up_axis

__all__ = [
    "HUMANOID",
    "Carrier",
    "JointMapping",
    "Match",
    "Poser",
    "add_sensor_noise",
    "bone_length_error",
    "check_axis",
    "find_joints",
    "find_people",
    "foot_sliding",
    "lose_joints",
    "match_humanoid",
    "match_joints",
    "read_mapping",
    "to_humanoid",
    "turn",
    "up_axis",
    "vary_bodies",
]
