"""Every public feature through Python and the command line, small and ten times larger.

    python -m benchmarks.features

Inputs are synthetic. The readers, the particle cells and ONNX export have their own benchmarks.
"""

import itertools
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch

from benchmarks.measure import race, table
from implicitmotion import (
    Stream,
    argmin,
    evaluate,
    fit,
    fixed_point,
    load,
    predict,
    read_motion,
    root_find,
    write_motion,
)
from implicitmotion.backward import Reversible, Unrolled
from implicitmotion.data import Motion, Skeleton, Windows
from implicitmotion.data.synthetic import synthetic_clips
from implicitmotion.layers import MonotoneConv, MonotoneLinear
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


def layer_features(batch):
    """Each is a solve and its backward pass, with 32 numbers a sample."""
    mix, x = torch.nn.Linear(32, 32), torch.randn(batch, 32, requires_grad=True)
    dense, convolution, start = MonotoneLinear(32), MonotoneConv(2), torch.zeros(batch, 32)

    def cell(z):
        return torch.tanh(mix(z) + x)

    solves = {
        "`fixed_point`": lambda: fixed_point(cell, start),
        "with `has_aux`": lambda: fixed_point(lambda z: (cell(z), z), start, has_aux=True),
        "with `segments`": lambda: fixed_point(cell, start, segments=torch.arange(batch) // 8),
        "with a complex state": lambda: fixed_point(lambda z: 0.5j * z.roll(1, 1) + x, start + 0j),
        "with `Unrolled`": lambda: fixed_point(cell, start, backward=Unrolled()),
        "with `Reversible`": lambda: fixed_point(cell, start, backward=Reversible()),
        "`root_find`": lambda: root_find(lambda z: z**3 + z - cell(z), start),
        "`argmin`": lambda: argmin(lambda z: (z.cosh() + (mix(z) - x).square()).sum(dim=1), start),
        "`MonotoneLinear`": lambda: dense(start, x),
        "`MonotoneConv`": lambda: convolution(start.view(-1, 2, 4, 4), x.view(-1, 2, 4, 4)),
    }
    return {name: lambda solve=solve: solve().value.real.sum().backward() for name, solve in solves.items()}


def python_features(clip, folder):
    humanoid, own = load("humanoid"), MotionDEQ(clip.skeleton).eval()
    forecast, stream = predict(humanoid, clip), Stream(humanoid, clip.skeleton, clip.fps)
    windows, observed = Windows([clip], 10, 25), clip.crop(len(clip) - 30)
    write_motion(clip, folder / "clip.npz")
    stream.push(clip.positions[None, :15])
    timed, clock = Stream(humanoid, clip.skeleton, clip.fps), itertools.count(15)
    timed.push(clip.positions[None, :15], times=torch.arange(15) / clip.fps)
    lossy = clip.positions[None, 15:16].index_fill(2, torch.tensor([3, 8]), torch.nan)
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
        "with `seconds=3`": lambda: predict(humanoid, clip, seconds=3),
        "with `samples=10`": lambda: predict(humanoid, clip, samples=10),
        "`Stream.push`": lambda: stream.push(clip.positions[None, 15:16]),
        "with `times` and lost joints": lambda: timed.push(lossy, times=[next(clock) / clip.fps + 0.004]),
        **{
            f"`write_forecast`, {kind}": lambda kind=kind: write_forecast(
                folder / f"out{kind}", observed, forecast
            )
            for kind in (".html", ".png", ".gif", ".bvh", ".csv", ".trc")
        },
    }


def commands(clip):
    page, tool = clip.with_suffix(".html"), ["-m", "implicitmotion"]
    predicting, training = (
        [*tool, "predict", clip, "--out", page],
        [*tool, "train", clip, "--steps", "5", "--out"],
    )
    return {
        "`import torch`, for comparison": ["-c", "import torch"],
        "`from implicitmotion import fixed_point`": ["-c", "from implicitmotion import fixed_point"],
        "`implicitmotion --help`": [*tool, "--help"],
        "`implicitmotion inspect`": [*tool, "inspect", clip],
        "`implicitmotion predict`, to the viewer": predicting,
        "with `--samples 10 --seconds 2`": [*predicting, "--samples", "10", "--seconds", "2"],
        "`implicitmotion evaluate`": [*tool, "evaluate", "humanoid", clip],
        "`implicitmotion stream`": [*tool, "stream", clip],
        "`implicitmotion train --steps 5`": [*training, clip.parent / "run"],
        "with `--from humanoid`": [*training, clip.parent / "tuned", "--from", "humanoid"],
        "with `--humanoid`": [*training, clip.parent / "mixed", "--humanoid"],
    }


def time_process(arguments):
    began = time.perf_counter()
    subprocess.run(
        [sys.executable, *arguments], check=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    return time.perf_counter() - began


def main(quick: bool = False) -> None:
    torch.manual_seed(0)
    batches = [8] if quick else [32, 320]
    columns = [race(layer_features(batch), seconds=0 if quick else 0.3, warmup=1) for batch in batches]
    rows = [[label, *(1000 * times[label] for times in columns)] for label in columns[0]]
    table("A solve and its gradient, in ms", ["", *(f"Batch {batch}" for batch in batches)], rows)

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
