"""From names and paths to a training run."""

import inspect
import os
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields, replace
from typing import Any

import torch

from implicitmotion.data import OWN_DATA, Dataset, load_dataset
from implicitmotion.data.protocols import BENCHMARKS
from implicitmotion.data.rigs import HUMANOID
from implicitmotion.models import Forecaster
from implicitmotion.models.checkpoints import MODELS
from implicitmotion.training.inputs import check_kind
from implicitmotion.training.recipes import RECIPES, Recipe
from implicitmotion.training.run_folder import RunFolder

_NAMED: dict[str, tuple[type[Forecaster], dict[str, Any]]] = {
    name: (kind, {}) for name, kind in MODELS.items()
}
_NAMED["motiondeq-paper"] = MODELS["motiondeq"], {"preset": "paper"}
_RECIPE_FIELDS = {setting.name for setting in fields(Recipe)}


@dataclass(frozen=True)
class Request:
    """The choices of the `train` command. None means the default or, on resuming, what the run had.

    `settings` holds the model's keywords and the recipe's fields, by name.
    """

    model: str | None = None
    protocol: str | None = None
    past: int | None = None
    future: int | None = None
    steps: int | None = None
    epochs: float | None = None
    seed: int | None = None
    validate: bool = False
    angles: bool = False
    humanoid: bool = False
    recipe: str | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)

    def resuming(self, out: str | os.PathLike[str]) -> Request:
        """This request, with what it leaves open taken from the run in `out`."""
        saved = RunFolder(out).settings()
        if saved is None:
            return self
        saved["protocol"] = saved["protocol"] if saved["protocol"] in BENCHMARKS else None
        names = ["model", "protocol", "past", "future", "seed"] + ["steps"] * (self.epochs is None)
        inherited = saved["options"] if self.model in (None, saved["model"]) else {}
        return replace(
            self,
            **{name: saved[name] for name in names if getattr(self, name) is None},
            validate=self.validate or saved["validate"],
            angles=self.angles or bool(saved["options"].get("angles")),
            humanoid=self.humanoid or saved["joints"] == list(HUMANOID.names),
            settings={**inherited, **({} if self.recipe else saved["recipe"]), **self.settings},
        )

    def prepare(
        self, data: str | os.PathLike[str], fps: float | None = None
    ) -> tuple[Forecaster, Dataset, Recipe]:
        """A new model, its data and its recipe."""
        name = self.model or "motiondeq"
        if name not in _NAMED:
            raise ValueError(f"there is no model {name!r}; choose from {', '.join(_NAMED)}")
        kind, options = _NAMED[name]
        check_kind(kind, self.angles)
        keywords = set(inspect.signature(kind).parameters) - {"skeleton", "past", "future"}
        recipe = choose_recipe(
            self.recipe or ("humanoid" if self.humanoid else name), self.settings, keywords
        )
        options = options | {key: value for key, value in self.settings.items() if key in keywords}
        if self.angles:
            options["angles"] = True

        rules = BENCHMARKS[self.protocol].protocol if self.protocol in BENCHMARKS else OWN_DATA
        past = rules.past if self.past is None else self.past
        future = rules.future if self.future is None else self.future
        dataset = load_dataset(
            data, self.protocol, fps=fps, validate=self.validate, angles=self.angles, window=past + future
        )
        skeleton = HUMANOID if self.humanoid else dataset.skeleton.subset(dataset.joints.predicted)
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(self.seed or 0)
            try:
                return kind(skeleton, past, future, **options), dataset, recipe
            except TypeError as error:
                raise ValueError(f"{name} cannot be built with {options}: {error}") from error


def choose_recipe(name: str, settings: Mapping[str, Any], others: set[str] | None = None) -> Recipe:
    """The named recipe with `settings` applied. Keys in `others` are passed over, and any other is an error."""
    if name not in RECIPES:
        raise ValueError(f"there is no recipe {name!r}; choose from {', '.join(RECIPES)}")
    known = _RECIPE_FIELDS | (others or set())
    if unknown := sorted(set(settings) - known):
        raise ValueError(f"there is no setting {unknown[0]!r}; choose from {', '.join(sorted(known))}")
    return Recipe(
        **asdict(RECIPES[name]) | {key: value for key, value in settings.items() if key in _RECIPE_FIELDS}
    )
