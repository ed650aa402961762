"""The implicit layer against torchdeq: time to a residual, an IFT training step, and peak memory.

Each library enters its fastest solver for each problem. torchdeq's `simple_fixed_point_iter` is left out,
since it has no stopping test. Every answer is checked here, not taken on the solver's word. Where none
of torchdeq's solvers reaches the target, the row shows nan and stays out of the mean.
"""

import math
import statistics
import time
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torchdeq import get_deq
from torchdeq.solver import get_solver, register_solver

from benchmarks.implicit_problems import Case, cases, dense, further_cases
from benchmarks.measure import peak_memory, race, table
from implicitmotion import fixed_point
from implicitmotion.backward import IFT
from implicitmotion.solvers import GMRES, Anderson, Broyden, FixedPoint, Solver, Stop

SOLVERS = {"plain": FixedPoint(), "Anderson": Anderson(), "Broyden": Broyden()}
_SPARSE = Stop(check_every=6)
OURS: dict[tuple[str, str], tuple[Any, ...]] = {  # (side, name): the settings for `ours`
    **{("float32", name): (solver, Stop()) for name, solver in SOLVERS.items()},
    ("float32", "plain, sparse"): (FixedPoint(), _SPARSE),
    ("float32", "Anderson, sparse"): (Anderson(period=6), _SPARSE),
    ("float32", "Anderson, delayed"): (Anderson(period=6, delay=12), _SPARSE),
}
OURS |= {
    ("rough", f"{name}, rough"): (solver, replace(stop, rough=True))
    for (_, name), (solver, stop) in OURS.items()
    if name != "Broyden"
}
OURS["float32", "plain, not compacted"] = FixedPoint(), Stop(), False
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


def ours(case: Case, solver: Solver, stop: Stop, compact: bool = True, *, rtol: float) -> Callable[[], Any]:
    # In training the last step is taken unverified, as torchdeq always takes it.
    stop = replace(stop, rtol=rtol, max_steps=BUDGET, strict=False, advance=torch.is_grad_enabled())
    options = {"solver": solver, "backward": IFT(solver, stop), "stop": stop, "compact": compact}
    return lambda: fixed_point(case.cell, case.start, case.inputs, **options).value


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
        return min(
            ((t, name) for (side, name), t in times.items() if side in sides), default=(math.nan, "none")
        )

    (our_time, our_name), (their_time, their_name) = fastest("float32", "rough"), fastest("default")
    if entries and math.isnan(our_time):
        raise RuntimeError("Only torchdeq reached the target, a loss that the mean would hide.")
    ratios = (
        their_time / our_time,
        their_time / fastest("float32")[0],
        fastest("default", "tuned")[0] / our_time,
    )
    return [our_name, 1000 * our_time, their_name, *ratios]


@torch.no_grad()
def solve_row(case: Case, seconds: float) -> list[Any]:
    runs = {key: theirs(case, solver, case.rtol) for key, solver in THEIRS.items()}
    runs |= {key: ours(case, *entry, rtol=case.rtol) for key, entry in OURS.items()}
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
    result = compare(entries, seconds)
    winner = next((runs[key] for key in OURS if key[1] == result[0]), None)
    return [case.name, *case.shape, share_in_cell(case, winner) if winner else "", *result]


def share_in_cell(case: Case, run: Callable[[], Any]) -> str:
    """The part of a solve that goes on the cell itself, which no cheaper loop could save."""
    marks = []
    with (
        case.cell.register_forward_pre_hook(lambda *_: marks.append(-time.perf_counter())),
        case.cell.register_forward_hook(lambda *_: marks.append(time.perf_counter())),
    ):
        elapsed, _ = timed(run)
    return f"{sum(marks) / elapsed:.0%}"


def training_row(case: Case, seconds: float) -> list[Any]:
    """Each entry runs at the loosest tolerance, forward and adjoint, that meets the gradient error."""
    target = torch.randn(case.shape)

    def step(solve: Callable[[], Any], cell: nn.Module = case.cell) -> Tensor:
        loss = (flat(solve()) - target).square().sum()
        return torch.cat(
            [gradient.flatten() for gradient in torch.autograd.grad(loss, list(cell.parameters()))]
        )

    precise = case.in_float64()
    exact = step(ours(precise, Anderson(), Stop(), rtol=1e-9), precise.cell)
    builders = {key: partial(theirs, case, solver) for key, solver in THEIRS.items()}
    builders |= {key: partial(ours, case, *entry) for key, entry in OURS.items()}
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
    header = ["cell", "batch", "state", *extra, "our fastest", "ms"]
    footer = ["geometric mean", *[""] * len(header), *means]
    header += ["torchdeq's fastest default", "speed-up", "without rough", "with its ridge tuned"]
    table(title, header, [*rows, footer])


def main(quick: bool = False) -> None:
    seconds = 0.02 if quick else 0.3
    for problems, which in ((cases, ""), (further_cases, ", on further problems")):
        rows = [solve_row(case, seconds) for case in problems(quick)]
        report(f"Time to the same residual{which}", rows, extra=("our time in the cell",))
        solved = (case for case, row in zip(problems(quick), rows, strict=True) if not math.isnan(row[-1]))
        rows = [training_row(case, seconds) for case in solved]
        report(f"An IFT training step at a gradient error of {GRADIENT_ERROR:g}{which}", rows)
    table(
        "Peak memory of an IFT training step, forward and adjoint budgets spent in full",
        ["solver", "MiB at 10 steps", "MiB at 200 steps", "ratio"],
        memory_rows(dense(8, 100) if quick else dense(64, 512)),
    )


if __name__ == "__main__":
    main()
