"""A forecast as an animated GIF or as a strip of stills."""

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from implicitmotion.viz.scene import COLOURS, FLOOR_COLOUR, SAMPLE_COLOUR, Scene

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_TURN, _TILT = np.radians(35), np.radians(14)
# An orthographic camera ahead of the body, to its right and a little above: columns are right and up.
_CAMERA = np.array(
    [
        [np.cos(_TURN), -np.sin(_TURN) * np.sin(_TILT)],
        [np.sin(_TURN), np.cos(_TURN) * np.sin(_TILT)],
        [0, np.cos(_TILT)],
    ]
)
_GIF_RATE = 25  # GIF counts in hundredths of a second, so this rate is exact
_STILLS = (2, 4)  # observed, forecast


def write_gif(scene: Scene, title: str, path: Path) -> None:
    """Play the scene at its true speed, in a loop that lingers on the last pose."""
    from matplotlib.backends.backend_agg import FigureCanvasAgg
    from PIL import Image

    figure = _figure(scene, title, 5.6, 3.6)
    canvas = FigureCanvasAgg(figure)
    axes = figure.add_axes((0.02, 0.02, 0.96, 0.8))
    _draw_floor(axes, scene)
    canvas.draw()
    background = canvas.copy_from_bbox(figure.bbox)
    ticks = np.arange(scene.times[-1], scene.times[0] - 1e-9, -1 / _GIF_RATE)[::-1]
    images = []
    for frame in np.abs(ticks[:, None] - scene.times).argmin(1):
        canvas.restore_region(background)
        clock = figure.text(0.03, 0.04, f"{scene.times[frame]:+.2f} s", family="monospace")
        for artist in [*_draw_poses(axes, scene, frame), clock]:
            figure.draw_artist(artist)
            artist.remove()
        images.append(Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB"))
    # One palette for all frames, so that the file stores only what moves.
    palette = Image.fromarray(np.vstack([np.asarray(images[end]) for end in (0, -1)])).quantize(
        64, Image.Quantize.MAXCOVERAGE
    )
    first, *others = (image.quantize(palette=palette, dither=Image.Dither.NONE) for image in images)
    durations = [1000 // _GIF_RATE] * len(others) + [600]
    first.save(path, "GIF", save_all=True, append_images=others, duration=durations, loop=0)


def write_strip(scene: Scene, title: str, path: Path) -> None:
    """Draw a few moments side by side, all at one scale, each centred on its poses."""
    now = int(np.searchsorted(scene.times, 0))
    spans = np.linspace(0, now, _STILLS[0]), np.linspace(now, len(scene.times) - 1, _STILLS[1] + 1)
    frames = np.unique(np.concatenate(spans).round().astype(int))
    across = np.ma.masked_invalid(
        np.concatenate([*scene.tracks.values(), *scene.samples], 1)[frames] @ _CAMERA[:, 0]
    )
    left, right = across.min(1).filled(0), across.max(1).filled(0)
    half_width = max(0.4, (right - left).max() / 2 + 0.05)

    figure = _figure(scene, title, 2.0 * max(len(frames), 3), 3.6)
    panels = figure.subplots(
        1, len(frames), gridspec_kw={"left": 0.01, "right": 0.99, "top": 0.82, "wspace": 0.04}
    )
    for axes, frame, middle in zip(panels, frames, (left + right) / 2, strict=True):
        _draw_floor(axes, scene)
        _draw_poses(axes, scene, frame)
        axes.set_xlim(middle - half_width, middle + half_width)
        axes.set_title(f"{scene.times[frame]:+.2f} s", y=-0.1, fontsize=10)
    figure.savefig(path, format="png", dpi=130, bbox_inches="tight")


def _figure(scene: Scene, title: str, width: float, height: float) -> "Figure":
    from matplotlib.figure import Figure
    from matplotlib.lines import Line2D

    figure = Figure((width, height), dpi=100, facecolor="white")
    figure.text(0.1 / width, 0.97, title, va="top", weight="bold", parse_math=False)
    keys = [Line2D([], [], color=COLOURS[name], linewidth=3, label=name) for name in scene.tracks]
    figure.legend(handles=keys, loc="upper left", bbox_to_anchor=(0, 0.93), ncols=3, frameon=False)
    return figure


def _draw_floor(axes: "Axes", scene: Scene) -> None:
    from matplotlib.collections import LineCollection

    floor = scene.floor() @ _CAMERA
    axes.add_collection(LineCollection(list(floor), colors=FLOOR_COLOUR, linewidths=0.8))
    tracks = [*scene.tracks.values(), *scene.samples]
    points = np.concatenate([floor, *(track @ _CAMERA for track in tracks)], axis=None)
    low, high = np.nanmin(points.reshape(-1, 2), 0) - 0.04, np.nanmax(points.reshape(-1, 2), 0) + 0.04
    axes.set(xlim=(low[0], high[0]), ylim=(low[1], high[1]), aspect="equal")
    axes.set_axis_off()


def _draw_poses(axes: "Axes", scene: Scene, frame: int) -> list["Artist"]:
    artists: list[Artist] = []
    samples = [(track, SAMPLE_COLOUR, 0.3) for track in scene.samples]
    for track, colour, weight in [
        *samples,
        *((track, COLOURS[name], 1) for name, track in scene.tracks.items()),
    ]:
        joints = track[frame] @ _CAMERA
        # One line for all bones, broken by NaN after each.
        bones = np.pad(joints[scene.bones], ((0, 0), (0, 1), (0, 0)), constant_values=np.nan).reshape(-1, 2)
        artists += axes.plot(*bones.T, color=colour, linewidth=2 * weight, solid_capstyle="round")
        artists += axes.plot(*joints.T, "o", color=colour, markersize=2.5 * weight)
    return artists
