"""Timing, memory, tables and pictures for the benchmarks."""

import statistics
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

import torch
from matplotlib import rc_context
from matplotlib.figure import Figure
from torch.profiler import ProfilerActivity, profile

from implicitmotion.training.devices import has_bfloat16

BFLOAT16 = has_bfloat16(torch.device("cpu"))
"""Rows in bfloat16 are measured only where the hardware has it, since only there does training use it."""


def race(
    contenders: Mapping[str, Callable[[], object]], seconds: float = 0.5, warmup: int = 2
) -> dict[str, float]:
    """Median seconds a call. Contenders take turns, so that a change in the machine's load hits them alike."""
    for run in contenders.values():
        for _ in range(warmup):
            run()
    times: dict[str, list[float]] = {name: [] for name in contenders}
    rounds = 3
    for _ in range(rounds):
        for name, run in contenders.items():
            deadline = time.perf_counter() + seconds / rounds
            while True:
                start = time.perf_counter()
                run()
                if torch.cuda.is_available():
                    torch.cuda.synchronize()
                end = time.perf_counter()
                times[name].append(end - start)
                if end >= deadline:
                    break
    return {name: statistics.median(samples) for name, samples in times.items()}


def peak_memory(run: Callable[[], object]) -> int:
    """The most bytes of CPU tensors alive at once during `run`, beyond those alive before it."""
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as profiler:
        run()
    events = [event for event in profiler.profiler.kineto_results.events() if event.name() == "[memory]"]
    alive = peak = 0
    for event in sorted(events, key=lambda event: event.start_ns()):
        alive += event.nbytes()
        peak = max(peak, alive)
    return peak


def table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a Markdown table, with floats to three figures."""

    def text(cell: object) -> str:
        if isinstance(cell, float):
            return f"{cell:,.0f}" if abs(cell) >= 1000 else f"{cell:.3g}"
        return str(cell)

    print(f"\n### {title}\n")
    for row in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(map(text, row)) + " |", flush=True)


def save_picture(figure: Figure, name: str) -> None:
    """Write a picture of the manual. The same figures always give the same file."""
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": ""}):
        path = Path(__file__).parents[1] / "docs" / "pictures" / f"{name}.svg"
        figure.savefig(path, metadata={"Date": None, "Creator": None})
