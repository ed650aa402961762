"""Line plots of errors, solves and training runs. Each returns its figure, and saves it if given a path."""

import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from implicitmotion.data import atomic_path

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_Path = str | os.PathLike[str]


def plot_errors(
    milliseconds: Sequence[float],
    errors: Mapping[str, Sequence[float]],
    path: _Path | None = None,
    *,
    units: str | None = None,
) -> "Figure":
    """Error by horizon: one line for each named model or baseline.

    >>> figure = plot_errors([80, 400], {"model": [7, 35], "zero-velocity": [20, 85]}, units="mm")
    >>> figure.axes[0].get_ylabel()
    'Mean joint error (mm)'
    """
    figure, (axes,) = _panels(1)
    for name, values in errors.items():
        if len(values) != len(milliseconds):
            raise ValueError(
                f"{name!r} has {len(values)} errors; expected {len(milliseconds)}, one a horizon."
            )
        axes.plot(milliseconds, values, "o-", markersize=4, label=name)
    axes.set(xlabel="Horizon (ms)", ylabel=f"Mean joint error ({units or 'file units'})", xlim=0, ylim=0)
    axes.legend(frameon=False)
    return _finish(figure, path)


def plot_residuals(
    residuals: Mapping[str, ArrayLike], path: _Path | None = None, *, tolerance: float | None = None
) -> "Figure":
    """Relative residual after each evaluation, for each named solver.

    An entry is `(steps,)` or a `Solution.trace` `(B, steps)`. The line is the median sample, in a band from
    the best to the worst.
    """
    figure, (axes,) = _panels(1)
    for name, values in residuals.items():
        history = np.atleast_2d(np.asarray(values, dtype=float))
        low, median, high = np.nanquantile(history, [0, 0.5, 1], axis=0)
        steps = np.arange(1, len(median) + 1)
        (line,) = axes.plot(steps, median, label=name)
        axes.fill_between(steps, low, high, color=line.get_color(), alpha=0.15, linewidth=0)
    if tolerance is not None:
        axes.axhline(tolerance, color="grey", linestyle=":", label="tolerance")
    axes.set(xlabel="Evaluations", ylabel="Relative residual", yscale="log")
    axes.locator_params(axis="x", integer=True)
    axes.legend(frameon=False)
    return _finish(figure, path)


def plot_training(run: _Path, path: _Path | None = None) -> "Figure":
    """Loss, validation error and solver steps, from a run's folder or its `metrics.jsonl`."""
    log = Path(run, "metrics.jsonl") if Path(run).is_dir() else Path(run)
    # The last line of a run that is still going, or was killed, may be unfinished.
    *lines, _ = log.read_text("utf-8").split("\n")
    rows = [json.loads(line) for line in lines if line]
    labels = {"loss": "Training loss", "validation": "Validation error", "solver_steps": "Solver evaluations"}
    curves = {
        label: points
        for key, label in labels.items()
        if (points := [(row["step"], row[key]) for row in rows if row.get(key) is not None])
    }
    if not curves:
        raise ValueError(
            f"{log} has no rows with a step and a loss; expected a training run's metrics.jsonl."
        )
    figure, panels = _panels(len(curves))
    for axes, (label, points) in zip(panels, curves.items(), strict=True):
        axes.plot(*np.transpose(points), marker="o" if len(points) < 30 else "", markersize=4)
        axes.set(xlabel="Step", ylabel=label)
    return _finish(figure, path)


def _panels(count: int) -> tuple["Figure", list["Axes"]]:
    from matplotlib.figure import Figure

    figure = Figure((2 + 3.4 * count, 3.5), layout="constrained")
    for axes in figure.subplots(1, count, squeeze=False)[0]:
        axes.grid(alpha=0.3)
        axes.spines[["top", "right"]].set_visible(False)
    return figure, figure.axes


def _finish(figure: "Figure", path: _Path | None) -> "Figure":
    if path is not None:
        with atomic_path(path) as temporary:
            figure.savefig(temporary, format=temporary.suffix[1:] or "png", dpi=130)
    return figure
