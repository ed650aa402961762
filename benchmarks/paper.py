"""The paper's model: its layer against the literal one, its memory claim, and its cost per step.

    python -m benchmarks.paper

Weights are untrained and inputs random, with CMU's sizes. Every solve runs its whole budget.
"""

from functools import partial

import torch

from benchmarks import literal
from benchmarks.measure import BFLOAT16, peak_memory, race, table
from implicitmotion.data import Skeleton
from implicitmotion.equivariant import Condition, EqMotionLayer
from implicitmotion.models import EqMotion, MotionDEQ
from implicitmotion.solvers import Stop

PAST, FUTURE, CHANNELS, FEATURES = 10, 25, 96, 64


def compare_layers(batch, joints, compiled, seconds):
    layer = EqMotionLayer(joints, CHANNELS, FEATURES)
    vectors, scalars = torch.randn(batch, joints, 3, CHANNELS), torch.randn(batch, joints, FEATURES)
    condition = Condition(vectors, scalars, torch.rand(batch, joints, joints, 4), torch.randn_like(vectors))
    state = vectors.clone().requires_grad_(), scalars.clone().requires_grad_()
    versions = {"Literal": (partial(literal.layer, layer), False), "Shipped": (layer, False)}
    if compiled:
        versions["Shipped, compiled"] = torch.compile(layer, dynamic=False), False
    if BFLOAT16:
        versions |= {f"{name}, bfloat16": (versions[name][0], True) for name in list(versions)[1:]}

    def run(version, bfloat16, backward):
        with torch.set_grad_enabled(backward), torch.autocast("cpu", enabled=bfloat16):
            result = version(state, condition)
        if backward:
            sum(part.sum() for part in result).backward()

    forward, both = (
        race(
            {name: partial(run, *version, backward) for name, version in versions.items()}, seconds, warmup=1
        )
        for backward in (False, True)
    )
    table(
        f"EqMotion's layer, batch {batch}, {joints} joints",
        ["Version", "Forward, ms", "Times faster", "With backward, ms", "Times faster"],
        [[name, *_beside(forward, name, "Literal"), *_beside(both, name, "Literal")] for name in versions],
    )


def _beside(times, name, baseline):
    return 1000 * times[name], times[baseline] / times[name]


def training_step(model, history, iterations=None, bfloat16=False):
    """Forward and backward through a squared error on every supervised forecast; no optimiser."""
    options = {} if iterations is None else {"stop": Stop(rtol=0, max_steps=iterations, strict=False)}
    model.zero_grad()
    with torch.autocast("cpu", enabled=bfloat16, cache_enabled=False):
        forecast = model(history, **options)
    sum(positions.square().mean() for positions in (forecast.positions, *forecast.iterates)).backward()


def literal_step(model, history):
    model.zero_grad()
    literal.implicit_loss(model, history, 0).backward()


def compare_memory(skeleton, history):
    explicit = EqMotion(skeleton, PAST, FUTURE)
    plain, corrected, jfb = (
        MotionDEQ(skeleton, PAST, FUTURE, "paper", **options)
        for options in ({"corrections": 0}, {}, {"corrections": 0, "gradient": "jfb"})
    )
    steps = {
        "Explicit, literal": lambda: literal.explicit_model(explicit, history).square().mean().backward(),
        "Explicit, shipped": partial(training_step, explicit, history),
        **{f"Implicit, {n} iterations": partial(training_step, plain, history, n) for n in (5, 10, 20)},
        "Implicit, 5 iterations, JFB": partial(training_step, jfb, history, 5),
        "Implicit, 5 iterations, 3 corrections": partial(training_step, corrected, history, 5),
    }
    peaks = {name: peak_memory(step) / 1e6 for name, step in steps.items()}
    table(
        f"Peak memory of a training step, batch {len(history)}, float32",
        ["Model", "MB", "Times below the literal explicit model", "Times below the shipped one"],
        [
            [name, mb, peaks["Explicit, literal"] / mb, peaks["Explicit, shipped"] / mb]
            for name, mb in peaks.items()
        ],
    )


def compare_steps(skeleton, history, seconds):
    paper, fast = (MotionDEQ(skeleton, PAST, FUTURE, preset) for preset in ("paper", "fast"))
    uncorrected = MotionDEQ(skeleton, PAST, FUTURE, "paper", corrections=0)
    baseline = "Literal on torchdeq: 20 iterations, 3 corrections, float32"
    shipped = {
        "Paper preset: 20 iterations, 3 corrections": (paper, 20),
        "Paper preset: 3 iterations": (uncorrected, 3),
        "EqMotion": (EqMotion(skeleton, PAST, FUTURE), None),
        "Fast preset: 3 iterations": (fast, 3),
    }
    steps = {baseline: partial(literal_step, paper, history)} | {
        name: partial(training_step, model, history, iterations, bfloat16=BFLOAT16)
        for name, (model, iterations) in shipped.items()
    }
    times = race(steps, seconds, warmup=1)
    table(
        f"A training step, batch {len(history)}, not compiled, ours in {'bfloat16' if BFLOAT16 else 'float32'}",
        ["Model", "ms", "Times faster"],
        [[name, *_beside(times, name, baseline)] for name in steps],
    )


def main(quick: bool = False) -> None:
    torch.manual_seed(0)
    batch, joints, seconds = (2, 4, 0.0) if quick else (100, 25, 1.0)
    skeleton = Skeleton([f"joint{index}" for index in range(joints)], range(-1, joints - 1))
    history = torch.randn(batch, 1, joints, 3) + 0.02 * torch.randn(batch, PAST, joints, 3).cumsum(1)
    compare_layers(batch, joints, not quick, seconds)
    compare_memory(skeleton, history)
    compare_steps(skeleton, history[:32], seconds)


if __name__ == "__main__":
    main()
