"""Motion files: one reader and one writer, which go by the extension."""

from implicitmotion.data.formats.atomic import atomic_path
from implicitmotion.data.formats.bvh import BvhSource
from implicitmotion.data.formats.files import EXTENSIONS, read_motion, read_people, write_motion
from implicitmotion.data.formats.limits import MotionFileError, NotMotionError

__all__ = [
    "EXTENSIONS",
    "BvhSource",
    "MotionFileError",
    "NotMotionError",
    "atomic_path",
    "read_motion",
    "read_people",
    "write_motion",
]
