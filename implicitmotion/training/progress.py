"""Showing how a run is going, on standard error."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

_LABELS = {"loss": "loss", "solver_steps": "solver steps", "validation": "val"}


@contextmanager
def progress_bar(done: int, steps: int, *, shown: bool) -> Iterator[Callable[[dict[str, float]], None]]:
    """A function that takes each row of metrics. Where there is no terminal, it prints ten plain lines."""
    console = Console(stderr=True, quiet=not shown)
    columns = (
        BarColumn(bar_width=10),
        MofNCompleteColumn(),
        TextColumn("{task.description}"),
        TimeRemainingColumn(),
    )
    with Progress(
        *columns, TextColumn("left"), console=console, refresh_per_second=2, redirect_stdout=False
    ) as bar:
        task, latest = bar.add_task("starting", total=steps, completed=done), {}

        def show(row: dict[str, float]) -> None:
            latest.update(row)
            text = "  ".join(f"{label} {latest[key]:.4g}" for key, label in _LABELS.items() if key in latest)
            new_tenth = 10 * row["step"] // steps > 10 * bar.tasks[0].completed // steps
            bar.update(task, completed=row["step"], description=text)
            if new_tenth and not console.is_terminal and row["step"] < steps:
                console.print(bar)

        yield show
