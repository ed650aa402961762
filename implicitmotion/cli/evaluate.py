"""The `evaluate` command."""

import json
from pathlib import Path
from typing import Annotated

import typer

from implicitmotion.cli import options


def evaluate(
    model: Annotated[
        str,
        typer.Argument(help="A run folder, checkpoint, pretrained name, zero-velocity or constant-velocity."),
    ],
    data: options.Data,
    protocol: options.Protocol = None,
    test_set: Annotated[str, typer.Option(help="A benchmark's test windows: all, 8 or 256.")] = "all",
    past: options.Past = None,
    future: options.Future = None,
    angles: options.Angles = False,
    fps: options.Fps = None,
    mapping: options.Mapping = None,
    plot: Annotated[
        Path | None, typer.Option(help="Also draw the error by horizon, to this image file.")
    ] = None,
    as_json: options.Json = False,
    cls: options.Class = None,
) -> None:
    """Score a model beside the zero- and constant-velocity baselines."""
    import rich
    import torch

    from implicitmotion import training, viz
    from implicitmotion.models.baselines import BASELINES

    scored = (
        model
        if model in BASELINES
        else options.load_model(model, cls).to("cuda" if torch.cuda.is_available() else "cpu")
    )
    report = training.evaluate(
        scored,
        data,
        protocol,
        test_set=test_set,
        past=past,
        future=future,
        fps=fps,
        angles=angles,
        mapping=mapping,
    )
    if as_json:
        print(json.dumps(report.as_dict()))
    else:
        rich.print(report)
    if plot is not None:
        errors = {report.model: report.mpjpe} | report.baselines
        viz.plot_errors(report.as_dict()["milliseconds"], errors, plot, units=report.units)
