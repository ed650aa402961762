"""Small synthetic files and clips for the tests of `data`."""

import pickle

import numpy as np
import torch

from implicitmotion.data import Motion, Skeleton, read_motion

BVH = """HIERARCHY
ROOT rig:Hips
{
  OFFSET 0 1 0
  CHANNELS 6 Xposition Yposition Zposition Zrotation Xrotation Yrotation
  JOINT rig:LeftLeg
  {
    OFFSET 2 0 0
    CHANNELS 3 Xrotation Yrotation Zrotation
    End Site
    {
      OFFSET 0 -3 0
    }
  }
}
MOTION
Frames: 2
Frame Time: 0.008333
0 0 0 0 0 0 0 0 0
10 20 30.5 90 0 0 90 0 0
"""

CSV = """time,hip_x,hip_y,hip_z,knee_x,knee_y,knee_z
0,1.5,2.5,-3.5,4,5,6
0.02,1.6,2.6,-3.6,,,
0.04,1.7,2.7,-3.7,4.2,5.2,6.2
"""

TRC = """PathFileType\t4\t(X/Y/Z)\ttake.trc
DataRate\tCameraRate\tNumFrames\tNumMarkers\tUnits
50.0\t50.0\t3\t2\tmm
Frame#\tTime\thip\t\t\tknee\t\t
\t\tX1\tY1\tZ1\tX2\tY2\tZ2

1\t0\t1.5\t2.5\t-3.5\t4\t5\t6
2\t0.02\t1.6\t2.6\t-3.6\t\t\t
3\t0.04\t1.7\t2.7\t-3.7\t4.2\t5.2\t6.2
"""

# What CSV and TRC hold.
MARKERS = torch.tensor(
    [[[1.5, 2.5, -3.5], [4, 5, 6]], [[1.6, 2.6, -3.6], [torch.nan] * 3], [[1.7, 2.7, -3.7], [4.2, 5.2, 6.2]]]
)

ASF = """:version 1.10
:units
  length 0.45
  angle deg
:root
  order TX TY TZ RX RY RZ
  axis XYZ
  position 0 0 0
  orientation 0 0 0
:bonedata
  begin
    name femur
    direction 0 -1 0
    length 4
    axis 0 0 90 XYZ
    dof ry
    limits (-160.0 20.0)
  end
  begin
    name tibia
    direction 1 0 0
    length 2
    axis 0 0 0 XYZ
  end
:hierarchy
  begin
    root femur
    femur tibia
  end
"""

AMC = """:FULLY-SPECIFIED
:DEGREES
1
root 0 0 0 0 0 0
femur 0
2
root 1 2 3 0 0 0
femur 90
3
root 0 0 0 90 0 90
femur 0
"""

BODY = Skeleton(["hips", "left_knee", "right_knee"], [-1, 0, 0])


def read_text(folder, name, text, fps=None):
    (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_motion(folder / name, fps)


def assert_same(actual, expected, atol=1e-5):
    torch.testing.assert_close(
        actual, torch.as_tensor(expected).to(actual), atol=atol, rtol=0, equal_nan=True
    )


def sway(frames=60, fps=30, seed=0, skeleton=BODY, units="mm"):
    """Smooth motion with a travelling root: the same function of time at any rate."""
    random = torch.Generator().manual_seed(seed)
    rest, phase = torch.randn(2, len(skeleton), 3, generator=random)
    time = torch.arange(frames)[:, None, None] / fps
    return Motion(300 * rest + 50 * torch.sin(4 * time + phase) + 200 * time, fps, skeleton, units)


def write_angles(path, rows, columns, seed):
    """A benchmark's file of exponential maps, as text or .npy."""
    path.parent.mkdir(parents=True, exist_ok=True)
    table = np.random.default_rng(seed).normal(0, 0.02, (rows, columns)).cumsum(0)
    np.save(path, table) if path.suffix == ".npy" else np.savetxt(path, table, "%.6f", ",")
    return table


def sequence_3dpw(people, protocol=2):
    return pickle.dumps({"sequence": "courtyard", "jointPositions": list(people)}, protocol)
