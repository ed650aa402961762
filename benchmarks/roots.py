"""`root_find` against SciPy and optimistix: test problems solved, and the time for a batch with its gradient.

A problem counts as solved if `|g| < 1e-6` at the point returned, whatever the solver says of it. Every method
is asked for a tolerance of 1e-8. SciPy estimates its Jacobians by differences, and may spend far more evaluations.
"""

import time
import warnings
from collections.abc import Callable
from importlib.util import find_spec

import numpy as np
import scipy.optimize
import torch
from torch import Tensor

from benchmarks.measure import table
from benchmarks.root_problems import MINPACK, SCIPY, System
from implicitmotion import root_find
from implicitmotion.solvers import Newton, Stop

METHODS = ["hybr", "lm", "broyden1", "broyden2", "anderson", "krylov", "df-sane"]
METHODS += ["linearmixing", "diagbroyden", "excitingmixing"]
UNKNOWNS = 3


def ours(system: System, solver: Newton) -> tuple[Tensor, bool]:
    stop = Stop(rtol=1e-8, max_steps=200, strict=False)
    solution = root_find(system.g, system.start, solver=solver, stop=stop, batched=False)
    return solution.value, bool(solution.converged)


def scipys(system: System, method: str) -> tuple[Tensor, bool]:
    def g(x: np.ndarray) -> np.ndarray:
        return system.g(torch.tensor(x)).numpy()

    options = {} if method in ("hybr", "lm", "df-sane") else {"maxiter": 200, "fatol": 1e-8}
    with warnings.catch_warnings(action="ignore"):
        try:
            result = scipy.optimize.root(g, system.start.numpy(), method=method, tol=1e-8, options=options)
        except ValueError, ArithmeticError:
            return system.start * torch.nan, False
    return torch.tensor(result.x), bool(result.success)


def problems_solved(quick: bool) -> None:
    entries = {"Newton()": (ours, Newton()), "Newton(dense=0)": (ours, Newton(dense=0))}
    entries |= {f"SciPy {method}": (scipys, method) for method in METHODS}
    sets, rows = [MINPACK[:1], SCIPY[:1]] if quick else [MINPACK, SCIPY], []
    for name, (solve, setting) in entries.items():
        solved, false = [0, 0], 0
        for column, systems in enumerate(sets):
            for system in systems:
                point, claimed = solve(system, setting)
                residual = float(system.g(point).norm())
                solved[column] += residual < 1e-6
                false += claimed and not residual < 1e-3
        rows.append([name, *solved, false])
    header = [
        "Method",
        f"MINPACK, of {len(sets[0])}",
        f"SciPy's, of {len(sets[1])}",
        "Claimed with norm(g) > 1e-3",
    ]
    table("Systems solved", header, rows)


def contenders(coupling: Tensor, x: Tensor, compiled: bool) -> dict[str, Callable[[], object]]:
    """Ways to get the gradient of `sum(z^2)` in x, where `z^3 + A z = x`, from z = 0."""

    def loss(x: Tensor) -> Tensor:
        return root_find(lambda z, x: z**3 + z @ coupling.T - x, torch.zeros_like(x), x).value.square().sum()

    a, rows = coupling.double().numpy(), x.double().numpy()

    def loop() -> np.ndarray:
        gradients = []
        for row in rows:
            z = scipy.optimize.root(lambda z, row: z**3 + a @ z - row, 0 * row, (row,), tol=1e-4).x
            gradients.append(np.linalg.solve(a.T + np.diag(3 * z**2), 2 * z))
        return np.stack(gradients)

    def bare() -> Tensor:
        """A floor for eager PyTorch: 7 Newton steps with Jacobians from autograd, and no check of any kind."""
        z, units = torch.zeros_like(x), torch.eye(UNKNOWNS)[:, None].expand(-1, len(x), -1)
        for step in range(8):
            g = z.requires_grad_() ** 3 + z @ coupling.T - x
            jacobian = torch.stack([torch.autograd.grad(g, z, unit, True)[0] for unit in units], dim=1)
            z = z.detach() - torch.linalg.solve(jacobian, g.detach()) if step < 7 else z.detach()
        return torch.linalg.solve(jacobian.mT, 2 * z)

    leaf = x.clone().requires_grad_()
    found = {
        "SciPy loop": loop,
        "bare Newton steps": bare,
        "eager": lambda: torch.autograd.grad(loss(leaf), leaf)[0],
    }
    if compiled:
        whole = torch.compile(loss, fullgraph=True, options={"cpp_wrapper": True})
        found["compiled"] = lambda: torch.autograd.grad(whole(leaf), leaf)[0]
    if compiled and find_spec("optimistix"):
        found["optimistix, jitted"] = with_optimistix(coupling, x)
    return found


def with_optimistix(coupling: Tensor, x: Tensor) -> Callable[[], object]:
    import jax
    import optimistix

    a, rows, solver = (
        jax.numpy.array(coupling.numpy()),
        jax.numpy.array(x.numpy()),
        optimistix.Newton(1e-4, 1e-4),
    )

    def loss(row: jax.Array) -> jax.Array:
        return (
            optimistix.root_find(lambda z, row: z**3 + a @ z - row, solver, 0 * row, row).value ** 2
        ).sum()

    jitted = jax.jit(jax.vmap(jax.grad(loss)))
    return lambda: jitted(rows).block_until_ready()


def speed(batch: int, rounds: int, compiled: bool = False) -> None:
    torch.manual_seed(0)
    coupling = 2 * torch.eye(UNKNOWNS) + 0.3 * torch.randn(UNKNOWNS, UNKNOWNS)
    runs = contenders(coupling, 3 * torch.randn(batch, UNKNOWNS), compiled)
    expected, times = runs["SciPy loop"](), {name: [] for name in runs}
    errors = {name: np.abs(np.asarray(run()) - expected).max() for name, run in runs.items()}
    for _ in range(rounds):
        for name, run in runs.items():
            for _ in range(5):
                start = time.process_time()
                run()
                times[name].append(1e3 * (time.process_time() - start))
    table(
        f"{batch} systems of {UNKNOWNS} cubics, with their gradients",
        ["Method", "CPU ms", "Largest difference from SciPy's gradient"],
        [[name, float(np.median(times[name])), float(errors[name])] for name in runs],
    )


def main(quick: bool = False) -> None:
    problems_solved(quick)
    speed(256, rounds=1 if quick else 20, compiled=not quick)
    if not quick:
        speed(8192, rounds=2)
