"""What every picture of a forecast shows: the tracks of one body, upright over a floor, and the errors."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass

import numpy as np
import torch
from torch import Tensor

from implicitmotion.data import Motion
from implicitmotion.models.baselines import BASELINES
from implicitmotion.viz.body import Body

# From Okabe and Ito's palette, which colour-blind readers can tell apart.
COLOURS = {"observed": "#0072b2", "truth": "#8f979f", "forecast": "#d55e00"}
FLOOR_COLOUR, SAMPLE_COLOUR = "#dde1e5", "#e69f00"
MOST_SAMPLES = 20  # more would hide the forecast


@dataclass(frozen=True)
class Moment:
    """One forecast, with what came before it and what really followed, all on one skeleton and rate.

    Attributes:
        observed: the frames before the forecast.
        forecast: starts in the frame after `observed` ends.
        truth: starts with `forecast`, and may end sooner.
        at: how many seconds into its clip the forecast starts.
        radius: `(len(forecast), J)` distances from the forecast within which the truth is expected.
        samples: other plausible futures, each as long as `forecast`. The first 20 are drawn.
        notes: sentences for the page to show with this moment.
    """

    observed: Motion
    forecast: Motion
    truth: Motion | None = None
    _: KW_ONLY
    at: float | None = None
    radius: Tensor | None = None
    samples: Sequence[Motion] = ()
    notes: Sequence[str] = ()

    def __post_init__(self) -> None:
        observed, frames = self.observed, len(self.forecast)
        if observed.gaps.all() or not frames:
            raise ValueError(
                "There is nothing to draw: expected at least one observed pose and one forecast frame."
            )
        others = [("forecast", self.forecast), ("truth", self.truth), *(("sample", s) for s in self.samples)]
        for name, motion in others:
            if motion is not None:
                check_alike(name, motion, observed)
        if lengths := {len(sample) for sample in self.samples} - {frames}:
            raise ValueError(f"A sample has {lengths.pop()} frames; expected the forecast's {frames}.")
        if self.radius is not None and self.radius.shape != (frames, len(observed.skeleton)):
            raise ValueError(
                f"Got a radius of shape {tuple(self.radius.shape)}; expected ({frames} frames, "
                f"{len(observed.skeleton)} joints)."
            )


def check_alike(name: str, motion: Motion, observed: Motion) -> None:
    """Refuse a motion that cannot be drawn, or compared, with `observed`."""
    if (motion.skeleton, motion.fps) != (observed.skeleton, observed.fps):
        raise ValueError(
            f"The {name} has {len(motion.skeleton)} joints at {motion.fps:g} Hz; expected the observed "
            f"motion's skeleton ({len(observed.skeleton)} joints) and rate ({observed.fps:g} Hz)."
        )
    if len({motion.units, observed.units} - {None}) > 1:
        raise ValueError(f"The {name} is in {motion.units}; expected the observed motion's {observed.units}.")


@dataclass(frozen=True)
class Scene:
    """A moment ready to draw. Z is up, the floor is at 0 and the body is 1 tall.

    Attributes:
        bones: `(N, 2)` indices of points.
        times: `(T,)` seconds after the last observed frame.
        tracks: `(T, P, 3)` for "observed", "forecast" and, if there is any, "truth"; NaN without a pose.
        samples: `(n, T, P, 3)`, likewise.
        height: the length that counts as 1, in the clip's units.
        low, high: opposite corners of a box around the floor and every pose.
    """

    bones: np.ndarray
    times: np.ndarray
    tracks: dict[str, np.ndarray]
    samples: np.ndarray
    height: float
    low: np.ndarray
    high: np.ndarray

    def floor(self) -> np.ndarray:
        """(N, 2, 3) ends of the lines of a grid under the motion."""
        xs, ys = (
            np.linspace(a, b, 1 + min(round((b - a) * 4), 50))
            for a, b in zip(self.low[:2], self.high[:2], strict=True)
        )
        along_y = [[(x, ys[0], 0), (x, ys[-1], 0)] for x in xs]
        along_x = [[(xs[0], y, 0), (xs[-1], y, 0)] for y in ys]
        return np.array(along_y + along_x)


def stage(moment: Moment, body: Body) -> Scene:
    """Put the tracks on one clock and turn them so that the body stands up and travels along X."""
    past, future = len(moment.observed), len(moment.forecast)
    observed = body.points(moment.observed.positions)
    motions = {"truth": moment.truth, "forecast": moment.forecast}
    futures = {name: motion for name, motion in motions.items() if motion is not None and len(motion)}
    samples = moment.samples[:MOST_SAMPLES]
    tracks = np.full((1 + len(futures) + len(samples), past + future, *observed.shape[1:]), np.nan)
    tracks[0, :past] = observed
    for track, motion in zip(tracks[1:], [*futures.values(), *samples], strict=True):
        track[past : past + len(motion)] = body.points(motion.positions[:future])

    # A body that goes nowhere is turned by the way it faces.
    travel = np.ma.masked_invalid(np.diff(observed, axis=0)).mean(1).filled(0).sum(0)
    x, y, _ = travel + body.facing(moment.observed.positions)
    angle = np.arctan2(y, x)
    tracks = tracks @ [[np.cos(angle), -np.sin(angle), 0], [np.sin(angle), np.cos(angle), 0], [0, 0, 1]]

    # Only what was captured sets the size and the floor, so a forecast that sinks is seen to sink.
    captured = tracks[: len(futures)]
    poses = captured[np.isfinite(captured).any((2, 3))]
    height = float(np.median((np.nanmax(poses, 1) - np.nanmin(poses, 1)).max(1))) or 1.0
    tracks = (tracks - [*np.nanmin(tracks[..., :2], (0, 1, 2)), np.nanmin(poses[..., 2])]) / height
    return Scene(
        body.bones,
        np.arange(1 - past, 1 + future) / moment.observed.fps,
        dict(zip(["observed", *futures], tracks, strict=False)),
        tracks[1 + len(futures) :],
        height,
        np.array([-0.25, -0.25, min(0, np.nanmin(tracks[..., 2]))]),
        np.ceil(np.nanmax(tracks, (0, 1, 2)) * 4 + [0.6, 0.6, 0.1]) / 4,
    )


def mean_errors(scene: Scene, joints: int) -> dict[str, np.ndarray]:
    """The forecast's and each baseline's mean error over the first `joints` points, in the clip's units.

    Each is `(future,)`, and NaN where there is no truth. In any frame, all are scored on the same joints.
    """
    ahead = scene.times > 0
    tracks = {name: track[:, :joints] for name, track in scene.tracks.items()}
    history = torch.from_numpy(_bridge(tracks["observed"][~ahead]))[None]
    forecast = tracks["forecast"][ahead]
    guesses = [forecast, *(rule(history, len(forecast))[0].numpy() for rule in BASELINES.values())]
    truth = tracks["truth"][ahead] if "truth" in tracks else np.nan
    distances = np.linalg.norm(np.stack(guesses) - truth, axis=-1) * scene.height
    unscored = np.broadcast_to(np.isnan(distances).any(0), distances.shape)
    means = np.ma.array(distances, mask=unscored).mean(-1).filled(np.nan)
    return dict(zip(["forecast", *BASELINES], means, strict=True))


def _bridge(history: np.ndarray) -> np.ndarray:
    """The last two frames of `(T, J, 3)`, which the baselines need, with each joint's gaps interpolated."""
    frames = np.arange(len(history))
    ends = [max(0, len(history) - 2), len(history) - 1]
    last = history[ends]
    seen = np.isfinite(history[..., 0])
    for joint in np.flatnonzero(np.isnan(last).any((0, 2)) & seen.any(0)):
        known = seen[:, joint]
        for axis in range(3):
            last[:, joint, axis] = np.interp(ends, frames[known], history[known, joint, axis])
    return last
