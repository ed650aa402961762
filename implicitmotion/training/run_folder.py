"""What a run keeps on disk."""

import json
import math
import os
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from torch import Tensor

from implicitmotion.data import atomic_path
from implicitmotion.models.checkpoints import WEIGHTS_FILE, checksum, read_tensors, write_tensors
from implicitmotion.models.forecaster import Forecaster
from implicitmotion.models.recipes import Recipe

_REQUIRED = {
    "model",
    "past",
    "future",
    "options",
    "recipe",
    "steps",
    "seed",
    "protocol",
    "validate",
    "joints",
}


@dataclass
class Snapshot:
    """All that a run needs to carry on. There is no RNG state, because each step is seeded from its number."""

    step: int = 0
    best: float = math.inf
    weights: dict[str, Tensor] = field(default_factory=dict)
    optimiser: dict[str, Tensor] = field(default_factory=dict)


class RunFolder:
    """`settings.json`, `metrics.jsonl`, the chosen `model.safetensors` and `resume.safetensors`."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        self.weights = self.path / WEIGHTS_FILE
        self._settings = self.path / "settings.json"
        self._metrics = self.path / "metrics.jsonl"
        self._snapshot = self.path / "resume.safetensors"
        # The system releases it when the process dies, so a killed run never blocks its own resumption.
        self._lock = FileLock(self.path / ".lock", blocking=False)

    def settings(self) -> dict[str, Any] | None:
        """The settings of the run that is here, if one is."""
        if not self._settings.is_file():
            return None
        try:
            saved = dict(json.loads(self._settings.read_bytes()))
            if missing := _REQUIRED - set(saved):
                raise ValueError(f"it lacks {min(missing)!r}")
            # A field that the recipe has gained since the run began does nothing at its default.
            return saved | {"recipe": asdict(Recipe()) | saved["recipe"], "options": dict(saved["options"])}
        except (ValueError, TypeError) as error:
            raise ValueError(f"{self._settings} is damaged, or is not a run's: {error}") from error

    def base_of(self, model: Forecaster) -> str | None:
        """The checksum of the trained weights that this run would start from, or None if it starts afresh.

        A model that came out of the run here, finished or not, counts as what that run started from.
        """
        saved = self.settings()
        if saved is not None and ("base" not in saved or model.run == saved["run"]):
            return saved.get("base")
        return base_checksum(model)

    def open(self, settings: dict[str, Any], model: Forecaster, *, resume: bool) -> Snapshot | None:
        """Claim the folder until `close`: for a new run, or to fetch the last snapshot of the same run."""
        if self.path.exists() and not self.path.is_dir():
            raise FileExistsError(f"{self.path} is a file; --out takes a folder")
        try:
            self._lock.acquire()
        except Timeout:
            raise FileExistsError(
                f"another process is training in {self.path}; wait for it, or choose another --out"
            ) from None
        saved = self.settings()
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
        snapshot = self._read_snapshot()
        if "base" not in saved and snapshot is not None:
            saved |= self._unrecorded(model, snapshot, settings["base"])
        given = {name: value for name, value in settings.items() if name != "run"}
        changes = _differences(*json.loads(json.dumps([saved, given])))
        if changes:
            raise ValueError(f"cannot resume {self.path} with other settings: {'; '.join(changes)}")
        self._forget_after(snapshot.step if snapshot else 0)
        return snapshot

    def close(self) -> None:
        self._lock.release()

    def log(self, row: dict[str, float]) -> None:
        with self._metrics.open("a", encoding="utf-8") as file:
            file.write(json.dumps(row) + "\n")

    def write_snapshot(self, snapshot: Snapshot) -> None:
        groups = {"weights": snapshot.weights, "moments": snapshot.optimiser}
        tensors = {f"{group}/{name}": t for group, named in groups.items() for name, t in named.items()}
        write_tensors(self._snapshot, tensors, {"step": str(snapshot.step), "best": repr(snapshot.best)})

    def _unrecorded(self, model: Forecaster, snapshot: Snapshot, base: str | None) -> dict[str, Any]:
        """The rate and base of a run whose settings lack them. An adapter's base is its frozen weights."""
        frozen = {name: weight for name, weight in model.named_parameters() if not weight.requires_grad}
        same = checksum(frozen) == checksum(
            {name: t for name, t in snapshot.weights.items() if name in frozen}
        )
        rate = {"fps": json.loads(read_tensors(self.weights)[1]["fps"])} if self.weights.exists() else {}
        return rate | {"base": base if same else "another model"}

    def _read_snapshot(self) -> Snapshot | None:
        if not self._snapshot.exists():
            if self.weights.exists():
                raise FileNotFoundError(
                    f"{self._snapshot} is gone, and starting again would overwrite {self.weights}"
                )
            return None
        tensors, metadata = read_tensors(self._snapshot)
        weights, optimiser = (
            {name.removeprefix(group): tensor for name, tensor in tensors.items() if name.startswith(group)}
            for group in ("weights/", "moments/")
        )
        with suppress(KeyError, ValueError):
            return Snapshot(int(metadata["step"]), float(metadata["best"]), weights, optimiser)
        raise ValueError(f"{self._snapshot} is not a run's snapshot")

    def _forget_after(self, step: int) -> None:
        """Drop the rows that will be logged again, and any that a kill cut short."""
        if self._metrics.exists():
            *whole, _ = self._metrics.read_text("utf-8").split("\n")
            with atomic_path(self._metrics) as temporary:
                temporary.write_text(
                    "".join(f"{row}\n" for row in whole if json.loads(row)["step"] <= step), "utf-8"
                )


def base_checksum(model: Forecaster) -> str | None:
    """What identifies a trained model's weights, or None for an untrained one."""
    return None if model.run is None else checksum(model.state_dict())[:16]


def _differences(saved: dict[str, Any], given: dict[str, Any]) -> list[str]:
    """What changed, among the settings that the run recorded."""
    changes = []
    for name in (name for name in given if name in saved):
        if isinstance(given[name], dict) and isinstance(saved[name], dict):
            changes += _differences(saved[name], given[name])
        elif saved[name] != given[name]:
            changes.append(f"{name} was {saved[name]!r} and is now {given[name]!r}")
    return changes
