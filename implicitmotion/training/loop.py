"""`fit`: the training loop, with its validation, checkpoints and progress."""

import math
import os
import time
import warnings
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import asdict
from typing import Any

import numpy as np
import torch
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn
from torch import Tensor

from implicitmotion.data import Dataset, Windows
from implicitmotion.data.rigs import HUMANOID
from implicitmotion.models.checkpoints import checksum, layer_settings, read_tensors, save
from implicitmotion.models.forecaster import Forecaster
from implicitmotion.models.options import to_json
from implicitmotion.models.recipes import Recipe
from implicitmotion.training.devices import (
    ProcessGroup,
    compiled,
    process_group,
    uses_bfloat16,
    uses_compiler,
)
from implicitmotion.training.evaluation import evaluation_mode
from implicitmotion.training.inputs import Data, as_dataset, joint_weights, training_windows, upright
from implicitmotion.training.objective import Objective
from implicitmotion.training.optimiser import Optimiser
from implicitmotion.training.radius import calibrate_radius
from implicitmotion.training.run_folder import RunFolder, Snapshot, base_checksum
from implicitmotion.training.sampling import Sampler

_STEPS_A_ROW, _VALIDATIONS, _SECONDS_A_SNAPSHOT, _CALIBRATION_WINDOWS = 20, 10, 15, 2048
_LABELS = {"loss": "loss", "solver_steps": "solver steps", "validation": "val"}


def default_recipe(model: Forecaster) -> Recipe:
    """What `fit` adapts `for_data` when given no recipe: the model's own, made gentle once it has been trained."""
    return model.recipe if model.run is None else model.recipe.for_fine_tuning()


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
    objective: type[Objective] = Objective,
) -> Model:
    """Train `model` in place and return it, on its original device and in evaluation mode.

    Where the data has a validation split, the weights that score best on it are kept; otherwise the last.
    A radius that holds too little of that split is then widened.
    A model that is already trained is fine-tuned: gently, and with its first weights among those compared.
    Test clips are never used. Under `torchrun`, the processes share each batch.

    Args:
        data: a `Dataset`, a file or folder of clips, or `Motion`s.
        out: a folder for the checkpoints and the log. Without one nothing is written.
        steps, epochs: the budget; by default it grows with the data.
        resume: carry on the run in `out`, to the result that it would have reached.
        device: by default a GPU where there is one.
        objective: a subclass of `Objective`, for another loss.

    Raises:
        FloatingPointError: training diverged. The last good checkpoint is left in `out`.
    """
    if steps is not None and epochs is not None:
        raise ValueError("give the budget as steps or as epochs, not both")
    if any(budget is not None and not 0 < budget < math.inf for budget in (steps, epochs)):
        raise ValueError(f"the budget must be positive, got steps={steps} and epochs={epochs}")
    if seed < 0:
        raise ValueError(f"the seed must be 0 or more, not {seed}")
    if resume and out is None:
        raise ValueError("resume needs the folder of the run, as out")
    frames, home = objective.rounds * model.future, model.speed.device
    dataset = as_dataset(data, model.past + frames, model.fps, humanoid=model.skeleton == HUMANOID)
    dataset, up = upright(dataset, model)
    windows = training_windows(model, dataset, frames)

    with ExitStack() as stack:
        group = stack.enter_context(process_group(device))
        stack.callback(model.to, home)
        folder = RunFolder(out) if out is not None and group.rank == 0 else None
        base = group.from_rank_zero(
            lambda: folder.base_of(model) if folder and resume else base_checksum(model)
        )
        if recipe is None:
            saved = group.from_rank_zero(lambda: folder.settings() if folder and resume else None)
            usual = model.recipe if base is None else model.recipe.for_fine_tuning()
            # A run carries on with the defaults that it began with, whatever they have since become.
            recipe = type(usual)(**saved["recipe"]) if saved else usual.for_data(len(windows))
        if epochs is not None:
            steps = math.ceil(epochs * len(windows) / recipe.batch)
        steps = steps or recipe.default_steps(len(windows))

        # Whatever can be refused is refused before the folder is claimed.
        loss = objective(model, recipe, joint_weights(model, dataset) if recipe.count_copies else None)
        trainer = Trainer(loss, windows, steps, seed, group)
        hot = model.hot_modules() if uses_compiler(recipe, group.device, steps) else []
        settings = _settings(trainer, dataset, base)
        if folder:
            stack.callback(folder.close)
        snapshot = group.from_rank_zero(lambda: folder and folder.open(settings, model, resume=resume))
        model.fps, model.units, model.run = dataset.fps, dataset.units, settings["run"]
        model.up_axis = up or model.up_axis

        def validate() -> float | None:
            with evaluation_mode(model), torch.compiler.set_stance("force_eager") if hot else nullcontext():
                return loss.validate(dataset)

        checkpointer = Checkpointer(trainer, folder, snapshot)
        if snapshot is None and base is not None and objective.may_keep_start and group.rank == 0:
            checkpointer.choose(validate())
        checkpointer.write_snapshot()
        stack.enter_context(compiled(hot))
        show = stack.enter_context(
            _progress_bar(checkpointer.step, steps, shown=progress and group.rank == 0)
        )
        try:
            _train(trainer, checkpointer, validate, show)
        except FloatingPointError as error:
            kept = f" The last good checkpoint is in {out}." if folder and folder.weights.exists() else ""
            raise FloatingPointError(
                f"Training stopped at step {checkpointer.step + 1}: {error}.{kept} "
                "Try lower learning rates, or float32."
            ) from error
        model.load_state_dict(group.from_rank_zero(lambda: checkpointer.chosen))
        if base is None or base != base_checksum(model):
            with torch.compiler.set_stance("force_eager") if hot else nullcontext():
                calibrate_radius(model, dataset)
        if folder:
            save(model, folder.weights)
    if base is not None and base == base_checksum(model):
        warnings.warn(
            "Fine-tuning did not lower the validation error, so the weights are unchanged.", stacklevel=2
        )
    return model.eval()


