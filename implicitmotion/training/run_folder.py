"""What a run keeps on disk."""

import json
import os
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from torch import Tensor

from implicitmotion.data import atomic_path
from implicitmotion.models.checkpoints import WEIGHTS_FILE, read_tensors, write_tensors
from implicitmotion.training.recipes import Recipe

_GROUPS = ("weights", "moments")


@dataclass
class Snapshot:
    """All that a run needs to carry on: chance is reseeded from the step, so it has no state."""

    step: int
    best: float
    weights: dict[str, Tensor]
    moments: dict[str, Tensor]


class RunFolder:
    """`settings.json`, `metrics.jsonl`, the chosen `model.safetensors` and `resume.safetensors`."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        self.weights = self.path / WEIGHTS_FILE
        self._settings = self.path / "settings.json"
        self._metrics = self.path / "metrics.jsonl"
        self._snapshot = self.path / "resume.safetensors"

    def settings(self) -> dict[str, Any] | None:
        """The settings of the run that is here, if one is."""
        if not self._settings.is_file():
            return None
        try:
            saved = dict(json.loads(self._settings.read_bytes()))
            # A field that the recipe has gained since the run began does nothing at its default.
            return saved | {"recipe": asdict(Recipe()) | saved.get("recipe", {})}
        except (ValueError, TypeError) as error:
            raise ValueError(f"{self._settings} is damaged: {error}") from error

    def open(self, settings: dict[str, Any], *, resume: bool) -> Snapshot | None:
        """Claim the folder for a new run, or fetch the last snapshot of the same run."""
        settings, saved = json.loads(json.dumps(settings)), self.settings()
        if saved is None:
            if any(file.exists() for file in (self.weights, self._metrics, self._snapshot)):
                raise FileExistsError(
                    f"{self.path} holds a model or a log but no run to resume; choose another --out"
                )
            with atomic_path(self._settings) as temporary:
                temporary.write_text(json.dumps(settings, indent=2) + "\n", "utf-8")
            return None
        if not resume:
            raise FileExistsError(
                f"{self.path} already holds a run; add --resume to continue it, or choose another --out"
            )
        if changes := _differences(saved, settings):
            raise ValueError(f"cannot resume {self.path} with other settings: {'; '.join(changes)}")
        snapshot = self._read_snapshot()
        self._forget_after(snapshot.step if snapshot else 0)
        return snapshot

    def log(self, row: dict[str, float]) -> None:
        with self._metrics.open("a", encoding="utf-8") as file:
            file.write(json.dumps(row) + "\n")

    def write_snapshot(self, snapshot: Snapshot) -> None:
        tensors = {f"{group}/{name}": t for group in _GROUPS for name, t in getattr(snapshot, group).items()}
        write_tensors(self._snapshot, tensors, {"step": str(snapshot.step), "best": repr(snapshot.best)})

    def _read_snapshot(self) -> Snapshot | None:
        if not self._snapshot.exists():
            if self.weights.exists():
                raise FileNotFoundError(
                    f"{self._snapshot} is gone, and starting again would overwrite {self.weights}"
                )
            return None
        tensors, metadata = read_tensors(self._snapshot)
        groups: dict[str, dict[str, Tensor]] = {group: {} for group in _GROUPS}
        for key, tensor in tensors.items():
            group, name = key.split("/", 1)
            groups[group][name] = tensor
        return Snapshot(int(metadata["step"]), float(metadata["best"]), groups["weights"], groups["moments"])

    def _forget_after(self, step: int) -> None:
        """Drop the rows that will be logged again, and any that a kill cut short."""
        if self._metrics.exists():
            *whole, _ = self._metrics.read_text("utf-8").split("\n")
            with atomic_path(self._metrics) as temporary:
                temporary.write_text(
                    "".join(f"{row}\n" for row in whole if json.loads(row)["step"] <= step), "utf-8"
                )


def _differences(saved: dict[str, Any], given: dict[str, Any]) -> list[str]:
    changes = []
    for name, value in given.items():
        if isinstance(value, dict) and isinstance(saved.get(name), dict):
            changes += _differences(saved[name], value)
        elif saved.get(name) != value:
            changes.append(f"{name} was {saved.get(name)!r} and is now {value!r}")
    return changes
