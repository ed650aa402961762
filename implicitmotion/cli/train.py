"""The `train` command."""

import os
import sys
from typing import Annotated

import typer

from implicitmotion.cli import options


def train(
    data: options.Data,
    out: options.Out,
    protocol: options.Protocol = None,
    model: Annotated[
        str | None,
        typer.Option(
            help="motiondeq, motiondeq-paper, eqmotion, stack or progressive.", show_default="motiondeq"
        ),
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
        bool, typer.Option("--humanoid", help="Train on the 14 main joints, for use on any humanoid rig.")
    ] = False,
    recipe: Annotated[
        str | None, typer.Option(help="Another recipe than the model's, such as as-published.")
    ] = None,
    settings: options.Settings = None,
    fps: options.Fps = None,
    device: options.Device = None,
) -> None:
    """Train a forecaster on a benchmark or on your own clips."""
    from implicitmotion.training import fit
    from implicitmotion.training.launch import Request

    chosen = options.parse_settings(settings)
    request = Request(
        model, protocol, past, future, steps, epochs, seed, validate, angles, humanoid, recipe, chosen
    )
    if resume:
        request = request.resuming(out)
    network, dataset, how = request.prepare(data, fps)
    leads = os.environ.get("RANK", "0") == "0"
    if leads:
        print(f"{dataset}; {sum(p.numel() for p in network.parameters()):,} parameters", file=sys.stderr)
    try:
        fit(
            network,
            dataset,
            out,
            steps=request.steps,
            epochs=epochs,
            seed=request.seed or 0,
            recipe=how,
            resume=resume,
            device=device,
        )
    except KeyboardInterrupt:
        print("Interrupted. Add --resume to carry on from the last checkpoint.", file=sys.stderr)
        raise typer.Exit(130) from None
    if leads:
        print(f"Wrote the model to {out}.")
