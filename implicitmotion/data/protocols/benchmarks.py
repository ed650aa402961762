"""The CMU, Human3.6M and 3DPW benchmarks: their files, splits and joints."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from implicitmotion.data import bodies
from implicitmotion.data.clips import Clip, find_files, label_people
from implicitmotion.data.formats import read_people
from implicitmotion.data.formats.expmap import read_angles, read_expmap
from implicitmotion.data.motion import Motion
from implicitmotion.data.protocols.protocol import Protocol
from implicitmotion.data.selection import JointSelection
from implicitmotion.data.skeleton import Skeleton
from implicitmotion.data.splits import SPLITS, split_of

_CMU_ACTIONS = "basketball basketball_signal directing_traffic jumping running soccer walking washwindow"
_H36M_ACTIONS = (
    "walking eating smoking discussion directions greeting phoning posing purchases sitting sittingdown "
    "takingphoto waiting walkingdog walkingtogether"
)
_H36M_SUBJECTS = dict.fromkeys(["s1", "s6", "s7", "s8", "s9"], "train") | {"s11": "validation", "s5": "test"}


@dataclass(frozen=True)
class Benchmark:
    """A protocol with its data's layout. `split` gives a file's split, or None if the file is unused."""

    protocol: Protocol
    skeleton: Skeleton
    joints: JointSelection
    fps: float
    actions: tuple[str, ...]
    layout: str
    extensions: tuple[str, ...]
    split: Callable[[Path], str | None]


CMU = Benchmark(
    Protocol(
        "cmu",
        "CMU benchmark: 38 joints at 60 Hz without root motion, actions weighted equally; labels and "
        "millimetres are the papers' nominal ones.",
        mean_frames=(2, 4, 8, 10, 25),
        label_fps=25,
        test_sets=("all", "8"),
    ),
    bodies.CMU.skeleton,
    JointSelection(
        38, (0, 1, 2, 7, 8, 13), ((16, 15), (20, 15), (24, 23), (27, 23), (29, 15), (33, 32), (36, 32))
    ),
    fps=60.0,
    actions=tuple(_CMU_ACTIONS.split()),
    layout="<train or test>/<action>/<action>_<take>.txt",
    extensions=(".txt", ".npy", ".npz"),
    split=lambda file: split_of(file.parent.parent.name),
)
H36M = Benchmark(
    Protocol(
        "h36m",
        "Human3.6M: subject S5, 32 joints at 25 Hz without root motion, actions weighted equally.",
        mean_frames=(2, 4, 8, 10, 14, 25),
        test_sets=("all", "8", "256"),
    ),
    bodies.H36M.skeleton,
    JointSelection(32, (0, 1, 6, 11), ((16, 13), (20, 19), (23, 22), (24, 13), (28, 27), (31, 30))),
    fps=25.0,
    actions=tuple(_H36M_ACTIONS.split()),
    layout="S<subject>/<action>_<1 or 2>.txt",
    extensions=(".txt", ".npy", ".npz"),
    split=lambda file: _H36M_SUBJECTS.get(file.parent.name.lower()),
)
THREE_DPW = Benchmark(
    Protocol(
        "3dpw",
        "3DPW: 24 joints at 30 Hz relative to the pelvis, all windows pooled.",
        future=30,
        frames=(3, 6, 12, 18, 24, 30),
        mean_frames=(3, 6, 12, 18, 24, 30),
    ),
    bodies.SMPL,
    JointSelection(24, (0,)),
    fps=30.0,
    actions=("all",),
    layout="sequenceFiles/<train, validation or test>/<name>.pkl",
    extensions=(".pkl", ".npz"),
    split=lambda file: split_of(file.parent.name),
)
BENCHMARKS = {benchmark.protocol.name: benchmark for benchmark in (CMU, H36M, THREE_DPW)}


def load_benchmark(
    path: str | os.PathLike[str], benchmark: Benchmark, *, fps: float | None, validate: bool, angles: bool
) -> dict[str, list[Clip]]:
    """The benchmark's clips under `path`, by split, in the order of its actions and takes."""
    takes: dict[Path, tuple[int, int, str, str, Path]] = {}
    for extension in benchmark.extensions:
        for name, file in find_files(path, [extension]).items():
            split, take = benchmark.split(Path(os.path.abspath(file))), _take(file, benchmark)
            if split and take:
                held_out = validate and benchmark is CMU and split == "train" and take[1] == 5
                # A take that is there in several formats counts once.
                takes.setdefault(
                    file.with_suffix(""), (*take, name, "validation" if held_out else split, file)
                )
    if not takes:
        raise ValueError(
            f"{path} holds no file of the {benchmark.protocol.name} benchmark; expected {benchmark.layout} "
            "or the same as .npz. Leave out --protocol for your own clips."
        )
    splits: dict[str, list[Clip]] = {split: [] for split in SPLITS}
    for action, _, name, split, file in sorted(takes.values()):
        for label, motion in label_people(name, _read(file, benchmark, fps, angles)):
            splits[split].append(Clip(label, benchmark.actions[action], _conform(motion, file, benchmark)))
    return splits


def _take(file: Path, benchmark: Benchmark) -> tuple[int, int] | None:
    """The number of the file's action and of its take, or None for a file that the benchmark does not use."""
    if benchmark is THREE_DPW:
        return 0, 0
    match = re.fullmatch(r"(.+)_(\d+)", file.stem.lower())
    if not match or match[1] not in benchmark.actions or file.parent.name == "walking_extra":
        return None
    return benchmark.actions.index(match[1]), int(match[2])


def _read(file: Path, benchmark: Benchmark, fps: float | None, angles: bool) -> list[Motion]:
    if file.suffix.lower() in (".txt", ".npy"):
        return [read_angles(file) if angles else read_expmap(file)]
    if angles:
        raise ValueError(
            f"{file} holds positions, but --angles needs the exponential maps of CMU or Human3.6M, "
            "as .txt or .npy files."
        )
    return read_people(file, fps)


def _conform(motion: Motion, file: Path, benchmark: Benchmark) -> Motion:
    """The motion at the benchmark's rate, with positions in millimetres and relative to the root."""
    if motion.skeleton.names != benchmark.skeleton.names:
        raise ValueError(
            f"{file} has {len(motion.skeleton)} joints, from {motion.skeleton.names[0]!r} on, which are not "
            f"the {len(benchmark.skeleton)} of the {benchmark.protocol.name} benchmark. Check --protocol."
        )
    motion = motion.resample(benchmark.fps)
    if motion.units not in (None, "rad"):
        motion = motion.to_units("mm")
    positions = motion.positions.float()
    return Motion(positions - positions[:, :1], benchmark.fps, benchmark.skeleton, motion.units or "mm")
