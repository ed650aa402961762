"""The `predict` command."""

from pathlib import Path
from typing import Annotated

import typer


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
    fps: Annotated[float | None, typer.Option(help="The frame rate, for a file that states none.")] = None,
    mapping: Annotated[
        Path | None, typer.Option(help='A JSON file of joints that do not match: {"left_knee": "Bone.014"}.')
    ] = None,
) -> None:
    """Forecast how a clip goes on, and write the forecast as a viewer, a picture or a motion file."""
    from implicitmotion import models
    from implicitmotion.data import read_motion
    from implicitmotion.models.predict import frames_until
    from implicitmotion.viz.export import check_extension, write_forecast

    check_extension(out)
    if out.exists() and out.samefile(clip):
        raise ValueError(f"--out {out} is the clip itself; choose another file, so that the clip is kept.")
    motion = read_motion(clip, fps)
    forecast = models.predict(models.load(model), motion, at, mapping)
    now = frames_until(motion, at)
    observed = motion.crop(max(0, now - len(forecast)), now)
    title = f"{clip.name} at {now / motion.fps:.2f} s"
    write_forecast(out, observed, forecast, motion.crop(now, now + len(forecast)), title)
    print(f"Wrote {out}: {forecast.seconds:.2f} s forecast from {title}.")
