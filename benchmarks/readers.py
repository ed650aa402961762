"""Reading motion files: BVH against bvhio, and how time and memory grow with a file's size.

All files are synthetic: smooth random channels on a made-up rig of 60 joints.
"""

import argparse
import tempfile
import time
import tracemalloc
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.measure import race, table
from implicitmotion.data import read_motion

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


def write_csv(path: Path, frames: int) -> None:
    rows = channel_rows(3 * JOINTS, min(frames, 500), ",")
    with path.open("w") as handle:
        handle.write(",".join(["time", *(f"j{j}_{axis}" for j in range(JOINTS) for axis in "xyz")]) + "\n")
        handle.writelines(f"{frame / 100},{rows[frame % len(rows)]}" for frame in range(frames))


def bvhio_positions(path: Path, frames: int) -> np.ndarray:
    import bvhio

    root = bvhio.readAsHierarchy(str(path))
    joints = [joint for joint, _, _ in root.layout()]
    poses = []
    for frame in range(frames):
        root.loadPose(frame)
        poses.append([tuple(joint.PositionWorld) for joint in joints])
    return np.array(poses)


def against_bvhio(folder: Path, lengths: list[int], seconds: float) -> None:
    import bvhio

    rows = []
    for frames in lengths:
        write_bvh(path := folder / "take.bvh", frames)
        contenders = {
            "ours": partial(read_motion, path),
            "positions": partial(bvhio_positions, path, frames),
            "parse": partial(bvhio.readAsBvh, str(path)),
        }
        ours, positions, parse = (1000 * took for took in race(contenders, seconds, warmup=1).values())
        rows.append([frames, ours, positions, positions / ours, parse, parse / ours])
    header = ["Frames", "Ours (ms)", "bvhio (ms)", "Ratio", "bvhio, parsing only (ms)", "Ratio"]
    table("From a BVH file to every joint's position", header, rows)


def growth(folder: Path, megabytes: list[float]) -> None:
    rows = []
    for extension, write in (("bvh", write_bvh), ("csv", write_csv)):
        for target in megabytes:
            write(path := folder / f"take.{extension}", round(target * 1e6 / 1510))
            size = path.stat().st_size / 1e6
            start = time.process_time()
            read_motion(path)
            took = time.process_time() - start
            tracemalloc.start()  # it sees NumPy's arrays, in which the readers hold everything large
            read_motion(path)
            peak = tracemalloc.get_traced_memory()[1] / 1e6
            tracemalloc.stop()
            path.unlink()
            rows.append([extension.upper(), size, took, size / took, peak, peak / size])
    header = ["Format", "File (MB)", "CPU time (s)", "MB/s", "Peak memory (MB)", "Memory / file"]
    table("Time and memory against file size", header, rows)


def main(quick: bool = False) -> None:
    with tempfile.TemporaryDirectory() as folder:
        against_bvhio(Path(folder), [10] if quick else [30, 300, 1000], 0.01 if quick else 0.5)
        growth(Path(folder), [0.1, 0.5] if quick else [5, 50, 500])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true")
    main(parser.parse_args().quick)
