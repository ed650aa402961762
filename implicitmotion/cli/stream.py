"""The `stream` command."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from implicitmotion.cli import options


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
    mapping: options.Mapping = None,
    cls: options.Class = None,
) -> None:
    """Forecast frames as they arrive. Forecasts go to standard output as JSON lines, latency to standard error."""
    from implicitmotion.data import read_motion
    from implicitmotion.streaming import Stream
    from implicitmotion.streaming.json_lines import read_frames, serve

    network, live = options.load_model(model, cls), str(clip) == "-"
    source = rig if live else clip
    motion = None if source is None else read_motion(source, fps)
    if motion is None:
        forecaster = Stream(network, fps=fps, mapping=mapping)
    else:
        forecaster = Stream(network, motion.skeleton, fps if live and fps else motion.fps, mapping=mapping)
    if live or motion is None:
        pushes = read_frames(sys.stdin.buffer, len(forecaster.skeleton))
    else:
        if len(motion) < forecaster.past:
            raise ValueError(f"{clip} has {len(motion)} frames, but a forecast needs {forecaster.past}")
        ends = [*range(forecaster.past, len(motion), forecaster.future if rounds else 1)]
        pushes = iter(motion.positions[None].tensor_split(ends, dim=1))
    print(serve(forecaster, pushes, sys.stdout), file=sys.stderr)
