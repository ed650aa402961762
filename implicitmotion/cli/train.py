"""The `train` command."""

# Unquoted, types imported for the type checker would break `inspect.signature`.
# ruff: noqa: UP037

import os
import sys
import warnings
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any

import typer

from implicitmotion.cli import options

if TYPE_CHECKING:
    from implicitmotion.data import Skeleton
    from implicitmotion.models.forecaster import Forecaster


def train(
    data: options.Data,
    out: options.Out,
    protocol: options.Protocol = None,
    model: Annotated[
        str | None,
        typer.Option(
            help="motiondeq, motiondeq-paper, eqmotion, stack, progressive or package.module:Class.",
            show_default="motiondeq",
        ),
    ] = None,
    base: Annotated[
        str | None, typer.Option("--from", help="Fine-tune this run, checkpoint or pretrained model.")
    ] = None,
    past: options.Past = None,
    future: options.Future = None,
    steps: options.Steps = None,
    epochs: Annotated[float | None, typer.Option(help="The budget in passes over the data.")] = None,
    seed: Annotated[int | None, typer.Option(min=0, show_default="0")] = None,
    resume: options.Resume = False,
    validate: options.Validate = False,
    angles: options.Angles = False,
    humanoid: Annotated[
        bool, typer.Option("--humanoid", help="Train on the 14 main joints of any mix of humanoid rigs.")
    ] = False,
    mapping: options.Mapping = None,
    recipe: Annotated[
        str | None, typer.Option(help="Another recipe than the model's, such as as-published.")
    ] = None,
    settings: options.Settings = None,
    fps: options.Fps = None,
    device: options.Device = None,
    cls: options.Class = None,
) -> None:
    """Train a forecaster on a benchmark or on your own clips."""
    from implicitmotion.data import OWN_DATA, load_dataset
    from implicitmotion.data.protocols import BENCHMARKS
    from implicitmotion.data.rigs import HUMANOID, read_mapping
    from implicitmotion.models.options import keywords_of
    from implicitmotion.training import RECIPES, Recipe, default_recipe, fit
    from implicitmotion.training.inputs import check_kind
    from implicitmotion.training.run_folder import RunFolder

    chosen, folder = options.parse_settings(settings), RunFolder(out)
    if recipe is not None and recipe not in RECIPES:
        raise ValueError(f"there is no recipe {recipe!r}; choose from {', '.join(RECIPES)}")
    model, cls = (None, model) if model and ":" in model else (model, cls)
    # On resuming, whatever is left open is what the run had.
    saved = (folder.settings() if resume else None) or {}
    protocol = protocol or (saved["protocol"] if saved.get("protocol") in BENCHMARKS else None)
    rules = BENCHMARKS[protocol].protocol if protocol in BENCHMARKS else OWN_DATA
    seed = saved.get("seed", 0) if seed is None else seed
    steps = saved.get("steps") if steps is None and epochs is None else steps
    validate = validate or saved.get("validate", False)

    load = partial(
        load_dataset, data, protocol, fps=fps, validate=validate, mapping=mapping and read_mapping(mapping)
    )
    keywords: frozenset[str] = frozenset()
    if base is not None or saved.get("base"):
        with warnings.catch_warnings(action=None if base else "ignore"):
            network = options.load_model(base or str(out), cls)
        if model or past not in (None, network.past) or future not in (None, network.future):
            raise ValueError(
                "a fine-tuned model keeps its kind and window; leave out --model, --past and --future"
            )
        window, rate = network.past + network.future, None if protocol else network.fps
        dataset = load(angles=network.angles, rate=rate, window=window, humanoid=network.skeleton == HUMANOID)
        usual = default_recipe(network)
    else:
        kind, given = _choose_class(model, cls, saved)
        keywords = keywords_of(kind, "__init__") - {"skeleton", "past", "future", "options"}
        given |= {key: value for key, value in chosen.items() if key in keywords} | (
            {"angles": True} if angles else {}
        )
        given["past"] = saved.get("past", rules.past) if past is None else past
        given["future"] = saved.get("future", rules.future) if future is None else future
        angles = bool(given.get("angles"))
        check_kind(kind, angles)
        window = given["past"] + given["future"]
        humanoid = humanoid or saved.get("joints") == list(HUMANOID.names)
        dataset = load(angles=angles, window=window, humanoid=humanoid)
        if not (humanoid or protocol) and (left_out := dataset.joints.describe(dataset.skeleton.names)):
            warnings.warn(f"The model leaves out these joints: {left_out}.", stacklevel=1)
        skeleton = HUMANOID if humanoid else dataset.skeleton.subset(dataset.joints.predicted)
        suited = {} if saved else kind.default_options(skeleton, dataset.count_train_windows(window), given)
        network = _build(kind, skeleton, {key: suited[key] for key in keywords & set(suited)} | given, seed)
        usual = RECIPES["humanoid"] if humanoid and "mask" in kind.takes else network.recipe
    usual = usual.for_data(dataset.count_train_windows(window))
    if saved:
        usual = options.change_recipe(Recipe(), saved["recipe"])
    how = options.change_recipe(RECIPES[recipe] if recipe else usual, chosen, keywords)

    rank_zero = os.environ.get("RANK", "0") == "0"
    if rank_zero:
        print(f"{dataset}; {sum(p.numel() for p in network.parameters()):,} parameters", file=sys.stderr)
    try:
        fit(
            network,
            dataset,
            out,
            steps=steps,
            epochs=epochs,
            seed=seed,
            recipe=how,
            resume=resume,
            device=device,
        )
    except KeyboardInterrupt:
        print("Interrupted. Add --resume to carry on from the last checkpoint.", file=sys.stderr)
        raise typer.Exit(130) from None
    if rank_zero:
        print(f"Wrote the model to {out}.")


def _choose_class(
    name: str | None, cls: str | None, saved: dict[str, Any]
) -> tuple["type[Forecaster]", dict[str, Any]]:
    """The class to train and its keywords. A run's folder supplies keywords, but never a class to import."""
    from implicitmotion.models.catalogue import DEFAULT_MODEL, MODELS

    if cls is not None:
        kind = options.import_class(cls)
        return kind, dict(saved["options"]) if saved.get("model") == kind.name else {}
    if name is None and saved and saved["model"] not in MODELS:
        raise ValueError(
            f"the run trains a {saved['model']}; name its class again, as --model package.module:Class"
        )
    name = name or saved.get("model", DEFAULT_MODEL)
    if name not in MODELS:
        raise ValueError(
            f"there is no model {name!r}; choose from {', '.join(MODELS)} or package.module:Class"
        )
    kind, implied = MODELS[name]
    return kind, implied | (saved["options"] if saved.get("model") == name else {})


def _build(kind: "type[Forecaster]", skeleton: "Skeleton", given: dict[str, Any], seed: int) -> "Forecaster":
    import torch

    from implicitmotion.models.checkpoints import build
    from implicitmotion.models.options import from_json

    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        try:
            return build(kind, skeleton, from_json(given))
        except TypeError as error:
            raise ValueError(f"{kind.name} cannot be built with {given}: {error}") from error
