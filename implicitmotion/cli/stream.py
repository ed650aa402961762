"""The `stream` command."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from implicitmotion.cli import options
from implicitmotion.cli.inspect import Layout, Person


def stream(
    clip: Annotated[
        Path, typer.Argument(help="A motion file to replay, or - for JSON lines on standard input.")
    ] = Path("-"),
    model: Annotated[
        str, typer.Option(help="A run folder, a checkpoint file, 'cmu' or 'humanoid'.")
    ] = "humanoid",
    rounds: Annotated[
        bool, typer.Option("--rounds", help="Replay a forecast's length at a time, not frame by frame.")
    ] = False,
    rig: Annotated[
        Path | None,
        typer.Option(
            help="A motion file with the skeleton and rate of the JSON lines.", show_default="the model's"
        ),
    ] = None,
    fps: options.Fps = None,
    layout: Layout = None,
    person: Person = None,
    mapping: options.Mapping = None,
    up: Annotated[
        str | None,
        typer.Option(
            help="The frames' up axis, for a model that needs one.", show_default="found from the body"
        ),
    ] = None,
    cls: options.Class = None,
) -> None:
    """Forecast frames as they arrive. Forecasts go to standard output as JSON lines, latency to standard error."""
    from implicitmotion.data.bodies import LAYOUTS
    from implicitmotion.data.formats.files import read_clip, read_named
    from implicitmotion.data.rigs import up_axis
    from implicitmotion.streaming import Stream
    from implicitmotion.streaming.json_lines import Push, read_frames, serve

    network = options.load_model(model, cls)
    if str(clip) == "-":
        if layout is not None and layout not in LAYOUTS:
            raise ValueError(f"there is no layout {layout!r}; choose from {', '.join(LAYOUTS)}")
        # The lines may come at another rate than the file that shows their skeleton.
        people = {} if rig is None else read_named(rig, fps, layout=layout, person=person)
        shown = next(iter(people.values()), LAYOUTS.get(layout or ""))
        forecaster = Stream(network, shown, fps, mapping=mapping, up=up)
        pushes = read_frames(sys.stdin.buffer, len(forecaster.skeleton))
    else:
        if rig is not None:
            raise ValueError(f"--rig is for JSON lines; {clip} has a skeleton of its own")
        motion = read_clip(clip, fps, layout, person)
        up = up or (up_axis(motion, mapping) if network.up_axis else None)
        forecaster = Stream(network, motion, mapping=mapping, up=up)
        if len(motion) < forecaster.past:
            raise ValueError(f"{clip} has {len(motion)} frames, but a forecast needs {forecaster.past}")
        ends = [*range(forecaster.past, len(motion), forecaster.future if rounds else 1)]
        pushes = (Push(frames) for frames in motion.positions[None].tensor_split(ends, dim=1))
    print(serve(forecaster, pushes, sys.stdout), file=sys.stderr)
