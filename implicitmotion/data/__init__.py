"""Skeletons, motion, kinematics, windows, file formats and benchmark protocols."""

from implicitmotion.data.angles import euler_angles, rotation_matrices
from implicitmotion.data.calibration import calibration_frames
from implicitmotion.data.clips import Clip, load_clips, unify
from implicitmotion.data.dataset import Dataset, load_dataset
from implicitmotion.data.formats import MotionFileError, atomic_path, read_motion, read_people, write_motion
from implicitmotion.data.kinematics import forward_kinematics
from implicitmotion.data.mixed_rigs import humanoid_clips
from implicitmotion.data.motion import Motion
from implicitmotion.data.protocols import OWN_DATA, Protocol
from implicitmotion.data.selection import JointSelection, select_joints
from implicitmotion.data.sides import split_sides
from implicitmotion.data.skeleton import Skeleton
from implicitmotion.data.windows import Windows

__all__ = [
    "OWN_DATA",
    "Clip",
    "Dataset",
    "JointSelection",
    "Motion",
    "MotionFileError",
    "Protocol",
    "Skeleton",
    "Windows",
    "atomic_path",
    "calibration_frames",
    "euler_angles",
    "forward_kinematics",
    "humanoid_clips",
    "load_clips",
    "load_dataset",
    "read_motion",
    "read_people",
    "rotation_matrices",
    "select_joints",
    "split_sides",
    "unify",
    "write_motion",
]
