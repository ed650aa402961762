"""The skeletons of data sets and pose estimators, which their files do not carry."""

from dataclasses import dataclass

from implicitmotion.data.skeleton import Skeleton

Offset = tuple[float, float, float]


@dataclass(frozen=True)
class Body:
    """The one body on which a benchmark plays all its joint angles, and the rate of its files."""

    skeleton: Skeleton
    offsets: tuple[Offset, ...]
    fps: float


def _body(fps: float, joints: list[tuple[str, int, Offset]]) -> Body:
    names, parents, offsets = zip(*joints, strict=True)
    return Body(Skeleton(names, parents), offsets, fps)


# Name, parent and offset. CMU's offsets are in the papers' "millimetres", 70 to a BVH unit.
CMU = _body(
    120.0,
    [
        ("Hips", -1, (0.0, 0.0, 0.0)),
        ("LHipJoint", 0, (0.0, 0.0, 0.0)),
        ("LeftUpLeg", 1, (115.9718, -126.1974, 43.7339)),
        ("LeftLeg", 2, (181.804, -499.5032, 0.0)),
        ("LeftFoot", 3, (174.4652, -479.339, 0.0)),
        ("LeftToeBase", 4, (13.7928, -37.8952, 150.2067)),
        ("LeftToeBase_end", 5, (0.0, 0.0, 77.8743)),
        ("RHipJoint", 0, (0.0, 0.0, 0.0)),
        ("RightUpLeg", 7, (-112.749, -126.1974, 43.7332)),
        ("RightLeg", 8, (-181.6514, -499.0839, 0.0)),
        ("RightFoot", 9, (-172.746, -474.6168, 0.0)),
        ("RightToeBase", 10, (-16.1168, -44.2806, 149.3576)),
        ("RightToeBase_end", 11, (0.0, 0.0, 78.0983)),
        ("LowerBack", 0, (0.0, 0.0, 0.0)),
        ("Spine", 13, (1.3727, 143.815, -9.8784)),
        ("Spine1", 14, (0.7147, 144.5052, -4.1447)),
        ("Neck", 15, (0.0, 0.0, 0.0)),
        ("Neck1", 16, (0.4991, 109.6977, 10.4776)),
        ("Head", 17, (2.4003, 109.2287, -7.0042)),
        ("Head_end", 18, (0.9135, 113.792, -3.6855)),
        ("LeftShoulder", 15, (0.0, 0.0, 0.0)),
        ("LeftArm", 20, (247.9435, 63.3052, -12.1548)),
        ("LeftForeArm", 21, (340.5591, 0.0, 0.0)),
        ("LeftHand", 22, (234.8878, 0.0, 0.0)),
        ("LeftFingerBase", 23, (0.0, 0.0, 0.0)),
        ("LeftHandIndex1", 24, (46.2819, 0.0, 0.0)),
        ("LeftHandIndex1_end", 25, (37.3142, 0.0, 0.0)),
        ("LThumb", 23, (0.0, 0.0, 0.0)),
        ("LThumb_end", 27, (37.884, 0.0, 37.884)),
        ("RightShoulder", 15, (0.0, 0.0, 0.0)),
        ("RightArm", 29, (-244.8614, 53.1958, -22.8312)),
        ("RightForeArm", 30, (-351.8543, 0.0, 0.0)),
        ("RightHand", 31, (-235.5017, 0.0, 0.0)),
        ("RightFingerBase", 32, (0.0, 0.0, 0.0)),
        ("RightHandIndex1", 33, (-51.1287, 0.0, 0.0)),
        ("RightHandIndex1_end", 34, (-41.2209, 0.0, 0.0)),
        ("RThumb", 32, (0.0, 0.0, 0.0)),
        ("RThumb_end", 36, (-41.8502, 0.0, 41.8502)),
    ],
)

