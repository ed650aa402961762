"""What `segments` costs beside `batched=False`, and how far `Reversible` drifts from `Unrolled`. All synthetic."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from benchmarks.implicit_problems import Case, dense, with_slow_modes
from benchmarks.measure import peak_memory, race, table
from implicitmotion import fixed_point
from implicitmotion.backward import Backward, Reversible, Unrolled
from implicitmotion.solvers import Stop


@torch.no_grad()
def segments_row(name: str, sizes: list[int], width: int, seconds: float) -> list[Any]:
    """A graph convolution with four random neighbours a node, solved with nothing else set."""
    counts = torch.tensor(sizes)
    ids = torch.repeat_interleave(counts)
    senders = (counts.cumsum(0) - counts)[ids, None] + (torch.rand(len(ids), 4) * counts[ids, None]).long()
    mix, x, calls = nn.Linear(width, width), 0.3 * torch.randn(len(ids), width), []
    nn.init.normal_(mix.weight, std=0.9 * width**-0.5)

    def cell(z: Tensor) -> Tensor:
        calls.append(None)
        return torch.tanh(mix(z.index_select(0, senders.flatten()).view(-1, 4, width).mean(dim=1)) + x)

    solve = partial(fixed_point, cell, torch.zeros_like(x))
    runs = {"segments": partial(solve, segments=ids), "whole": partial(solve, batched=False)}
    memory, evaluations = {}, {}
    for key, run in runs.items():
        calls.clear()
        memory[key], evaluations[key] = peak_memory(run), len(calls)
    ours, whole = (1000 * spent / evaluations[key] for key, spent in race(runs, seconds).items())
    return [name, len(ids), width, ours, whole, ours / whole, memory["segments"] / memory["whole"]]


def reversible_rows(case: Case, budgets: tuple[int, ...]) -> Iterator[list[Any]]:
    def gradient(backward: Backward, steps: int) -> Tensor:
        options = {"solver": Reversible.solver, "backward": backward, "stop": Stop(0.0, 0.0, steps, False)}
        value = fixed_point(case.cell, case.start, case.inputs, **options).value
        return torch.autograd.grad(value.square().sum(), list(case.cell.parameters()))[0]

    for steps in budgets:
        runs = [partial(gradient, rule, steps) for rule in (Reversible(), Unrolled())]
        try:
            found, exact = (run() for run in runs)
        except RuntimeError:
            yield [case.name, steps, "refused", "", "", ""]
            continue
        times = race(dict(zip("ru", runs, strict=True)), 0.1, warmup=0)
        memory = [peak_memory(run) / 2**20 for run in runs]
        yield [
            case.name,
            steps,
            ((found - exact).norm() / exact.norm()).item(),
            *memory,
            times["r"] / times["u"],
        ]


def main(quick: bool = False) -> None:
    torch.manual_seed(0)
    batches = [
        ("one of 2,000 nodes, 63 of 20", [2000] + [20] * 63, 64),
        ("one of 20,000 nodes, 63 of 200", [20000] + [200] * 63, 64),
        ("256 of 10 to 40 nodes", torch.randint(10, 41, (256,)).tolist(), 128),
        ("8 of 30 nodes", [30] * 8, 32),
    ]
    table(
        "A batch of graphs, in ms an evaluation, the solver's work included",
        ["graphs", "nodes", "channels", "`segments`", "`batched=False`", "ratio", "ratio of peak memory"],
        (segments_row(*batch, 0.02 if quick else 2) for batch in batches[-1 if quick else 0 :]),
    )
    budgets = (10,) if quick else (25, 100, 130, 160, 200)
    table(
        "Reversible against Unrolled on the same steps, in float32",
        ["cell", "steps", "gradient's error", "MiB", "Unrolled's MiB", "ratio of times"],
        (
            row
            for case in (dense(64, 256), with_slow_modes(dense(64, 256)))
            for row in reversible_rows(case, budgets)
        ),
    )
