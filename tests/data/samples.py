"""Small synthetic files and clips for the tests of `data`."""

import pickle
import struct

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

MVNX = """<?xml version="1.0" encoding="UTF-8"?>
<mvnx xmlns="http://www.xsens.com/mvn/mvnx" version="4">
<subject label="suit" frameRate="60">
<segments><segment label="Pelvis" id="1"/><segment label="L5" id="2"/></segments>
<joints><joint label="jL5S1"><connector1>Pelvis/jL5S1</connector1><connector2>L5/jL5S1</connector2></joint></joints>
<frames>
<frame time="0" index="" type="npose"><position>0 0 1 0 0 2</position></frame>
<frame time="0" index="0" type="normal"><velocity>8 8 8 8 8 8</velocity><position>1 2 3 4 5 6</position></frame>
<frame time="17" index="1" type="normal"><position>1 2 3 4 5 7</position></frame>
<frame time="50" index="3" type="normal"><position>1 2 3 4 5 9</position></frame>
</frames></subject></mvnx>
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


def ntu_text(frames):
    """A .skeleton file from each frame's body numbers. A joint is at (body, frame, joint)."""
    lines = [len(frames)]
    for frame, bodies in enumerate(frames):
        lines.append(len(bodies))
        for body in bodies:
            lines += [f"{body} 0 1 1 1 1 0 0.1 0.2 2", 25]
            lines += [
                f"{body} {frame} {joint} 277.4 191.8 1036.2 519.1 -0.2 0.05 0.9 -0.1 2" for joint in range(25)
            ]
    return "".join(f"{line}\n" for line in lines)


def c3d_bytes(positions, rate=100, analog=0, scale=-1, dec=False, count=None, announced=None, segments=False):
    """A C3D file packed from the format's specification, so that it owes nothing to the library that we read with."""
    frames, markers, _ = positions.shape

    def floats(values):
        data = np.asarray(values, "<f4")
        return (4 * data).reshape(-1, 1).view("<u2")[:, ::-1].tobytes() if dec else data.tobytes()

    def entry(group, name, body):
        return (
            struct.pack("<bb", len(name), group)
            + name.encode()
            + struct.pack("<h", len(body) + 3)
            + body
            + b"\0"
        )

    def number(group, name, value):
        return entry(
            group,
            name,
            b"\4\0" + floats(value) if isinstance(value, float) else struct.pack("<bbH", 2, 0, value),
        )

    used, last = 0 if segments else markers, min(announced or frames, 65535)
    table = [
        entry(-group, name, b"") for group, name in enumerate(["POINT", "ANALOG", "TRIAL", "ROTATION"], 1)
    ]
    table += [number(1, "USED", used), number(1, "SCALE", float(scale)), number(1, "RATE", float(rate))]
    table += [number(2, "USED", int(analog > 0)), number(2, "RATE", float(analog * rate))]
    labels = "".join(f"M{marker:<2}" for marker in range(markers)).encode()
    table.append(entry(4 if segments else 1, "LABELS", struct.pack("<bbBB", -1, 2, 3, markers) + labels))
    if count == "long":
        table.append(number(1, "LONG_FRAMES", float(frames)))
    for name, frame in {"START": 1, "END": frames}.items() if count == "trial" else ():
        table.append(entry(3, f"ACTUAL_{name}_FIELD", struct.pack("<bbbI", 2, 1, 2, frame)))
    if segments:
        table += [number(4, "USED", markers), number(4, "DATA_START", 4), number(4, "RATIO", 1)]
        rows = np.tile(np.append(np.eye(4), 0), (frames, markers, 1))
        rows[..., 12:15] = positions
    else:
        rows = np.pad(positions / abs(scale), ((0, 0), (0, 0), (0, 1))).reshape(frames, -1)
        rows = np.pad(rows, ((0, 0), (0, analog)), constant_values=9)
    header = struct.pack("<BB5H", 2, 80, used, analog, 1, last, 0) + floats(scale)
    header += struct.pack("<2H", 4, analog) + floats(rate)
    data = floats(rows) if scale < 0 else rows.astype("<i2").tobytes()
    parameters = bytes([1, 80, 2, 85 if dec else 84]) + b"".join(table)
    return header.ljust(512, b"\0") + parameters.ljust(1024, b"\0") + data + bytes(-len(data) % 512)
