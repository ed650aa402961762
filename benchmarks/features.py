"""Every public feature through Python and the command line, small and ten times larger.

    python -m benchmarks.features

Inputs are synthetic. The readers have their own benchmark.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch

from benchmarks.measure import race, table
from implicitmotion import Stream, evaluate, fit, load, predict, read_motion, write_motion
from implicitmotion.data import Motion, Skeleton, Windows
from implicitmotion.data.synthetic import synthetic_clips
from implicitmotion.models import MotionDEQ
from implicitmotion.viz import write_forecast


def rig_clip(joints, frames):
    """A humanoid of 17 joints, with the rest hung from them as a rig's fingers and helpers are."""
    clip = synthetic_clips(1, frames / 30)[0]
    clip = clip.subset([name for name in clip.skeleton.names if not name.endswith(("toe", "hand"))])
    hosts = [index % 17 for index in range(joints - 17)]
    names = [*clip.skeleton.names, *(f"extra{index}" for index in range(len(hosts)))]
    positions = torch.cat([clip.positions, clip.positions[:, hosts] + 30 * torch.randn(len(hosts), 3)], dim=1)
    return Motion(positions, clip.fps, Skeleton(names, [*clip.skeleton.parents, *hosts]), clip.units)


def python_features(clip, folder):
    humanoid, own = load("humanoid"), MotionDEQ(clip.skeleton).eval()
    forecast, stream = predict(humanoid, clip), Stream(humanoid, clip.skeleton, clip.fps)
    windows, observed = Windows([clip], 10, 25), clip.crop(len(clip) - 30)
    write_motion(clip, folder / "clip.npz")
    stream.push(clip.positions[None, :15])
    return {
        "`load`": lambda: load("humanoid"),
        "`read_motion`, .npz": lambda: read_motion(folder / "clip.npz"),
        "`Windows`": lambda: Windows([clip], 10, 25),
        "Cutting 64 windows": lambda: windows[torch.randint(len(windows), (64,))],
        "A model of all joints, one window": torch.no_grad()(lambda: own(clip.positions[None, :10])),
        "`fit` of all joints, 5 steps and validation": lambda: fit(
            MotionDEQ(clip.skeleton), clip, steps=5, progress=False
        ),
        "`evaluate`": lambda: evaluate(humanoid, clip),
        "`predict`": lambda: predict(humanoid, clip),
        "`Stream.push`": lambda: stream.push(clip.positions[None, 15:16]),
        **{
            f"`write_forecast`, {kind}": lambda kind=kind: write_forecast(
                folder / f"out{kind}", observed, forecast
            )
            for kind in (".html", ".png", ".gif", ".bvh", ".csv")
        },
    }


def commands(clip):
    tool = ["-m", "implicitmotion"]
    return {
        "`import torch`, for comparison": ["-c", "import torch"],
        "`import implicitmotion`": ["-c", "import implicitmotion"],
        "`from implicitmotion import fixed_point`": ["-c", "from implicitmotion import fixed_point"],
        "`implicitmotion --help`": [*tool, "--help"],
        "`implicitmotion inspect`": [*tool, "inspect", clip],
        "`implicitmotion predict`, to the viewer": [
            *tool,
            "predict",
            clip,
            "--out",
            clip.with_suffix(".html"),
        ],
        "`implicitmotion evaluate`": [*tool, "evaluate", "humanoid", clip],
        "`implicitmotion stream`": [*tool, "stream", clip],
        "`implicitmotion train --steps 5`": [
            *tool,
            "train",
            clip,
            "--out",
            clip.parent / "run",
            "--steps",
            "5",
        ],
    }


def time_process(arguments):
    began = time.perf_counter()
    subprocess.run(
        [sys.executable, *arguments], check=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    return time.perf_counter() - began


def main(quick: bool = False) -> None:
    torch.manual_seed(0)
    sizes, columns = [(17, 90)] if quick else [(17, 300), (17, 3000), (170, 300)], []
    for joints, frames in sizes:
        with tempfile.TemporaryDirectory() as name:
            times = race(python_features(rig_clip(joints, frames), Path(name)), seconds=0, warmup=0)
            times |= {label: time_process(words) for label, words in commands(Path(name, "clip.npz")).items()}
        columns.append(times)
    table(
        "Features, in ms; commands are whole processes",
        ["", *(f"{joints} joints, {frames:,} frames" for joints, frames in sizes)],
        [[label, *(1000 * times[label] for times in columns)] for label in columns[0]],
    )


if __name__ == "__main__":
    main()
