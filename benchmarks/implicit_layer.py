"""The implicit layer against torchdeq: time to a residual, an IFT training step, and peak memory.

We enter our defaults, with only the tolerance and the budget set. torchdeq enters its fastest solver for each
problem; its `simple_fixed_point_iter` is left out, since it has no stopping test. Every answer is checked here,
not taken on the solver's word. Where torchdeq does not reach the target, the row shows nan and stays out of the mean.
"""

import math
import statistics
import time
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import torch
from matplotlib.figure import Figure
from torch import Tensor, nn
from torchdeq import get_deq
from torchdeq.solver import get_solver, register_solver

from benchmarks.implicit_problems import PROBLEM_SETS, Case, dense, with_slow_modes
from benchmarks.measure import peak_memory, race, save_picture, table
from implicitmotion import fixed_point
from implicitmotion.backward import IFT
from implicitmotion.solvers import GMRES, Anderson, Broyden, FixedPoint, Solver, Stop

SOLVERS = {"plain": FixedPoint(), "Anderson": Anderson(), "Broyden": Broyden()}
OURS: dict[tuple[str, str], dict[str, Any]] = {
    ("ours", "defaults"): {},
    ("opt-in", "compact"): {"compact": True},
    ("opt-in", "plain"): {"solver": FixedPoint(), "check_every": 4},
    ("opt-in", "plain, compact"): {"solver": FixedPoint(), "check_every": 4, "compact": True},
}
THEIRS = {
    ("default", "plain"): "fixed_point_iter",
    ("default", "Anderson"): "anderson",
    ("default", "Broyden"): "broyden",
    ("tuned", "Anderson, lam=1e-10"): "small_ridge",
}
# Its default ridge is absolute, and stalls Anderson once residuals are small. A careful user would lower it.
register_solver("small_ridge", partial(get_solver("anderson"), lam=1e-10))
BUDGET = 1000
# torchdeq's Broyden slows down as its budget grows, so it gets a larger one only where 60 is too small.
BROYDEN_BUDGETS = 60, 200
GRADIENT_ERROR = 1e-3
TOLERANCES = [GRADIENT_ERROR * 2 ** (-rung / 2) for rung in range(-4, 21)]

Entries = dict[tuple[str, str], tuple[float, Callable[[], Any]]]  # (side, solver): (trial seconds, run)


def ours(case: Case, rtol: float, check_every: int | None = None, **options: Any) -> Callable[[], Any]:
    stop = Stop(
        None if rtol == Stop().tolerance else rtol, 0.0, BUDGET, strict=False, check_every=check_every
    )
    return lambda: fixed_point(case.cell, case.start, case.inputs, stop=stop, **options).value


def theirs(
    case: Case, solver: str, rtol: float, broyden_budget: int = BROYDEN_BUDGETS[0]
) -> Callable[[], Any]:
    budget = broyden_budget if solver == "broyden" else BUDGET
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
    try:
        result = run()
    except torch.linalg.LinAlgError:  # A singular Anderson system in torchdeq.
        result = None
    return time.perf_counter() - start, result


def compare(entries: Entries, seconds: float) -> list[Any]:
    """Race the entries whose trial was near their side's best. Gives the winners and three ratios."""
    best = {side: min(t for (s, _), (t, _) in entries.items() if s == side) for side, _ in entries}
    finalists = {key: entry for key, entry in entries.items() if entry[0] < 1.4 * best[key[0]] + 0.005}
    times = {key: t for key, (t, _) in finalists.items()}
    times |= race({key: run for key, (t, run) in finalists.items() if t < 1}, seconds, warmup=0)

    def fastest(*sides: str) -> tuple[float, str]:
        found = ((t, name) for (side, name), t in times.items() if side in sides)
        return min(found, default=(math.nan, "none"))

    our_time, (their_time, their_name) = fastest("ours")[0], fastest("default")
    if math.isnan(our_time) and not math.isnan(their_time):
        raise RuntimeError("Only torchdeq reached the target, a loss that the mean would hide.")
    ratios = their_time / fastest("ours", "opt-in")[0], fastest("default", "tuned")[0] / our_time
    return [1000 * our_time, their_name, their_time / our_time, *ratios]


@torch.no_grad()
def solve_row(case: Case, seconds: float) -> list[Any]:
    runs = {key: theirs(case, solver, case.rtol) for key, solver in THEIRS.items()}
    runs |= {key: ours(case, case.rtol, **entry) for key, entry in OURS.items()}
    entries = {}
    for key, run in runs.items():
        elapsed, state = timed(run)
        if state is None:
            continue
        if key == ("default", "Broyden") and worst_residual(case, state) > 1.05 * case.rtol:
            run = theirs(case, "broyden", case.rtol, BROYDEN_BUDGETS[1])
            elapsed, state = timed(run)
        if worst_residual(case, state) <= 1.05 * case.rtol:
            entries[key] = elapsed, run
    return [case.name, *case.shape, *time_in_cell(case, runs["ours", "defaults"]), *compare(entries, seconds)]


def time_in_cell(case: Case, run: Callable[[], Any]) -> tuple[float, str]:
    """The milliseconds of one evaluation, and the share of a solve that goes on anything else."""
    forward, spent = case.cell.forward, []

    def timed_forward(*arguments: Any) -> Any:
        elapsed, image = timed(partial(forward, *arguments))
        spent.append(elapsed)
        return image

    case.cell.forward = timed_forward
    total = sum(timed(run)[0] for _ in range(3))
    del case.cell.forward
    return 1000 * statistics.mean(spent), f"{1 - sum(spent) / total:.0%}"


