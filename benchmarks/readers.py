"""Each reader beside the quickest Python readers of its format, at a usual size and at ten times that.

All files are synthetic: smooth random channels for 60 joints. The peers come with the `benchmarks` extra.
Each goes from the file to an array of positions. Where no library is kept up, the peer is the usual script.
"""

import argparse
import tempfile
import time
import warnings
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from benchmarks.measure import table
from implicitmotion.data import Motion, Skeleton, read_motion, write_motion

JOINTS = 60
CHAIN = 6  # joints in a limb


def channel_rows(columns: int, frames: int, delimiter: str) -> list[str]:
    phases = np.random.default_rng(0).uniform(0, 6, columns)
    values = 40 * np.sin(np.arange(frames)[:, None] / 50 + phases)
    return [delimiter.join(f"{value:.4f}" for value in row) + "\n" for row in values]


def write_bvh(path: Path, frames: int) -> None:
    turns = "Zrotation Xrotation Yrotation"
    text = f"HIERARCHY\nROOT root\n{{\nOFFSET 0 0 0\nCHANNELS 6 Xposition Yposition Zposition {turns}\n"
    for limb in range(0, JOINTS - 1, CHAIN):
        joints = range(limb, min(limb + CHAIN, JOINTS - 1))
        text += "".join(f"JOINT j{joint}\n{{\nOFFSET 1 9 2\nCHANNELS 3 {turns}\n" for joint in joints)
        text += "End Site\n{\nOFFSET 0 5 0\n}\n" + "}\n" * len(joints)
    rows = channel_rows(3 + 3 * JOINTS, min(frames, 500), " ")
    with path.open("w") as handle:
        handle.write(f"{text}}}\nMOTION\nFrames: {frames}\nFrame Time: 0.01\n")
        handle.writelines(rows[frame % len(rows)] for frame in range(frames))


def markers(frames: int) -> np.ndarray:
    phases = np.random.default_rng(0).uniform(0, 6, (JOINTS, 3))
    return (900 * np.sin(np.arange(frames)[:, None, None] / 50 + phases)).round(3)


def write_own(path: Path, frames: int) -> None:
    write_motion(
        Motion(markers(frames), 100, Skeleton([f"m{j}" for j in range(JOINTS)], [-1] * JOINTS), "mm"), path
    )


