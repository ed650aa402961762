"""The viewer as one HTML page that needs no network, from the files in this folder."""

import base64
import html
import json
import math
from collections.abc import Sequence
from importlib.resources import files
from string import Template
from typing import Any

import numpy as np

from implicitmotion.viz.body import Body
from implicitmotion.viz.scene import COLOURS, MOST_SAMPLES, SAMPLE_COLOUR, Moment, mean_errors, stage

_SCRIPTS = ("three.min.js", "stage.js", "chart.js", "viewer.js")
_COLOURS = COLOURS | {
    "radius": COLOURS["forecast"],
    "samples": SAMPLE_COLOUR,
    "zero-velocity": COLOURS["observed"],  # the held last pose is this baseline
    "constant-velocity": "#009e73",
}
_DISPLAY_RATE = 60  # a clip at twice this rate or more is thinned, since no more frames could be shown


def render(moments: Sequence[Moment], first: int, body: Body, title: str, model_name: str | None) -> str:
    """The page's HTML, opening on `moments[first]`."""
    units = moments[first].observed.units or "file units"
    described = [
        _describe(moment, number, body, model_name, units) for number, moment in enumerate(moments, 1)
    ]
    data = {
        "names": body.names,
        "points": body.points(moments[first].observed.positions[:1]).shape[1],
        "bones": body.bones.tolist(),
        "colours": _COLOURS,
        "units": units,
        # About a thousandth of the body, whatever the unit.
        "decimals": min(20, max(0, math.ceil(2.5 - math.log10(described[first]["size"])))),
        "moments": described,
        "first": first,
    }
    folder = files(__name__)
    page = Template(folder.joinpath("viewer.html").read_text("utf-8")).substitute(
        title=html.escape(title),
        # With no "<" in it, nothing in the data can end its element.
        data=json.dumps(data, separators=(",", ":"), allow_nan=False).replace("<", "\\u003c"),
        script="\n".join(folder.joinpath(name).read_text("utf-8") for name in _SCRIPTS),
    )
    # A file's name need not be valid Unicode.
    return page.encode("utf-8", "replace").decode()


def _describe(moment: Moment, number: int, body: Body, model_name: str | None, units: str) -> dict[str, Any]:
    """One moment as viewer.js reads it, moved and scaled to lie within the unit ball."""
    scene, fps = stage(moment, body), moment.observed.fps
    centre, reach = (scene.low + scene.high) / 2, np.linalg.norm(scene.high - scene.low) / 2
    past, future = len(moment.observed), len(moment.forecast)
    known = 0 if moment.truth is None else min(len(moment.truth), future)
    step = max(1, int(fps / _DISPLAY_RATE + 0.01))
    before = np.arange(past - 1, -1, -step)[::-1]
    ahead = np.union1d(np.arange(step - 1, future, step), [future - 1, (known or future) - 1])

    def poses(track: np.ndarray, frames: np.ndarray) -> dict[str, Any]:
        return _pack((track[frames] - centre) / reach)

    curves = mean_errors(scene, len(body.joints))
    radius = np.empty(0)
    if moment.radius is not None:
        radius = moment.radius.detach().cpu().double().numpy()[:, body.joints]
        curves["radius"] = np.ma.masked_invalid(radius).mean(1).filled(np.nan)
        radius = radius[ahead] / scene.height / reach

    end = f"at +{known / fps:.2f} s" if known else "where this forecast starts"
    truth_note = f"The truth runs out: the clip ends {end}." if known < future else ""
    at = None if moment.at is None else f"{moment.at:.2f} s"
    about = [model_name and f"Model: {model_name}", at and f"from {at}", f"{future / fps:.2f} s ahead"]
    method = [
        f"Errors are means over {len(body.joints)} joints.",
        "The model expects each joint within its radius 9 times in 10." * (moment.radius is not None),
        f"The body spans about {float(f'{scene.height:.3g}'):g} {units}, and up is {body.up.upper()}.",
        f"{MOST_SAMPLES} of {len(moment.samples)} samples are drawn." * (len(moment.samples) > MOST_SAMPLES),
        "The bones are guessed from distances." * body.guessed,
    ]
    return {
        "label": at or f"moment {number}",
        "about": " · ".join(filter(None, about)),
        "method": " ".join(filter(None, method)),
        "notes": list(moment.notes),
        "truthNote": "There is no truth to compare with." if moment.truth is None else truth_note,
        "size": scene.height,
        "height": 1 / reach,
        "times": scene.times[[*before, *(past + ahead)]].round(6).tolist(),
        "floor": _pack((scene.floor() - centre) / reach),
        "observed": poses(scene.tracks["observed"], before),
        "truth": poses(scene.tracks["truth"], past + ahead[ahead < known]) if known else _pack(np.empty(0)),
        "forecast": poses(scene.tracks["forecast"], past + ahead),
        "samples": [poses(sample, past + ahead) for sample in scene.samples],
        "radius": _pack(radius),
        "curves": [
            {
                "name": name,
                "colour": _COLOURS[name],
                "dashed": name == "radius",
                "values": [
                    float(f"{value:.6g}") if math.isfinite(value) else None for value in values[ahead]
                ],
            }
            for name, values in curves.items()
        ],
    }


def _pack(values: np.ndarray) -> dict[str, Any]:
    """Numbers as base64 of 16-bit multiples of a scale, a third the size of decimals. The lowest is NaN."""
    finite = np.isfinite(values)
    scale = float(np.abs(values[finite]).max(initial=0)) / 32767 or 1.0
    steps = np.where(finite, np.rint(values / scale), -32768).astype("<i2")
    return {"scale": scale, "values": base64.b64encode(steps.tobytes()).decode()}
