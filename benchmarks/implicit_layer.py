"""The implicit layer against torchdeq: time to a residual, an IFT training step, and peak memory.

Each library enters its fastest solver for each problem. torchdeq's `simple_fixed_point_iter` is left out,
since it has no stopping test. Every answer is checked here, not taken on the solver's word.
"""

import statistics
import time
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torchdeq import get_deq

from benchmarks.implicit_problems import Case, cases, dense
from benchmarks.measure import peak_memory, race, table
from implicitmotion import fixed_point
from implicitmotion.backward import IFT
from implicitmotion.solvers import GMRES, Anderson, Broyden, FixedPoint, Solver, Stop

OURS = {"plain": FixedPoint(), "Anderson": Anderson(), "Broyden": Broyden()}
THEIRS = {"plain": "fixed_point_iter", "Anderson": "anderson", "Broyden": "broyden"}
BUDGET = 200
# torchdeq's Broyden allocates two states for each step of its budget, so it gets no more than it needs.
BROYDEN_BUDGET = 60
GRADIENT_ERROR = 1e-3
TOLERANCES = [GRADIENT_ERROR * 2 ** (-rung / 2) for rung in range(-4, 13)]


def ours(case: Case, solver: Solver, rtol: float, compact: bool = True) -> Callable[[], Any]:
    stop = Stop(rtol=rtol, max_steps=BUDGET, strict=False)
    options = {"solver": solver, "backward": IFT(solver, stop), "stop": stop, "compact": compact}
    return lambda: fixed_point(case.cell, case.start, case.inputs, **options).value


def theirs(case: Case, solver: str, rtol: float) -> Callable[[], Any]:
    budget = BROYDEN_BUDGET if solver == "broyden" else BUDGET
    settings = {"solver": solver, "max_iter": budget, "tol": rtol, "stop_mode": "rel"}
    deq = get_deq(ift=True, **{f"{way}_{name}": value for name, value in settings.items() for way in "fb"})

    def cell(*state: Tensor) -> Any:
        return case.cell(state if len(state) > 1 else state[0], case.inputs)

    return lambda: deq.train(torch.is_grad_enabled())(cell, case.start)[0][-1]


def flat(state: Any) -> Tensor:
    return torch.cat([leaf.flatten(1) for leaf in ([state] if isinstance(state, Tensor) else state)], dim=1)


def worst_residual(case: Case, state: Any) -> float:
    image = flat(case.cell(state, case.inputs))
    return ((image - flat(state)).norm(dim=1) / image.norm(dim=1)).max().item()


def timed(run: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = run()
    return time.perf_counter() - start, result


def compare(entries: dict[tuple[str, str], tuple[float, Callable[[], Any]]], seconds: float) -> list[Any]:
    """Race the entries whose trial run was near their library's best: names, milliseconds and the ratio."""
    if {side for side, _ in entries} == {"ours"}:
        name, (elapsed, _) = min(entries.items(), key=lambda entry: entry[1][0])
        return ["none converged", "", name[1], 1000 * elapsed, ""]
    best = {side: min(t for (s, _), (t, _) in entries.items() if s == side) for side in ("theirs", "ours")}
    finalists = {key: run for key, (t, run) in entries.items() if t < 1.4 * best[key[0]] + 0.005}
    times = race(finalists, seconds, warmup=0)
    (slow, their_name), (fast, our_name) = (
        min((t, name) for (s, name), t in times.items() if s == side) for side in ("theirs", "ours")
    )
    return [their_name, 1000 * slow, our_name, 1000 * fast, slow / fast]


@torch.no_grad()
def solve_row(case: Case, seconds: float) -> list[Any]:
    runs = {("theirs", name): theirs(case, solver, case.rtol) for name, solver in THEIRS.items()}
    runs |= {("ours", name): ours(case, solver, case.rtol) for name, solver in OURS.items()}
    entries = {}
    for key, run in runs.items():
        elapsed, state = timed(run)
        if worst_residual(case, state) <= 1.05 * case.rtol:
            entries[key] = elapsed, run
    return [case.name, *case.shape, *compare(entries, seconds)]


def training_row(case: Case, seconds: float) -> list[Any]:
    """Each entry runs at the loosest tolerance, forward and adjoint, that meets the gradient error."""
    target, weights = torch.randn(case.shape), list(case.cell.parameters())

    def step(solve: Callable[[], Any]) -> Tensor:
        loss = (flat(solve()) - target).square().mean()
        return torch.cat([gradient.flatten() for gradient in torch.autograd.grad(loss, weights)])

    exact = step(ours(case, Anderson(), 2e-6))
    builders = {("theirs", name): partial(theirs, case, solver) for name, solver in THEIRS.items()}
    builders |= {("ours", name): partial(ours, case, solver) for name, solver in OURS.items()}
    entries = {}
    for key, build in builders.items():
        low, high = 0, len(TOLERANCES)
        while low < high:
            middle = (low + high) // 2 if key in entries or low else 4
            run = partial(step, build(TOLERANCES[middle]))
            elapsed, gradient = timed(run)
            if (gradient - exact).norm() <= GRADIENT_ERROR * exact.norm():
                entries[key], high = (elapsed, run), middle
            else:
                low = middle + 1
            if (
                elapsed
                > 3 * min((t for (s, _), (t, _) in entries.items() if s == key[0]), default=elapsed) + 0.1
            ):
                break  # Too far behind its library's best for any tolerance to matter.
    return [case.name, *case.shape, *compare(entries, seconds)]


def memory_rows(case: Case) -> Iterable[list[Any]]:
    def train(solver: Solver, steps: int) -> None:
        stop = Stop(rtol=0.0, max_steps=steps, strict=False)
        solution = fixed_point(
            case.cell, case.start, case.inputs, solver=solver, backward=IFT(solver, stop), stop=stop
        )
        torch.autograd.grad(solution.value.sum(), list(case.cell.parameters()))

    for name, solver in (OURS | {"GMRES": GMRES()}).items():
        few, many = (peak_memory(partial(train, solver, steps)) / 2**20 for steps in (10, 200))
        yield [name, few, many, many / few]


def report(title: str, rows: list[list[Any]]) -> None:
    mean = statistics.geometric_mean(row[-1] for row in rows if row[-1])
    header = ["cell", "batch", "state", "torchdeq's fastest", "ms", "our fastest", "ms", "speed-up"]
    table(title, header, [*rows, ["geometric mean", *[""] * 6, mean]])


def main(quick: bool = False) -> None:
    seconds = 0.02 if quick else 0.3
    report("Time to the same residual", [solve_row(case, seconds) for case in cases(quick)])
    small = (case for case in cases(quick) if case.shape[0] * case.shape[1] < 1e6)
    report(
        f"An IFT training step at a gradient error of {GRADIENT_ERROR:g}",
        [training_row(case, seconds) for case in small],
    )
    table(
        "Peak memory of an IFT training step, forward and adjoint budgets spent in full",
        ["solver", "MiB at 10 steps", "MiB at 200 steps", "ratio"],
        memory_rows(dense(8, 100) if quick else dense(64, 512)),
    )


if __name__ == "__main__":
    main()
