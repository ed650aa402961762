"""The `predict` command."""

from pathlib import Path
from typing import Annotated

import typer

from implicitmotion.cli import options


def predict(
    clip: Annotated[Path, typer.Argument(help="The motion file to continue.")],
    out: Annotated[
        Path, typer.Option(help="Where to write: .html (3D viewer), .gif, .png, .npz, .csv or .bvh.")
    ],
    model: Annotated[
        str, typer.Option(help="A run folder, checkpoint, pretrained name or baseline.")
    ] = "humanoid",
    at: Annotated[
        float | None, typer.Option(help="Forecast from this many seconds in.", show_default="the clip's end")
    ] = None,
    fps: options.Fps = None,
    mapping: options.Mapping = None,
) -> None:
    """Forecast how a clip goes on, and write the forecast as a viewer, a picture or a motion file."""
    from implicitmotion import models
    from implicitmotion.data import read_motion
    from implicitmotion.models.prediction import frames_until, load_for
    from implicitmotion.viz.export import check_extension, write_forecast

    check_extension(out)
    if out.is_dir():
        raise ValueError(f"--out {out} is a folder; expected a file, such as forecast.html.")
    if out.exists() and out.samefile(clip):
        raise ValueError(f"--out {out} is the clip itself; choose another file, so that the clip is kept.")
    motion = read_motion(clip, fps)
    forecast = models.predict(load_for(model, motion.skeleton, motion.fps), motion, at, mapping)
    now = frames_until(motion, at)
    observed = motion.crop(max(0, now - len(forecast)), now)
    title = f"{clip.name} at {now / motion.fps:.2f} s"
    write_forecast(out, observed, forecast, motion.crop(now, now + len(forecast)), title)
    print(f"Wrote {out}: {forecast.seconds:.2f} s forecast from {title}.")
