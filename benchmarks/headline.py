"""The default model against the paper's recipe as one would write it: training, inference and streaming.

    python -m benchmarks.headline

The windows are CMU's test takes if IMPLICITMOTION_DATA names a folder that holds `cmu_benchmark`, and
synthetic otherwise. Baselines have untrained weights, which does not change their cost.
"""

import itertools
import os
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import torch
from torch.utils.flop_counter import FlopCounterMode

from benchmarks import literal
from benchmarks.measure import BFLOAT16, peak_memory, race, table
from implicitmotion import Stream, load
from implicitmotion.codecs import BodyFrame
from implicitmotion.data import Motion, Windows, load_dataset
from implicitmotion.data.synthetic import synthetic_clips
from implicitmotion.equivariant.mlp import dense
from implicitmotion.models import EqMotion, MotionDEQ
from implicitmotion.training import default_recipe
from implicitmotion.training.devices import ProcessGroup, compiled
from implicitmotion.training.loop import Trainer
from implicitmotion.training.objective import Objective


def clips_for(model):
    if folder := os.environ.get("IMPLICITMOTION_DATA"):
        dataset = load_dataset(Path(folder, "cmu_benchmark"), "cmu")
        return [clip.motion.subset(model.skeleton.names) for clip in dataset.test]
    print(
        "Synthetic motion, on which the solver's steps and the errors are not the shipped model's usual ones."
    )
    joints = [index % 21 for index in range(len(model.skeleton))]
    return [
        Motion(clip.resample(60).positions[:, joints], 60, model.skeleton) for clip in synthetic_clips(8, 3)
    ]


def compare_training(windows, quick):
    baseline = MotionDEQ(windows.skeleton, preset="paper")
    adam, batch = torch.optim.Adam(baseline.parameters(), 5e-4), 1 if quick else 100

    def literal_step():
        adam.zero_grad()
        literal.implicit_loss(baseline, *windows[torch.randint(len(windows), (batch,))]).backward()
        adam.step()

    def ten_steps(trainer, numbers):  # Each draws its own solver budget.
        for _ in range(1 if quick else 10):
            trainer.step(next(numbers))

    steps, sizes = {"Literal recipe on torchdeq": literal_step}, [(batch, batch)]
    with ExitStack() as stack:
        for name, preset in (("Paper preset", "paper"), ("Default model", "fast")):
            model = MotionDEQ(windows.skeleton, preset=preset)
            recipe = default_recipe(model)
            trainer = Trainer(Objective(model, recipe), windows, 10**6, 0, ProcessGroup(torch.device("cpu")))
            stack.enter_context(compiled([] if quick else model.hot_modules()))
            steps[name] = partial(ten_steps, trainer, itertools.count())
            sizes.append((recipe.batch, recipe.batch * (1 if quick else 10)))
        times = race(steps, seconds=0 if quick else 6, warmup=1)
        peaks = [peak_memory(step) / 1e6 for step in steps.values()]
    rates = [count / seconds for (_, count), seconds in zip(sizes, times.values(), strict=True)]
    table(
        "Training, each with its own recipe, optimiser included",
        ["", "Batch", "Windows a second", "Times faster", "Peak MB", "Times less"],
        [
            [name, size, rate, rate / rates[0], peak, peaks[0] / peak]
            for name, (size, _), rate, peak in zip(steps, sizes, rates, peaks, strict=True)
        ],
    )


def compare_inference(model, explicit, windows, quick):
    history, _ = windows[torch.randint(len(windows), (2 if quick else 256,))]
    contenders = {
        "Literal explicit model": partial(literal.explicit_model, explicit, history),
        "`EqMotion`": partial(explicit, history),
        "`cmu`": partial(model, history),
    }
    _report(f"Inference, batch {len(history)}", race(contenders, 0 if quick else 3, warmup=1))


