"""Writing a forecast in the form that a file's extension asks for."""

import os
from pathlib import Path

from implicitmotion.data import Motion, atomic_path, write_motion
from implicitmotion.viz.pictures import write_gif, write_strip
from implicitmotion.viz.scene import stage
from implicitmotion.viz.viewer import write_viewer

_PICTURES = {".html": write_viewer, ".htm": write_viewer, ".gif": write_gif, ".png": write_strip}
EXTENSIONS = (*_PICTURES, ".npz", ".csv", ".bvh")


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
    show all three, turned upright. Motion files (.npz, .csv, .bvh) hold the forecast alone, as it is.
    """
    if (extension := check_extension(path)) not in _PICTURES:
        write_motion(forecast, path)
        return
    scene = stage(observed, forecast, truth, title)
    with atomic_path(path) as temporary:
        _PICTURES[extension](scene, temporary)
