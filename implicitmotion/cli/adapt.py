"""The `adapt` and `rounds` commands."""

import json
from typing import Annotated, Literal

import typer

from implicitmotion.cli import options


def adapt(
    model: options.Model,
    data: options.Data,
    out: options.Out,
    protocol: options.Protocol = None,
    kind: Annotated[
        Literal["directed", "published"],
        typer.Option(help="Whether the adapter also sees the error's direction."),
    ] = "directed",
    steps: options.Steps = None,
    seed: Annotated[int, typer.Option(min=0)] = 0,
    resume: options.Resume = False,
    validate: options.Validate = False,
    settings: options.Settings = None,
    fps: options.Fps = None,
    device: options.Device = None,
    cls: options.Class = None,
) -> None:
    """Train a correction adapter for an implicit model, on consecutive rounds of a stream."""
    from implicitmotion.data import load_dataset
    from implicitmotion.training import RECIPES, fit_adapter

    network = options.load_model(model, cls)
    recipe = options.change_recipe(RECIPES["adapter"], options.parse_settings(settings))
    dataset = load_dataset(data, protocol, fps=fps, validate=validate, rate=None if protocol else network.fps)
    fit_adapter(
        network, dataset, out, kind=kind, steps=steps, seed=seed, recipe=recipe, resume=resume, device=device
    )
    print(f"Wrote the model with its adapter to {out}.")


def rounds(
    model: options.Model,
    data: options.Data,
    protocol: options.Protocol = None,
    count: Annotated[int, typer.Option("--rounds", help="Consecutive rounds.")] = 4,
    control: Annotated[
        str | None,
        typer.Option(help="A model with a longer past and no adapter, to score on the same frames."),
    ] = None,
    frame: Annotated[int, typer.Option(min=1, help="The future frame to show.")] = 10,
    fps: options.Fps = None,
    as_json: options.Json = False,
    cls: options.Class = None,
) -> None:
    """Score a model round by round, without and with its correction adapter."""
    import rich
    from rich.table import Table

    from implicitmotion.training import evaluate_rounds

    network = options.load_model(model, cls)
    rival = None if control is None else options.load_model(control, cls)
    if rival is not None and rival.future != network.future:
        raise ValueError(f"the control gives {rival.future} frames a round, but the model {network.future}")
    lead = max(network.past, rival.past if rival else 0)
    errors = evaluate_rounds(network, data, protocol, rounds=count, lead=lead, fps=fps)
    if rival is not None:
        errors["control"] = evaluate_rounds(rival, data, protocol, rounds=count, lead=lead, fps=fps)[
            "without"
        ]
    if as_json:
        print(json.dumps(errors))
        return
    frame = min(frame, network.future)
    table = Table(f"MPJPE at frame {frame}", *(f"round {number + 1}" for number in range(count)))
    for name, by_round in errors.items():
        table.add_row(
            name if name == "control" else f"{name} adapter", *(f"{row[frame - 1]:.4g}" for row in by_round)
        )
    rich.print(table)
