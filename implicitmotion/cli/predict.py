"""The `predict` command."""

import os
import warnings
from pathlib import Path
from typing import Annotated, Any

import typer

from implicitmotion.cli import options
from implicitmotion.cli.inspect import Layout, Person


def predict(
    clip: Annotated[Path, typer.Argument(help="The motion file to continue.")],
    out: Annotated[
        Path, typer.Option(help="Where to write: .html (3D viewer), .gif, .png, .npz, .csv, .trc or .bvh.")
    ],
    model: Annotated[
        str, typer.Option(help="A run folder, checkpoint, pretrained name or baseline.")
    ] = "humanoid",
    at: Annotated[
        float | None, typer.Option(help="Forecast from this many seconds in.", show_default="the clip's end")
    ] = None,
    seconds: Annotated[
        float | None, typer.Option(help="How far ahead to forecast.", show_default="the model's horizon")
    ] = None,
    samples: Annotated[
        int | None,
        typer.Option(help="Also give this many plausible futures; in motion files, as NAME_1 and so on."),
    ] = None,
    seed: Annotated[int, typer.Option(help="Chooses the samples.")] = 0,
    fps: options.Fps = None,
    layout: Layout = None,
    person: Person = None,
    mapping: options.Mapping = None,
    up: Annotated[
        str | None,
        typer.Option(help="The clip's up axis, such as z or -y.", show_default="found from the body"),
    ] = None,
    cls: options.Class = None,
    force: Annotated[bool, typer.Option("--force", help="Replace a motion file that exists.")] = False,
) -> None:
    """Forecast how a clip goes on, and write the forecast as a viewer, a picture or a motion file."""
    from implicitmotion.data import write_motion
    from implicitmotion.data.formats.files import WRITTEN, read_clip
    from implicitmotion.data.summary import describe_match
    from implicitmotion.models.prediction import (
        MAX_SAMPLES,
        forecast_clip,
        frames_until,
        last_moment,
        load_for,
    )
    from implicitmotion.viz import view
    from implicitmotion.viz.export import check_extension
    from implicitmotion.viz.viewer import PAGES

    as_motion = check_extension(out) in WRITTEN
    numbers = range(1, min(samples or 0, MAX_SAMPLES) + 1) if as_motion else ()
    files = [out, *(out.with_stem(f"{out.stem}_{number}") for number in numbers)]
    for file in files:
        _check_destination(file, clip, may_replace=force or not as_motion)

    motion = read_clip(clip, fps, layout, person)
    if ":" in model and not os.path.exists(model) and not os.path.splitdrive(model)[0]:
        raise ValueError(
            f"--model takes trained weights. For a class of your own, give --model RUN --class {model}."
        )
    network = options.load_model(model, cls) if cls else load_for(model, motion.skeleton, motion.fps)
    if at is None and (at := last_moment(network, motion, mapping)) < motion.seconds:
        warnings.warn(
            f"The body is lost by the clip's end, so the forecast starts at {at:.2f} s.", stacklevel=1
        )
    asked: dict[str, Any] = {
        "mapping": mapping,
        "seconds": seconds,
        "samples": samples,
        "seed": seed,
        "up": up,
    }
    forecast = forecast_clip(network, motion, at, **asked)
    title = f"{clip.name} ({person})" if person else clip.name
    if as_motion:
        for file, future in zip(files, [forecast.motion, *forecast.samples], strict=True):
            write_motion(future, file)
    else:
        moments = None if out.suffix.lower() in PAGES else ()
        with warnings.catch_warnings(action="ignore"):  # the forecast above has given them
            viewer = view(network, motion, at, moments=moments, title=title, model_name=model, **asked)
        viewer.save(out)
    others = f" and {len(files) - 1} sample(s) beside it" if files[1:] else ""
    start = frames_until(motion, at) / motion.fps
    print(describe_match(forecast.match))
    print(f"Wrote {out}{others}: {forecast.motion.seconds:.2f} s forecast from {title} at {start:.2f} s.")


def _check_destination(file: Path, clip: Path, may_replace: bool) -> None:
    # Resolved, since new/../take.bvh names a file that exists as soon as the folder is made.
    target = Path(os.path.realpath(file))
    if target.is_dir():
        raise ValueError(f"--out {file} is a folder; expected a file, such as forecast.html.")
    if target.exists() and target.samefile(clip):
        raise ValueError(f"--out {file} is the clip itself; choose another file, so that the clip is kept.")
    if target.exists() and not may_replace:
        raise ValueError(
            f"{file} exists, and may be a take. Choose another name, or replace it with --force."
        )
