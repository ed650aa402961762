"""A forecast as one HTML page that needs no network."""

import html
import json
from importlib.resources import files
from pathlib import Path
from string import Template

import numpy as np

from implicitmotion.viz.scene import COLOURS, FLOOR_COLOUR, Scene


def write_viewer(scene: Scene, path: Path) -> None:
    """Write the page, with plotly.js and the scene inside it."""
    from plotly.offline import get_plotlyjs

    data = {
        # plotly.js reads tags in hover text, and these three entities.
        "names": [html.escape(name, quote=False) for name in scene.names],
        "bones": scene.bones.tolist(),
        "times": scene.times.round(4).tolist(),
        "tracks": [
            {"name": name, "colour": COLOURS[name], "poses": [_pose(pose) for pose in track]}
            for name, track in scene.tracks.items()
        ],
        "floor": {"lines": scene.floor().round(3).tolist(), "colour": FLOOR_COLOUR},
        "low": scene.low.tolist(),
        "high": scene.high.tolist(),
    }
    folder = files(__package__)
    page = Template(folder.joinpath("viewer.html").read_text("utf-8")).substitute(
        title=html.escape(scene.title),
        scene=json.dumps(data, separators=(",", ":"), allow_nan=False),
        plotly=get_plotlyjs(),
        viewer=folder.joinpath("viewer.js").read_text("utf-8"),
    )
    path.write_text(page, "utf-8", errors="replace")


def _pose(joints: np.ndarray) -> list[list[float] | None] | None:
    """JSON has no NaN: a missing joint is null, and so is a frame with no joints."""
    seen = np.isfinite(joints).all(-1)
    if not seen.any():
        return None
    return [joint if present else None for joint, present in zip(joints.round(4).tolist(), seen, strict=True)]
