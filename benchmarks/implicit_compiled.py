"""The whole loop compiled, against torchdeq with its cell compiled and optimistix under `jit`.

Each peer enters its fastest solver for each problem, and every answer is checked here. optimistix stops on an
elementwise test, so it gets the loosest tolerance that reaches our residual. Compile times include no cache hit
if TORCHINDUCTOR_CACHE_DIR names an empty folder.
"""

import math
import os
import statistics
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from benchmarks.implicit_layer import BUDGET, THEIRS, theirs, timed, worst_residual
from benchmarks.implicit_problems import Case, convolutional, dense, graph, with_slow_modes
from benchmarks.measure import race, table
from implicitmotion import fixed_point

PROBLEMS: list[Callable[[], Case]] = [
    lambda: dense(1, 100),
    lambda: dense(48, 96),
    lambda: dense(256, 100, mixed=True),
    lambda: dense(64, 512),
    lambda: with_slow_modes(dense(32, 256, mixed=True)),
    lambda: convolutional(16, 32, 16),
    lambda: graph(64, 50, 32, mixed=True),
    lambda: with_slow_modes(graph(1, 1000, 32)),
]


def jax_cell(mix: nn.Module) -> Callable[..., Any]:
    """The same cell for one sample, in JAX."""
    import jax

    weight = jax.numpy.asarray(next(mix.parameters()).detach().numpy())
    if isinstance(mix, nn.Conv2d):
        return lambda z, x: jax.numpy.tanh(jax.lax.conv(z[None], weight, (1, 1), "SAME")[0] + x)
    if isinstance(mix, nn.Linear):
        return lambda z, x: jax.numpy.tanh(z @ weight.T + x)
    neighbours = mix.neighbours.numpy()
    return lambda z, x: jax.numpy.tanh(z[neighbours].mean(axis=1) @ weight.T + x)


def optimistix_runs(case: Case) -> dict[str, Callable[[], Any]]:
    """Plain iteration, with a test for each sample and with one for the whole batch."""
    import jax
    import optimistix

    cell, start, x = (
        jax_cell(case.cell.mix),
        *(jax.numpy.asarray(t.numpy()) for t in (case.start, case.inputs)),
    )

    def solve(f: Callable[..., Any], z: Any, x: Any, tolerance: Any) -> Any:
        solver = optimistix.FixedPointIteration(tolerance, tolerance, norm=optimistix.rms_norm)
        return optimistix.fixed_point(f, solver, z, x, max_steps=BUDGET, throw=False).value

    forms = {
        "each": jax.jit(jax.vmap(lambda z, x, tolerance: solve(cell, z, x, tolerance), (0, 0, None))),
        "whole": jax.jit(lambda z, x, tolerance: solve(jax.vmap(cell), z, x, tolerance)),
    }
    runs = {}
    for name, form in forms.items():
        for rung in range(-2, 30):
            tolerance = jax.numpy.float32(case.rtol * 2 ** (-rung / 2))
            if worst_residual(case, torch.from_dlpack(form(start, x, tolerance))) <= 1.05 * case.rtol:
                runs[f"optimistix {name}"] = lambda f=form, t=tolerance: f(start, x, t).block_until_ready()
                break
    return runs


@torch.no_grad()
def row(case: Case, seconds: float) -> list[Any]:
    def solve(start: Tensor, x: Tensor) -> Tensor:
        return fixed_point(case.cell, start, x).value

    torch.compiler.reset()
    compiled = torch.compile(solve, fullgraph=True, options={"cpp_wrapper": True})
    began, state = sum(os.times()[:4]), compiled(case.start, case.inputs)
    compile_time = sum(os.times()[:4]) - began  # The C++ compiler's time counts too.
    if worst_residual(case, state) > 1.05 * case.rtol:
        raise RuntimeError(f"The compiled loop missed its tolerance on {case.name}.")
    runs = {"ours": lambda: compiled(case.start, case.inputs), **optimistix_runs(case)}
    rival = replace(case, cell=torch.compile(case.cell))
    for (side, name), solver in THEIRS.items():
        state = timed(run := theirs(rival, solver, case.rtol))[1] if side == "default" else None
        if state is not None and worst_residual(case, state) <= 1.05 * case.rtol:
            runs[f"torchdeq {name}"] = run
    times = race(runs, seconds)
    peers = [
        min((spent for name, spent in times.items() if name.startswith(peer)), default=math.nan)
        for peer in ("torchdeq", "optimistix")
    ]
    return [case.name, *case.shape, compile_time, 1000 * times["ours"], *(t / times["ours"] for t in peers)]


def main(quick: bool = False) -> None:
    if torch.get_num_threads() == 1 and hasattr(os, "sched_setaffinity"):  # JAX takes every core that it may.
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    rows = []
    for build in PROBLEMS[:1] if quick else PROBLEMS:
        torch.manual_seed(0)
        rows.append(row(build(), 0.02 if quick else 0.5))
    means = [statistics.geometric_mean(row[i] for row in rows if not math.isnan(row[i])) for i in (-2, -1)]
    table(
        "The whole loop compiled",
        [
            "cell",
            "batch",
            "state",
            "CPU seconds to compile",
            "our ms",
            "torchdeq / ours",
            "optimistix / ours",
        ],
        [*rows, ["geometric mean", "", "", "", "", *means]],
    )