def compare_streaming(model, explicit, clips, quick):
    length = 40 if quick else 300
    stretches = [clip.positions[None, 1 : length + 1] for clip in clips[: 1 if quick else None]]
    cold = warm = steps_cold = steps_warm = 0
    for frames in stretches:
        stream = Stream(model)
        for now in range(frames.shape[1] - model.future):
            if (streamed := stream.push(frames[:, now, None])) is not None:
                solved, truth = (
                    model(frames[:, now + 1 - model.past : now + 1]),
                    frames[:, now + 1 :][:, : model.future],
                )
                cold, warm = (
                    e + (f.positions - truth).norm(dim=-1).mean()
                    for e, f in ((cold, solved), (warm, streamed))
                )
                steps_cold, steps_warm = (
                    steps_cold + solved.solution.steps,
                    steps_warm + streamed.solution.steps,
                )
    print(
        f"\nThe stream's error is {warm / cold:.4f} times that of cold solves, "
        f"from {float(steps_cold / steps_warm):.2f} times fewer evaluations."
    )

    # Each contender walks through the same frames, so easy and hard moments count alike.
    frames = torch.cat([each[:, :60] for each in stretches], dim=1)
    pushes, histories = frames.split(1, dim=1), frames.unfold(1, model.past, 1).movedim(-1, 2).unbind(1)

    def streamed(forecaster):
        stream = Stream(forecaster)
        for frame in pushes:
            stream.push(frame)

    contenders = {
        "Literal explicit model": lambda: [
            literal.explicit_model(explicit, history) for history in histories
        ],
        "`Stream` on `EqMotion`": partial(streamed, explicit),
        "`cmu`, cold solves": lambda: [model(history) for history in histories],
        "`Stream` on `cmu`": partial(streamed, model),
    }
    times = race(contenders, 0 if quick else 3, warmup=1)
    _report("Frame by frame, batch 1", {name: seconds / len(histories) for name, seconds in times.items()})


def compare_arithmetic(model, windows, quick):
    history, _ = windows[torch.randint(len(windows), (64,))]
    condition = model.encoder(BodyFrame.of(history).encode(history), model.speed)
    state, cell = (condition.vectors.clone(), condition.scalars.clone()), model.layer.cell
    with torch.enable_grad(), FlopCounterMode(display=False) as counter:  # It cannot see into oneDNN.
        cell(state, condition)
    rows, size = [], 64 if quick else 1024
    fastest = torch.bfloat16 if BFLOAT16 else torch.float32
    for dtype, compiling in dict.fromkeys([(torch.float32, False), (fastest, False), (fastest, not quick)]):
        square, given = torch.randn(size, size).to(dtype), condition._replace(graph=condition.graph.to(dtype))
        with compiled([cell] if compiling else []), torch.autocast("cpu", enabled=dtype == torch.bfloat16):
            products = {"mm": partial(torch.mm, square, square), "oneDNN": partial(dense, square, square)}
            times = race({"cell": partial(cell, state, given), **products}, 0 if quick else 1)
        achieved = counter.get_total_flops() / times["cell"] / 1e9
        plain, onednn = (2 * size**3 / times[product] / 1e9 for product in products)
        name = str(dtype).removeprefix("torch.") + (", compiled" if compiling else "")
        rows.append([name, 1000 * times["cell"], achieved, plain, onednn, achieved / max(plain, onednn)])
    header = ["", "ms", "GFLOP/s", "`torch.mm`'s", "oneDNN's", "Share of the faster"]
    table(f"The cell at batch 64, and a {size} x {size} product", header, rows)


def _report(title, times):
    slowest = next(iter(times.values()))
    table(title, ["", "ms", "Times faster"], [[name, 1000 * t, slowest / t] for name, t in times.items()])


def main(quick: bool = False) -> None:
    torch.manual_seed(0)
    model = load("cmu")
    clips, explicit = clips_for(model), EqMotion(model.skeleton).eval()
    windows = Windows(clips, model.past, model.future)
    with torch.no_grad():
        compare_inference(model, explicit, windows, quick)
        compare_streaming(model, explicit, clips, quick)
        compare_arithmetic(model, windows, quick)
    compare_training(windows, quick)


if __name__ == "__main__":
    main()