H36M = _body(
    50.0,
    [
        ("Hips", -1, (0.0, 0.0, 0.0)),
        ("RightUpLeg", 0, (-132.948591, 0.0, 0.0)),
        ("RightLeg", 1, (0.0, -442.894612, 0.0)),
        ("RightFoot", 2, (0.0, -454.206447, 0.0)),
        ("RightToeBase", 3, (0.0, 0.0, 162.767078)),
        ("RightToeBase_end", 4, (0.0, 0.0, 74.999437)),
        ("LeftUpLeg", 0, (132.948826, 0.0, 0.0)),
        ("LeftLeg", 6, (0.0, -442.894413, 0.0)),
        ("LeftFoot", 7, (0.0, -454.20659, 0.0)),
        ("LeftToeBase", 8, (0.0, 0.0, 162.767426)),
        ("LeftToeBase_end", 9, (0.0, 0.0, 74.999948)),
        ("Spine", 0, (0.0, 0.1, 0.0)),
        ("Spine1", 11, (0.0, 233.383263, 0.0)),
        ("Neck", 12, (0.0, 257.077681, 0.0)),
        ("Head", 13, (0.0, 121.134938, 0.0)),
        ("Head_end", 14, (0.0, 115.002227, 0.0)),
        ("LeftShoulder", 12, (0.0, 257.077681, 0.0)),
        ("LeftArm", 16, (0.0, 151.034226, 0.0)),
        ("LeftForeArm", 17, (0.0, 278.882773, 0.0)),
        ("LeftHand", 18, (0.0, 251.733451, 0.0)),
        ("LeftHandThumb", 19, (0.0, 0.0, 0.0)),
        ("LeftHandThumb_end", 20, (0.0, 0.0, 99.999627)),
        ("L_Wrist_End", 19, (0.0, 100.000188, 0.0)),
        ("L_Wrist_End_end", 22, (0.0, 0.0, 0.0)),
        ("RightShoulder", 12, (0.0, 257.077681, 0.0)),
        ("RightArm", 24, (0.0, 151.031437, 0.0)),
        ("RightForeArm", 25, (0.0, 278.892924, 0.0)),
        ("RightHand", 26, (0.0, 251.72868, 0.0)),
        ("RightHandThumb", 27, (0.0, 0.0, 0.0)),
        ("RightHandThumb_end", 28, (0.0, 0.0, 99.999888)),
        ("R_Wrist_End", 27, (0.0, 137.499922, 0.0)),
        ("R_Wrist_End_end", 30, (0.0, 0.0, 0.0)),
    ],
)

_SMPL_NAMES = (
    "pelvis left_hip right_hip spine1 left_knee right_knee spine2 left_ankle right_ankle spine3 left_foot "
    "right_foot neck left_collar right_collar head left_shoulder right_shoulder left_elbow right_elbow "
    "left_wrist right_wrist left_hand right_hand "
)
SMPL = Skeleton(
    _SMPL_NAMES.split(), [-1, 0, 0, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 9, 9, 12, 13, 14, 16, 17, 18, 19, 20, 21]
)


def _layout(names: str, parents: list[int]) -> Skeleton:
    return Skeleton(names.split(), parents)


def _pairs(parts: str) -> str:
    return " ".join(f"left_{part} right_{part}" for part in parts.split())


# COCO and MediaPipe have no point on the spine, so the face and each side of the body are trees of their own.
LAYOUTS = {
    "h36m17": _layout(
        "pelvis right_hip right_knee right_ankle left_hip left_knee left_ankle spine neck nose head "
        "left_shoulder left_elbow left_wrist right_shoulder right_elbow right_wrist",
        [-1, 0, 1, 2, 0, 4, 5, 0, 7, 8, 9, 8, 11, 12, 8, 14, 15],
    ),
    "coco17": _layout(
        "nose " + _pairs("eye ear shoulder elbow wrist hip knee ankle"),
        [-1, 0, 0, 1, 2, 11, 12, 5, 6, 7, 8, -1, -1, 11, 12, 13, 14],
    ),
    "mediapipe33": _layout(
        "nose left_eye_inner left_eye left_eye_outer right_eye_inner right_eye right_eye_outer left_ear "
        "right_ear mouth_left mouth_right "
        + _pairs("shoulder elbow wrist pinky index thumb hip knee ankle heel foot_index"),
        [
            *(-1, 0, 1, 2, 0, 4, 5, 3, 6, 0, 0),
            *(23, 24, 11, 12, 13, 14, 15, 16, 15, 16, 15, 16),
            *(-1, -1, 23, 24, 25, 26, 27, 28, 27, 28),
        ],
    ),
    "smpl22": SMPL.subset(range(22)),
    "smpl24": SMPL,
    "ntu25": _layout(
        "SpineBase SpineMid Neck Head ShoulderLeft ElbowLeft WristLeft HandLeft ShoulderRight ElbowRight "
        "WristRight HandRight HipLeft KneeLeft AnkleLeft FootLeft HipRight KneeRight AnkleRight FootRight "
        "SpineShoulder HandTipLeft ThumbLeft HandTipRight ThumbRight",
        [-1, 0, 20, 2, 20, 4, 5, 6, 20, 8, 9, 10, 0, 12, 13, 14, 0, 16, 17, 18, 1, 7, 6, 11, 10],
    ),
}
"""The names and trees of the joint orders that pose estimators write."""
