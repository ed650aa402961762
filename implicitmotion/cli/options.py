"""Arguments that several commands share."""

# Unquoted, types imported for the type checker would break `inspect.signature`.
# ruff: noqa: UP037

import importlib
import json
import os
import sys
from collections.abc import Collection
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from implicitmotion.models.forecaster import Forecaster
    from implicitmotion.models.recipes import Recipe

Data = Annotated[Path, typer.Argument(help="A motion file, or a folder of them.")]
Model = Annotated[str, typer.Argument(help="A run folder, a checkpoint file, 'cmu' or 'humanoid'.")]
Class = Annotated[
    str | None,
    typer.Option(
        "--class", metavar="MODULE:CLASS", help="The class of a model of your own, to load it with."
    ),
]
Out = Annotated[Path, typer.Option(help="The run's folder.")]
Protocol = Annotated[
    str | None, typer.Option(help="A benchmark: cmu, h36m or 3dpw. Leave it out for own data.")
]
Fps = Annotated[float | None, typer.Option(help="The frame rate, for files that state none.")]
Past = Annotated[int | None, typer.Option(help="Observed frames.", show_default="10")]
Future = Annotated[int | None, typer.Option(help="Predicted frames.", show_default="25; 30 for 3dpw")]
Steps = Annotated[int | None, typer.Option(help="Training steps.", show_default="grows with the data")]
Resume = Annotated[bool, typer.Option("--resume", help="Carry on the run in --out.")]
Validate = Annotated[bool, typer.Option("--validate", help="Hold out take 5 of each CMU action, for tuning.")]
Angles = Annotated[bool, typer.Option("--angles", help="Use a benchmark's joint angles, not positions.")]
Device = Annotated[
    str | None, typer.Option(help="Such as cpu or cuda:1.", show_default="a GPU if there is one")
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Mapping = Annotated[
    Path | None, typer.Option(help='A JSON file of joints that do not match: {"left_knee": "Bone.014"}.')
]
Settings = Annotated[
    list[str] | None,
    typer.Option(
        "--set", metavar="NAME=VALUE", help="A keyword of the model or a field of the recipe. Repeatable."
    ),
]


def parse_settings(pairs: list[str] | None) -> dict[str, Any]:
    """`NAME=VALUE` pairs, with each value read as JSON or else kept as a word."""
    settings: dict[str, Any] = {}
    for pair in pairs or ():
        name, equals, value = pair.partition("=")
        if not equals:
            raise ValueError(f"--set takes NAME=VALUE, such as gradient=ift, not {pair!r}")
        value = {"False": "false", "True": "true", "None": "null"}.get(value, value)
        try:
            settings[name.replace("-", "_")] = json.loads(value)
        except ValueError:
            settings[name.replace("-", "_")] = value
    return settings


def change_recipe(recipe: "Recipe", settings: dict[str, Any], others: Collection[str] = ()) -> "Recipe":
    """`recipe` with `settings` applied. Keys in `others` are the model's, and any unknown key is an error."""
    fields = asdict(recipe)
    if unknown := sorted(set(settings) - {*fields, *others}):
        raise ValueError(
            f"there is no setting {unknown[0]!r}; choose from {', '.join(sorted({*fields, *others}))}"
        )
    return type(recipe)(**fields | {key: value for key, value in settings.items() if key not in others})


def import_class(name: str) -> "type[Forecaster]":
    """The user's class `package.module:Class`, which may be in the current folder."""
    from implicitmotion.models.forecaster import Forecaster

    module, _, path = name.partition(":")
    if not all(part.isidentifier() for part in (*module.split("."), *path.split("."))):
        raise ValueError(f"a class is named as package.module:Class, not {name!r}")
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    try:
        found: Any = importlib.import_module(module)
    except (ImportError, SyntaxError) as error:
        raise ValueError(f"cannot import {name}: {error}") from error
    for attribute in path.split("."):
        found = getattr(found, attribute, None)
    if not (isinstance(found, type) and issubclass(found, Forecaster)):
        raise ValueError(f"{module} has no subclass of Forecaster called {path}")
    return found


def load_model(source: str, cls: str | None = None) -> "Forecaster":
    """What `load` gives, with the class that `--class` names."""
    from implicitmotion.models.checkpoints import load

    return load(source, None if cls is None else import_class(cls))
