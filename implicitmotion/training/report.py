"""A model's scores beside the baselines'."""

from dataclasses import asdict, dataclass
from typing import Any

from rich.console import Group
from rich.table import Table
from rich.text import Text

from implicitmotion.data import Protocol


@dataclass(frozen=True)
class Report:
    """The result of `evaluate`. Lists hold one value for each of `frames`; `rich.print` shows the tables.

    Attributes:
        skipped: windows left out because they touch a gap.
        mpjpe: the model's error, which is the mean angle error where `metric` says so.
        per_action: the same for each action; `mpjpe` weights the actions equally.
        converged, solver_steps: for an implicit model, the share of windows that met the tolerance and
            the median number of evaluations.
    """

    model: str
    protocol: Protocol
    metric: str
    units: str | None
    fps: float
    past: int
    joints: int
    windows: int
    skipped: int
    frames: list[int]
    mpjpe: list[float]
    baselines: dict[str, list[float]]
    per_action: dict[str, list[float]]
    converged: float | None = None
    solver_steps: float | None = None

    @property
    def mean(self) -> float:
        """The protocol's headline figure."""
        return self.headline(self.mpjpe)

    def headline(self, errors: list[float]) -> float:
        frames = self.protocol.headline_frames(len(self.frames))
        return sum(errors[frame - 1] for frame in frames) / len(frames)

    def as_dict(self) -> dict[str, Any]:
        """Plain values, for JSON."""
        return asdict(self) | {
            "protocol": self.protocol.name,
            "description": self.protocol.description,
            "mean": self.mean,
            "mean_frames": list(self.protocol.headline_frames(len(self.frames))),
            "milliseconds": [1000 * frame / self.fps for frame in self.frames],
        }

    def __rich__(self) -> Group:
        headline = self.protocol.headline_frames(len(self.frames))
        over = (
            "all frames" if len(headline) == len(self.frames) else f"frames {', '.join(map(str, headline))}"
        )
        units = self.units or "the files' own units, which they do not state"
        lines = [
            f"Protocol: {self.protocol.description}",
            f"{self.metric} in {units}; {self.joints} joints; {self.past} frames in and {len(self.frames)} out "
            f"at {self.fps:g} Hz; the mean is over {over}.",
            f"{self.windows:,} windows"
            + (f"; {self.skipped:,} more touch a gap and are left out." if self.skipped else "."),
        ]
        if self.converged is not None:
            lines.append(f"{self.converged:.2%} converged, in a median of {self.solver_steps:g} evaluations.")
        tables = [self._table({self.model: self.mpjpe} | self.baselines)]
        if len(self.per_action) > 1:
            tables.append(self._table(self.per_action))
        return Group(Text("\n".join(lines)), *tables)

    def _table(self, rows: dict[str, list[float]]) -> Table:
        frames, relabelled = (
            self.protocol.scored_frames(len(self.frames)),
            self.protocol.label_fps is not None,
        )
        table = Table(padding=(0, 1), collapse_padding=True)
        table.add_column("frame\n" + ("label, ms\ntrue ms" if relabelled else "ms"), overflow="fold")
        for frame in frames:
            label = [self.protocol.label_ms(frame, self.fps)] if relabelled else []
            table.add_column(
                "\n".join(map(str, [frame, *label, round(1000 * frame / self.fps)])), justify="right"
            )
        table.add_column("mean", justify="right")
        digits = 1 if self.mean >= 10 else 3 if self.mean >= 0.1 else 5
        for name, errors in rows.items():
            values = [*(errors[frame - 1] for frame in frames), self.headline(errors)]
            table.add_row(Text(name), *(f"{value:.{digits}f}" for value in values))
        return table