def write_nexus(path: Path, frames: int) -> None:
    """Each row has lost a marker."""
    with path.open("w") as handle:
        handle.write("Trajectories\n100\n," + "".join(f",S:m{j},," for j in range(JOINTS)) + "\n")
        handle.write(f"Frame,Sub Frame{',X,Y,Z' * JOINTS}\n,{',mm' * 3 * JOINTS}\n")
        for frame, pose in enumerate(markers(frames).tolist()):
            pose[frame // 20 % JOINTS] = [""] * 3
            handle.write(f"{frame + 1},0," + ",".join(str(value) for point in pose for value in point) + "\n")


def write_long(path: Path, frames: int) -> None:
    with path.open("w") as handle:
        handle.write("frame,landmark,x,y,z,visibility\n")
        for frame, pose in enumerate(markers(frames).tolist()):
            handle.writelines(f"{frame},m{j},{x},{y},{z},0.9\n" for j, (x, y, z) in enumerate(pose))


def write_c3d(path: Path, frames: int) -> None:
    import ezc3d

    take = ezc3d.c3d()
    take["parameters"]["POINT"]["RATE"]["value"] = [100]
    take["parameters"]["POINT"]["LABELS"]["value"] = [f"m{j}" for j in range(JOINTS)]
    take["data"]["points"] = markers(frames).transpose(2, 1, 0)
    take.write(str(path))


def write_mvnx(path: Path, frames: int) -> None:
    segments = "".join(f'<segment label="m{j}"/>' for j in range(JOINTS))
    with path.open("w") as handle:
        handle.write(f'<mvnx><subject frameRate="100"><segments>{segments}</segments><frames>\n')
        for frame, row in enumerate(channel_rows(3 * JOINTS, frames, " ")):
            kinds = ("position", "velocity", "acceleration", "angularVelocity", "jointAngle")
            handle.write(
                f'<frame index="{frame}">' + "".join(f"<{k}>{row}</{k}>" for k in kinds) + "</frame>"
            )
        handle.write("</frames></subject></mvnx>")


def write_ntu(path: Path, frames: int) -> None:
    body = "1\n7205 0 1 1 1 1 0 0.1 0.1 2\n25\n" + "".join(channel_rows(12, 25, " "))
    path.write_text(f"{frames}\n{body * frames}")


def pybvh(path: Path):
    import pybvh

    return pybvh.read_bvh_file(path, world_up="+y", warn_on_world_up_disagreement=False).node_positions()


def pandas(path: Path, **options):
    import pandas

    return pandas.read_csv(path, **options)


def trc_data_reader(path: Path):
    from trc import TRCData

    (take := TRCData()).load(str(path))
    return np.array([take[name] for name in take["Markers"]])


def ezc3d(path: Path):
    import ezc3d

    return ezc3d.c3d(str(path))["data"]["points"]


def c3d(path: Path):
    import c3d

    with path.open("rb") as handle:
        return np.array([points for _, points, _ in c3d.Reader(handle).read_frames()])


def element_tree(path: Path):
    return np.array([pose.text.split() for pose in ElementTree.parse(path).iter("position")], float)


def split_lines(path: Path):
    rows = map(str.split, path.read_text().splitlines())
    return np.array([row[:3] for row in rows if len(row) == 12], float)


# The file's name, its writer, its usual number of frames and the peers.
FORMATS = {
    "BVH": ("take.bvh", write_bvh, 1000, {"pybvh": pybvh}),
    "CSV": ("take.csv", write_own, 1000, {"pandas": lambda path: pandas(path).to_numpy()}),
    "Nexus CSV with gaps": (
        "take.csv", write_nexus, 1000, {"pandas": lambda path: pandas(path, skiprows=5, header=None).to_numpy()},
    ),
    "CSV, a row a point": (
        "take.csv", write_long, 1000,
        {"pandas": lambda path: pandas(path).pivot(index="frame", columns="landmark", values=[*"xyz"]).to_numpy()},
    ),
    "TRC": (
        "take.trc", write_own, 1000,
        {
            "pandas": lambda path: pandas(path, sep="\t", skiprows=6, header=None).to_numpy(),
            "trc-data-reader": trc_data_reader,
        },
    ),
    "C3D": ("take.c3d", write_c3d, 1000, {"ezc3d": ezc3d, "c3d": c3d}),
    "MVNX": ("take.mvnx", write_mvnx, 1000, {"ElementTree": element_tree}),
    "NTU": ("take.skeleton", write_ntu, 100, {"str.split": split_lines}),
}  # fmt: skip


def cpu_milliseconds(readers: dict, path: Path, rounds: int) -> dict[str, float]:
    """Each reader's least CPU time. They take turns, so that a change in the machine's load hits them alike."""
    least = dict.fromkeys(readers, np.inf)
    for _ in range(rounds):
        for name, read in readers.items():
            start = time.process_time()
            read(path)
            least[name] = min(least[name], 1000 * (time.process_time() - start))
    return least


def main(quick: bool = False) -> None:
    rows = []
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        for title, (name, write, usual, peers) in FORMATS.items():
            readers = {"ours": lambda path: read_motion(path, 100), **peers}
            for frames in [10] if quick else [usual, 10 * usual]:
                try:
                    write(path := Path(folder, name), frames)
                    took = cpu_milliseconds(readers, path, 1 if quick else 7 if frames == usual else 3)
                except ImportError as error:
                    print(f"{title} is left out: {error}.")
                    break
                best = min(peers, key=took.__getitem__)
                size, ours = path.stat().st_size / 1e6, took["ours"]
                rows.append([title, frames, size, ours, best, took[best], took[best] / ours])
    table(
        "Reading a file, in CPU ms",
        ["Format", "Frames", "MB", "Ours", "Quickest peer", "Its time", "Ratio"],
        rows,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true")
    main(parser.parse_args().quick)
