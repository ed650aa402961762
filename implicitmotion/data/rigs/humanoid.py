"""The fourteen joints that every humanoid rig has."""

from torch import Tensor

from implicitmotion.data.skeleton import Skeleton

HUMANOID = Skeleton(
    [
        "pelvis",
        *("left_hip", "left_knee", "left_ankle"),
        *("right_hip", "right_knee", "right_ankle"),
        "head",
        *("left_shoulder", "left_elbow", "left_wrist"),
        *("right_shoulder", "right_elbow", "right_wrist"),
    ],
    [-1, 0, 1, 2, 0, 4, 5, 0, 0, 8, 9, 0, 11, 12],
)
"""The skeleton of the pretrained `humanoid` model. A hip is the top of a thigh, a shoulder that of an arm."""

PELVIS, HEAD = 0, 7
# Left, then right.
HIPS, KNEES, ANKLES = [1, 4], [2, 5], [3, 6]
SHOULDERS, ELBOWS, WRISTS = [8, 11], [9, 12], [10, 13]


def check_windows(windows: Tensor) -> None:
    """Refuse what cannot be a batch of `HUMANOID` windows."""
    if windows.shape[2:] != (len(HUMANOID), 3):
        raise ValueError(f"Got windows of shape {tuple(windows.shape)}; expected (batch, frames, 14, 3).")