class Trainer:
    """Draws a batch and updates the model.

    A step reseeds torch's generators, so it depends only on the weights, the optimiser's state, the seed and
    its own number.
    """

    def __init__(
        self, objective: Objective, windows: Windows, steps: int, seed: int, group: ProcessGroup
    ) -> None:
        model, recipe = objective.model, objective.recipe
        self.objective, self.steps, self.seed, self.group = objective, steps, seed, group
        self.share = group.share(recipe.batch)
        self.bfloat16 = uses_bfloat16(recipe, group.device, model.speed.dtype)

        self._reseed(-1)
        sample = torch.randint(len(windows), (_CALIBRATION_WINDOWS,), device=windows.starts.device)
        with torch.no_grad():
            objective.calibrate(*(part.to(model.speed) for part in windows[sample]))
        objective.to(group.device).train()
        # Sampling counts frames in float64, which MPS lacks.
        windows = windows.to(group.device if group.device.type == "cuda" else "cpu")
        self.sampler = Sampler(windows, recipe, equivariant=model.equivariant, angles=model.angles)
        self.optimiser = Optimiser(model, recipe, steps, epoch=len(windows) / recipe.batch)
        self.parallel = group.wrap(objective)

    def step(self, step: int) -> dict[str, Tensor]:
        """Take step number `step`, counted from 0, and return its statistics."""
        self._reseed(step)
        history, future = (part.to(self.objective.model.speed) for part in self.sampler.draw())
        with torch.autocast(self.group.device.type, torch.bfloat16, enabled=self.bfloat16):
            loss = self.parallel(history, future, self.share)
        if not loss.isfinite():
            raise FloatingPointError("the loss is not finite")
        loss.backward()
        self.optimiser.step(step)
        return self.objective.statistics

    def _reseed(self, step: int) -> None:
        seed = int(np.random.SeedSequence([self.seed, step + 1]).generate_state(1)[0])
        torch.default_generator.manual_seed(seed)
        if self.group.device.type != "cpu":
            torch.get_device_module(self.group.device).manual_seed(seed)


