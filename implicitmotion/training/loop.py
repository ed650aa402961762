"""`fit`: steps, validation, checkpoints and the log."""

import math
import os
import time
import zlib
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import asdict, dataclass, field
from typing import Any

import torch
from torch import Tensor

from implicitmotion.data import Dataset, Windows
from implicitmotion.models import Forecaster, load, save
from implicitmotion.training.acceleration import compiled, uses_compiler
from implicitmotion.training.inputs import Data, as_dataset, joint_weights, training_windows
from implicitmotion.training.objective import Objective
from implicitmotion.training.progress import progress_bar
from implicitmotion.training.recipes import Recipe, command_name, default_recipe
from implicitmotion.training.run_folder import RunFolder, Snapshot
from implicitmotion.training.scoring import validation_error
from implicitmotion.training.team import join_team
from implicitmotion.training.trainer import Trainer

_STEPS_A_ROW, _VALIDATIONS, _SECONDS_A_SNAPSHOT = 20, 10, 15


def fit[Model: Forecaster](
    model: Model,
    data: Data,
    out: str | os.PathLike[str] | None = None,
    *,
    steps: int | None = None,
    epochs: float | None = None,
    seed: int = 0,
    recipe: Recipe | None = None,
    resume: bool = False,
    device: str | torch.device | None = None,
    progress: bool = True,
) -> Model:
    """Train `model` in place and return it, on its original device and in evaluation mode.

    Where the data has a validation split, the weights that score best on it are kept; otherwise the last.
    Test clips are never used. Under `torchrun`, the processes share each batch.

    Args:
        data: a `Dataset`, a file or folder of clips, or `Motion`s.
        out: a folder for the checkpoints and the log. Without one nothing is written.
        steps, epochs: the budget; by default it grows with the data.
        resume: carry on the run in `out`, to the result that it would have reached.
        device: by default a GPU where there is one.

    Raises:
        FloatingPointError: training diverged. The last good checkpoint is left in `out`.
    """
    dataset = as_dataset(data, model.past + model.future, model.fps)
    objective = Objective(model, recipe or default_recipe(model))
    plan = Plan(out, steps, epochs, seed, resume, device, progress)
    optimise(objective, dataset, plan, lambda: validation_error(model, dataset))
    return model


@dataclass(frozen=True)
class Plan:
    """The keywords of `fit` that say how long, where and from what seed."""

    out: str | os.PathLike[str] | None = None
    steps: int | None = None
    epochs: float | None = None
    seed: int = 0
    resume: bool = False
    device: str | torch.device | None = None
    progress: bool = True

    def __post_init__(self) -> None:
        if self.steps is not None and self.epochs is not None:
            raise ValueError("give the budget as steps or as epochs, not both")
        if any(budget is not None and not 0 < budget < math.inf for budget in (self.steps, self.epochs)):
            raise ValueError(f"the budget must be positive, got steps={self.steps} and epochs={self.epochs}")
        if self.seed < 0:
            raise ValueError(f"the seed must be 0 or more, not {self.seed}")
        if self.resume and self.out is None:
            raise ValueError("resume needs the folder of the run, as out")

    def count_steps(self, recipe: Recipe, windows: int) -> int:
        if self.epochs is not None:
            return math.ceil(self.epochs * windows / recipe.batch)
        return self.steps or recipe.default_steps(windows)


def optimise(
    objective: Objective, dataset: Dataset, plan: Plan, validate: Callable[[], float | None]
) -> None:
    """Minimise any objective as `fit` describes. `validate` gives None where nothing is held out."""
    model, recipe, home = objective.model, objective.recipe, objective.model.speed.device
    windows = training_windows(model, dataset, objective.frames)
    if recipe.count_copies:
        objective.joint_weights = joint_weights(model, dataset)
    steps = plan.count_steps(recipe, len(windows))
    folder = None if plan.out is None else RunFolder(plan.out)
    settings = _settings(objective, dataset, windows, steps, plan.seed)

    with (
        join_team(plan.device) as team,
        torch.random.fork_rng([team.device] if team.device.type == "cuda" else []),
    ):
        team.share(recipe.batch)  # Refused before the folder is claimed.
        snapshot = folder and team.from_leader(lambda: folder.open(settings, resume=plan.resume))
        trainer = Trainer(objective, windows, steps, plan.seed, team, fresh=model.fps is None)
        model.fps, model.units = dataset.fps, dataset.units
        keeper = _Keeper(trainer, folder if team.leads else None)
        keeper.begin(snapshot or None)
        hot = model.hot_modules() if keeper.step < steps and uses_compiler(recipe, team.device, steps) else []
        try:
            with compiled(hot), progress_bar(keeper.step, steps, shown=plan.progress and team.leads) as show:
                _run(trainer, keeper, steps, validate, show, bool(hot))
        except FloatingPointError as error:
            kept = f" The last good checkpoint is in {folder.path}." if folder else ""
            raise FloatingPointError(
                f"Training stopped at step {keeper.step + 1}: {error}.{kept} Try lower learning rates, or float32."
            ) from error
        model.load_state_dict(team.from_leader(lambda: keeper.chosen))
    model.to(home).eval()


