"""Writing a forecast in the form that a file's extension asks for."""

import os
from pathlib import Path

from implicitmotion.data import Motion, write_motion
from implicitmotion.viz.scene import Moment
from implicitmotion.viz.viewer import PAGES, PICTURES, Viewer

DRAWN = (*PAGES, *PICTURES)
EXTENSIONS = (*DRAWN, ".npz", ".csv", ".trc", ".bvh")


def check_extension(path: str | os.PathLike[str]) -> str:
    """The extension in lower case, if `write_forecast` knows it."""
    if (extension := Path(path).suffix.lower()) not in EXTENSIONS:
        raise ValueError(f"Cannot write {path}; expected one of the extensions {', '.join(EXTENSIONS)}.")
    return extension


def write_forecast(
    path: str | os.PathLike[str],
    observed: Motion,
    forecast: Motion,
    truth: Motion | None = None,
    title: str = "Forecast",
) -> None:
    """Write an offline viewer (.html), an animation (.gif), a strip of poses (.png) or a motion file.

    `forecast` and `truth` both start in the frame after `observed` ends; `truth` may end sooner. Pictures
    show all three, turned upright. Motion files (.npz, .csv, .trc, .bvh) hold the forecast alone, as it is.
    `view` gives a page with more: other moments, the model's name, its radius and its samples.
    """
    if check_extension(path) in DRAWN:
        Viewer([Moment(observed, forecast, truth)], title=title).save(path)
    else:
        write_motion(forecast, path)
