"""Running a model at several moments of a clip, for the viewer."""

import math
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

from implicitmotion.data import Motion
from implicitmotion.data.rigs import JointMapping
from implicitmotion.models import Forecaster
from implicitmotion.models.prediction import ClipForecast, forecast_clip, frames_until
from implicitmotion.viz.scene import MOST_SAMPLES, Moment
from implicitmotion.viz.viewer import Viewer

_MOST_MOMENTS = 16
_MOST_POINTS = 600_000  # of all moments' tracks together, which is about 5 MB of page
_SPACINGS = (0.25, 0.5, 1, 2, 5, 10, 15, 30)  # seconds; longer ones are whole minutes


def view(
    model: Forecaster,
    clip: Motion,
    at: float | None = None,
    *,
    moments: Sequence[float] | None = None,
    title: str = "Forecast",
    model_name: str | None = None,
    up: str | None = None,
    mapping: JointMapping | None = None,
    seconds: float | None = None,
    samples: int | None = None,
    seed: int | None = None,
) -> Viewer:
    """Forecast `clip` as `predict` does, and show the result beside what really followed.

    Args:
        model: the forecaster.
        clip: the motion, on any rig that `predict` takes.
        at: the moment that the viewer opens on, in seconds. By default, the clip's end.
        moments: the other times to offer. By default, up to 16 round times spread over the clip, less those
            that the model cannot forecast from.
        title: the heading, such as the clip's name.
        model_name: by default, `model.name`.
        up: the clip's axis that points up, such as "z" or "-y". By default it is found from the whole clip.
        mapping: the clip's names for the model's joints, where they cannot be matched by themselves.
        seconds: how far to forecast. By default, as far as the model does at once.
        samples: how many other plausible futures to draw, from a model that can.
        seed: makes the samples repeatable.

    >>> from implicitmotion import load
    >>> from implicitmotion.data.synthetic import synthetic_clips
    >>> viewer = view(load("humanoid"), synthetic_clips(1, seconds=3)[0], at=2, moments=[1])
    >>> [moment.at for moment in viewer.moments]
    [1.0, 2.0]
    """
    run = partial(
        forecast_clip, model, clip, mapping=mapping, seconds=seconds, samples=samples, seed=seed, up=up
    )
    forecast = partial(_moment, run, clip)
    chosen = forecast(at)
    for note in chosen.notes:
        warnings.warn(note, stacklevel=2)
    others = [forecast(time) for time in moments or ()]
    if moments is None:
        for time in _round_times(clip, chosen):
            # Too little history, or a gap in it, rules out that moment only.
            with suppress(ValueError):
                others.append(forecast(time))
    by_time = {moment.at or 0.0: moment for moment in [*others, chosen]}
    times = sorted(by_time)
    return Viewer(
        [by_time[time] for time in times],
        first=times.index(chosen.at or 0.0),
        title=title,
        model_name=model_name or model.name,
        clip=clip,
        up=up,
        skeleton=model.skeleton,
        mapping=mapping,
    )


def _moment(run: Callable[[float | None], ClipForecast], clip: Motion, at: float | None) -> Moment:
    """One moment, with a second of history, and the warnings that forecasting it gave as its notes."""
    with warnings.catch_warnings(record=True, action="always", category=UserWarning) as caught:
        forecast = run(at)
    now, frames = frames_until(clip, at), len(forecast.motion)
    return Moment(
        clip.crop(max(0, now - math.ceil(clip.fps)), now),
        forecast.motion,
        clip.crop(now, now + frames),
        at=now / clip.fps,
        radius=forecast.radius,
        samples=forecast.samples,
        notes=[str(warning.message) for warning in caught if issubclass(warning.category, UserWarning)],
    )


def _round_times(clip: Motion, example: Moment) -> list[float]:
    """Evenly spaced times inside the clip, as many as keep the page small if each is like `example`."""
    futures = 2 + min(len(example.samples), MOST_SAMPLES)
    frames = (1 + futures * example.forecast.seconds) * min(clip.fps, 120)
    count = min(_MOST_MOMENTS, max(3, _MOST_POINTS // (frames * len(clip.skeleton))))
    least = clip.seconds / (count + 1)
    spacing = next((spacing for spacing in _SPACINGS if spacing >= least), 60 * math.ceil(least / 60))
    return [spacing * index for index in range(1, math.ceil(clip.seconds / spacing))]