def training_row(case: Case, seconds: float) -> list[Any]:
    """Each entry runs at the loosest tolerance, forward and adjoint, that meets the gradient error.

    Our adjoint is left at its default, which is never looser than 1e-4.
    """
    target = torch.randn(case.shape)

    def step(solve: Callable[[], Any], cell: nn.Module = case.cell) -> Tensor:
        loss = (flat(solve()) - target).square().sum()
        return torch.cat(
            [gradient.flatten() for gradient in torch.autograd.grad(loss, list(cell.parameters()))]
        )

    precise = case.in_float64()
    exact = step(ours(precise, 1e-9), precise.cell)
    builders = {key: partial(theirs, case, solver) for key, solver in THEIRS.items()}
    builders |= {key: partial(ours, case, **entry) for key, entry in OURS.items()}
    entries = {}
    for key, build in builders.items():
        low, high = 0, len(TOLERANCES)
        while low < high:
            middle = (low + high) // 2 if key in entries or low else 4
            run = partial(step, build(rtol=TOLERANCES[middle]))
            elapsed, gradient = timed(run)
            if gradient is not None and (gradient - exact).norm() <= GRADIENT_ERROR * exact.norm():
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

    for name, solver in (SOLVERS | {"GMRES": GMRES()}).items():
        few, many = (peak_memory(partial(train, solver, steps)) / 2**20 for steps in (10, 200))
        yield [name, few, many, many / few]


def report(title: str, rows: list[list[Any]], extra: tuple[str, ...] = ()) -> None:
    means = [
        statistics.geometric_mean(row[i] for row in rows if not math.isnan(row[i])) for i in (-3, -2, -1)
    ]
    header = ["cell", "batch", "state", *extra, "our ms", "torchdeq's fastest"]
    footer = ["geometric mean", *[""] * (len(header) - 1), *means]
    table(title, [*header, "speed-up", "with our opt-in settings", "with its ridge tuned"], [*rows, footer])


def draw_speeds(solves: dict[str, list[list[Any]]]) -> None:
    """Each problem's speed-up, in one panel for each set."""
    figure = Figure(figsize=(10, 3.4), layout="constrained")
    for axes, (title, rows) in zip(figure.subplots(1, len(solves), sharex=True), solves.items(), strict=True):
        rows = [row for row in rows if not math.isnan(row[-3])]
        labels = [f"{name}, {batch} x {width:,}" for name, batch, width, *_ in rows]
        axes.barh(labels, [row[-3] - 1 for row in rows], left=1, color="#0072b2")
        axes.axvline(1, color="black", linewidth=0.8)
        axes.set(title=title.capitalize(), xscale="log", xlim=(0.7, 14), ylim=(12.6, -0.6))
        axes.set_xticks([1, 2, 4, 8], ["1", "2", "4", "8"])
        axes.minorticks_off()
        axes.tick_params(axis="y", labelsize=7)
    figure.supxlabel("Times faster than torchdeq's fastest solver", fontsize=10)
    save_picture(figure, "speed")


@torch.no_grad()
def draw_residuals() -> None:
    """Each solver's residual, where acceleration helps little and where it helps much."""
    torch.manual_seed(0)
    figure = Figure(figsize=(7, 2.6), layout="constrained")
    cases = {"Eigenvalues fill a disc": dense(1, 256), "A few slow modes": with_slow_modes(dense(1, 256))}
    for axes, (title, case) in zip(figure.subplots(1, 2, sharey=True), cases.items(), strict=True):
        for solver, colour in zip(SOLVERS.values(), ("#777777", "#0072b2", "#e69f00"), strict=True):
            stop = Stop(1e-6, max_steps=60, strict=False)
            trace = fixed_point(
                case.cell, case.start, case.inputs, solver=solver, stop=stop, trace=True
            ).trace[0]
            axes.semilogy(range(1, len(trace) + 1), trace, color=colour, label=type(solver).__name__)
        axes.set(title=title, xlabel="Evaluations")
    figure.axes[0].set_ylabel("Relative residual")
    figure.axes[0].legend(frameon=False)
    save_picture(figure, "residuals")


def main(quick: bool = False) -> None:
    seconds, solves = 0.02 if quick else 0.3, {}
    for which, problems in PROBLEM_SETS.items():
        rows = solves[which] = [solve_row(case, seconds) for case in problems(quick)]
        report(f"Time to the same residual, {which}", rows, extra=("cell ms", "loop's share"))
        # The search over tolerances would take many minutes where one solve takes half a second.
        solved = (case for case, row in zip(problems(quick), rows, strict=True) if row[5] < 500)
        rows = [training_row(case, seconds) for case in solved]
        report(f"An IFT training step at a gradient error of {GRADIENT_ERROR:g}, {which}", rows)
    if not quick:
        draw_speeds(solves)
        draw_residuals()
    table(
        "Peak memory of an IFT training step, forward and adjoint budgets spent in full",
        ["solver", "MiB at 10 steps", "MiB at 200 steps", "ratio"],
        memory_rows(dense(8, 100) if quick else dense(64, 512)),
    )


if __name__ == "__main__":
    main()