@dataclass
class _Keeper:
    """Holds the step reached and the weights chosen so far, and writes them to the folder if there is one."""

    trainer: Trainer
    folder: RunFolder | None
    step: int = 0
    best: float = math.inf
    chosen: dict[str, Tensor] = field(default_factory=dict)
    written: float = 0.0

    def begin(self, snapshot: Snapshot | None) -> None:
        if snapshot is None:
            self._write_snapshot()
        else:
            self.trainer.objective.model.load_state_dict(snapshot.weights)
            self.trainer.optimiser.restore(snapshot.moments)
            self.step, self.best = snapshot.step, snapshot.best
        if self.folder is not None and self.best < math.inf:
            self.chosen = load(self.folder.weights).state_dict()
        else:
            self.keep(None)

    def keep(self, score: float | None) -> None:
        """Take a snapshot, and choose these weights if they are the best, or if none has been scored."""
        model = self.trainer.objective.model
        if not all(parameter.isfinite().all() for parameter in model.parameters()):
            raise FloatingPointError("the weights are not finite")
        if self.best == math.inf or (score is not None and score < self.best):
            self.best = math.inf if score is None else score
            self.chosen = {name: tensor.to("cpu", copy=True) for name, tensor in model.state_dict().items()}
            if self.folder is not None:
                save(model, self.folder.weights)
        self._write_snapshot()

    def _write_snapshot(self) -> None:
        if self.folder is not None:
            weights, moments = self.trainer.objective.model.state_dict(), self.trainer.optimiser.tensors()
            self.folder.write_snapshot(Snapshot(self.step, self.best, weights, moments))
        self.written = time.monotonic()


def _run(
    trainer: Trainer,
    keeper: _Keeper,
    steps: int,
    validate: Callable[[], float | None],
    show: Callable[[dict[str, float]], None],
    is_compiled: bool,
) -> None:
    # Whole rows apart, so that a resumed run logs what an unbroken one does.
    interval = _STEPS_A_ROW * math.ceil(steps / _VALIDATIONS / _STEPS_A_ROW)
    while keeper.step < steps:
        gathered = []
        for step in range(keeper.step, min(keeper.step + _STEPS_A_ROW, steps)):
            statistics = trainer.step(step)
            gathered.append(torch.stack([value.float() for value in statistics.values()]))
            keeper.step = step + 1
        means = trainer.team.mean(torch.stack(gathered).mean(0)).tolist()
        if not trainer.team.leads:
            continue
        row = {"step": keeper.step, **dict(zip(statistics, means, strict=True))}
        milestone, score = keeper.step % interval == 0 or keeper.step == steps, None
        if milestone:
            trainer.objective.eval()
            with torch.compiler.set_stance("force_eager") if is_compiled else nullcontext():
                score = validate()
            trainer.objective.train()
        if score is not None:
            row["validation"] = score
        if keeper.folder is not None:
            keeper.folder.log(row)
        if milestone or time.monotonic() - keeper.written > _SECONDS_A_SNAPSHOT:
            keeper.keep(score)
        show(row)


def _settings(
    objective: Objective, dataset: Dataset, windows: Windows, steps: int, seed: int
) -> dict[str, Any]:
    """Everything that decides a run's result."""
    model = objective.model
    return {
        "model": command_name(model),
        "past": model.past,
        "future": model.future,
        "options": model.options,
        "recipe": asdict(objective.recipe),
        "steps": steps,
        "seed": seed,
        "protocol": dataset.protocol.name,
        "validate": bool(dataset.validation),
        "joints": model.skeleton.names,
        "windows": len(windows),
        "data checksum": zlib.crc32(windows.frames.cpu().numpy().tobytes()),
    }