class Checkpointer:
    """Holds the step reached and the weights chosen so far, and writes them to the folder if there is one."""

    def __init__(self, trainer: Trainer, folder: RunFolder | None, snapshot: Snapshot | None) -> None:
        self.trainer, self.model, self.folder = trainer, trainer.objective.model, folder
        self.step, self.best = (snapshot.step, snapshot.best) if snapshot else (0, math.inf)
        if snapshot is not None:
            self.model.load_state_dict(snapshot.weights)
            trainer.optimiser.restore(snapshot.optimiser)
        self.chosen = read_tensors(folder.weights)[0] if folder and self.best < math.inf else self._weights()
        self.written = time.monotonic()

    def choose(self, score: float | None) -> None:
        """Choose the present weights if they are the best or if none has been scored."""
        if not all(parameter.isfinite().all() for parameter in self.model.parameters()):
            raise FloatingPointError("the weights are not finite")
        if self.best == math.inf or (score is not None and score < self.best):
            self.best, self.chosen = math.inf if score is None else score, self._weights()
            if self.folder is not None:
                save(self.model, self.folder.weights, unfinished=f"step {self.step} of {self.trainer.steps}")

    def write_snapshot(self) -> None:
        if self.folder is not None:
            state = self.model.state_dict(), self.trainer.optimiser.tensors()
            self.folder.write_snapshot(Snapshot(self.step, self.best, *state))
        self.written = time.monotonic()

    def _weights(self) -> dict[str, Tensor]:
        return {name: tensor.to("cpu", copy=True) for name, tensor in self.model.state_dict().items()}


def _train(
    trainer: Trainer,
    checkpointer: Checkpointer,
    validate: Callable[[], float | None],
    show: Callable[[dict[str, float]], None],
) -> None:
    # Whole rows apart, so that a resumed run logs what an unbroken one does.
    interval = _STEPS_A_ROW * math.ceil(trainer.steps / _VALIDATIONS / _STEPS_A_ROW)
    while checkpointer.step < trainer.steps:
        gathered = []
        for step in range(checkpointer.step, min(checkpointer.step + _STEPS_A_ROW, trainer.steps)):
            statistics = trainer.step(step)
            gathered.append(torch.stack([value.float() for value in statistics.values()]))
            checkpointer.step = step + 1
        means = trainer.group.mean(torch.stack(gathered).mean(0)).tolist()
        if trainer.group.rank != 0:
            continue
        row = {"step": checkpointer.step, **dict(zip(statistics, means, strict=True))}
        milestone = checkpointer.step % interval == 0 or checkpointer.step == trainer.steps
        if (score := validate() if milestone else None) is not None:
            row["validation"] = score
        # The snapshot comes last, so that after a kill whatever it covers is already on disk.
        due = milestone or time.monotonic() - checkpointer.written > _SECONDS_A_SNAPSHOT
        if due:
            checkpointer.choose(score)
        if checkpointer.folder is not None:
            checkpointer.folder.log(row)
        if due:
            checkpointer.write_snapshot()
        show(row)


def _settings(trainer: Trainer, dataset: Dataset, base: str | None) -> dict[str, Any]:
    """Everything that decides a run's result, and under "run" a name for all of it."""
    model, windows = trainer.objective.model, trainer.sampler.windows
    settings = {
        "model": model.name,
        "base": base,
        "past": model.past,
        "future": model.future,
        "options": to_json(model.config()),
        "layers": layer_settings(model),
        "recipe": asdict(trainer.objective.recipe),
        "steps": trainer.steps,
        "seed": trainer.seed,
        "protocol": dataset.protocol.name,
        "validate": bool(dataset.validation),
        "joints": model.skeleton.names,
        "fps": dataset.fps,
        "units": dataset.units,
        "windows": len(windows),
        "data checksum": zlib.crc32(windows.frames.cpu().numpy().tobytes()),
    }
    return settings | {"run": checksum({}, settings)[:16]}


@contextmanager
def _progress_bar(done: int, steps: int, *, shown: bool) -> Iterator[Callable[[dict[str, float]], None]]:
    """A function that shows each row of metrics. Where there is no terminal, it prints ten plain lines."""
    console = Console(stderr=True, quiet=not shown)
    columns = BarColumn(10), MofNCompleteColumn(), TextColumn("{task.description}"), TimeRemainingColumn()
    with Progress(*columns, "left", console=console, refresh_per_second=2, redirect_stdout=False) as bar:
        task, latest = bar.add_task("starting", total=steps, completed=done), {}

        def show(row: dict[str, float]) -> None:
            latest.update(row)
            text = "  ".join(f"{label} {latest[key]:.4g}" for key, label in _LABELS.items() if key in latest)
            new_tenth = 10 * row["step"] // steps > 10 * bar.tasks[0].completed // steps
            bar.update(task, completed=row["step"], description=text)
            if new_tenth and not console.is_terminal and row["step"] < steps:
                console.print(bar)

        yield show
