"""Forecasting one clip."""

import math
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import overload

import torch
from torch import Tensor

from implicitmotion.data import Motion, Skeleton, calibration_frames
from implicitmotion.data.clips import name_some
from implicitmotion.data.rigs import JointMapping, Match, check_axis, up_axis
from implicitmotion.models.baselines import BASELINES
from implicitmotion.models.checkpoints import load
from implicitmotion.models.forecaster import Forecast, Forecaster
from implicitmotion.models.retarget import Retarget

LONGEST_GAP = 0.25
"""The seconds for which a point may be lost and still be bridged."""
MAX_SAMPLES = 1000


@dataclass(frozen=True)
class ClipForecast:
    """All that a model says of one moment of a clip, on the clip's own points, rate, axes and units.

    Attributes:
        motion: the single best forecast.
        radius: `(F, J)`, where the model has one: the truth lies within it 9 times in 10. It is NaN beyond
            the model's own horizon.
        samples: the other plausible futures that were asked for.
        match: which of the clip's points gave each of the model's joints.
    """

    motion: Motion
    radius: Tensor | None
    samples: Sequence[Motion]
    match: Match


@overload
def predict(
    model: Forecaster,
    motion: Motion,
    at: float | None = None,
    mapping: JointMapping | None = None,
    *,
    seconds: float | None = None,
    samples: None = None,
    seed: int | None = None,
    up: str | None = None,
) -> Motion: ...
@overload
def predict(
    model: Forecaster,
    motion: Motion,
    at: float | None = None,
    mapping: JointMapping | None = None,
    *,
    seconds: float | None = None,
    samples: int,
    seed: int | None = None,
    up: str | None = None,
) -> list[Motion]: ...
def predict(
    model: Forecaster,
    motion: Motion,
    at: float | None = None,
    mapping: JointMapping | None = None,
    *,
    seconds: float | None = None,
    samples: int | None = None,
    seed: int | None = None,
    up: str | None = None,
) -> Motion | list[Motion]:
    """What `model` expects to follow the first `at` seconds of `motion` (by default, all of it).

    The forecast has the clip's own skeleton, rate, axes and units, and its first frame stands for frame
    `round(at * fps)` of the clip. Gaps of up to 0.25 s in the history are bridged, with a warning.

    Args:
        mapping: the rig's names for joints that cannot be matched by themselves; see `find_joints`.
        seconds: the forecast's length. Past its own horizon, the model goes on from its own forecast.
        samples: return a list of this many plausible futures, in place of the single best.
        seed: makes the samples repeatable.
        up: the clip's up axis, for a model that depends on one. By default it is found from the body.
    """
    forecast = forecast_clip(model, motion, at, mapping, seconds=seconds, samples=samples, seed=seed, up=up)
    return forecast.motion if samples is None else list(forecast.samples)


def forecast_clip(
    model: Forecaster,
    motion: Motion,
    at: float | None = None,
    mapping: JointMapping | None = None,
    *,
    seconds: float | None = None,
    samples: int | None = None,
    seed: int | None = None,
    up: str | None = None,
) -> ClipForecast:
    """As `predict`, with the radius, the samples and the matched joints beside the single forecast."""
    if model.units == "rad" and motion.units != "rad":
        raise ValueError("The model forecasts joint angles, but the clip holds positions; use another model.")
    if samples is not None and not model.code_size:
        raise ValueError(
            f"The model ({model.name}) gives one forecast and no samples; `humanoid` gives both."
        )
    if samples is not None and not 1 <= samples <= MAX_SAMPLES:
        raise ValueError(f"Cannot draw {samples} samples; expected from 1 to {MAX_SAMPLES:,}.")
    up = _clip_axis(model, motion, mapping, up)
    fit = partial(Retarget, model, fps=motion.fps, mapping=mapping, seconds=seconds, up=up)
    retarget, stop = fit(motion), frames_until(motion, at)
    observed = _history(motion, stop, retarget.past)
    retarget = _avoid_gaps(retarget, observed, fit)
    _report_history(model, motion, observed, stop, retarget.matched)

    history = observed.positions[None]
    was_training = model.training
    try:
        with torch.no_grad():
            paths, radius = _roll_out(
                model.eval(), retarget.to_model(history), retarget.steps, samples or 0, seed
            )
            paths = retarget.from_model(paths, history.expand(len(paths), -1, -1, -1)).to(history.device)
            radius = (
                radius
                if radius is None
                else retarget.radius_from_model(radius, history)[0].to(history.device)
            )
    finally:
        model.train(was_training)
    # BVH export recovers the forecast's rotations starting from those of the last observed frame.
    source = observed.crop(-1).source
    best, *others = (Motion(path, motion.fps, motion.skeleton, motion.units, source) for path in paths)
    return ClipForecast(best, radius, others, retarget.match)


def _avoid_gaps(retarget: Retarget, observed: Motion, fit: Callable[[Motion], Retarget]) -> Retarget:
    """A marker set may have other points that can serve for those that are lost in this history."""
    gaps = observed.gaps
    if max(observed.skeleton.parents) >= 0 or not gaps[:, retarget.matched].any():
        return retarget
    whole = observed.positions.masked_fill(gaps.any(0)[:, None], torch.nan)
    other = fit(Motion(whole, observed.fps, observed.skeleton))
    return retarget if gaps[:, other.matched].any() else other


def _roll_out(
    model: Forecaster, history: Tensor, steps: int, samples: int, seed: int | None
) -> tuple[Tensor, Tensor | None]:
    """The forecast and then each sample, `(1 + samples, steps, J, 3)`, and the first round's radius."""
    generator = None if seed is None else torch.Generator().manual_seed(seed % 2**64)

    def codes(people: int, each: int) -> Tensor:
        return torch.randn(people, each, model.code_size, generator=generator).to(model.speed)

    first = model(history, codes=codes(1, samples)) if samples else model(history)
    paths = first.positions if first.samples is None else torch.cat([first.positions, first.samples[0]])
    paths = torch.cat([history.to(paths).expand(len(paths), -1, -1, -1), paths], 1)
    while paths.shape[1] < model.past + steps:
        recent = paths[:, -model.past :]
        more = model(recent, codes=codes(len(recent), 1)) if samples else model(recent)
        ahead = (
            more.positions if more.samples is None else torch.cat([more.positions[:1], more.samples[1:, 0]])
        )
        paths = torch.cat([paths, ahead], 1)
    return paths[:, model.past :], first.radius


def _clip_axis(model: Forecaster, motion: Motion, mapping: JointMapping | None, up: str | None) -> str | None:
    if up is not None or model.up_axis is None:
        return up and check_axis(up)
    if (up := up_axis(motion, mapping) or up_axis(motion)) is None:
        raise ValueError(
            f"The model was trained with {model.up_axis} up and depends on that, but the clip's up axis cannot be "
            "told from its joints. Give it with --up (in Python, up=)."
        )
    if up != model.up_axis:
        warnings.warn(
            f"The clip stands along {up}, and was turned to the model's {model.up_axis}. If that is wrong, give --up.",
            stacklevel=4,
        )
    return up


def load_for(name: str, skeleton: Skeleton, fps: float) -> Forecaster:
    """What `load` gives, or for a baseline's name a model that forecasts one second of this rig."""
    return _Baseline(name, skeleton, fps) if name in BASELINES else load(name)


class _Baseline(Forecaster):
    def __init__(self, name: str, skeleton: Skeleton, fps: float) -> None:
        super().__init__(skeleton, past=2, future=max(1, round(fps)), options={})
        self.rule, self.fps = BASELINES[name], fps

    def forward(self, history: Tensor) -> Forecast:
        return Forecast(self.rule(self.check_history(history), self.future).contiguous())


def frames_until(motion: Motion, at: float | None) -> int:
    """How many frames come before `at` seconds."""
    if at is None:
        return len(motion)
    if not math.isfinite(at * motion.fps) or not 0 <= round(at * motion.fps) <= len(motion):
        raise ValueError(f"Cannot forecast at {at:g} s: the clip lasts from 0 to {motion.seconds:.3f} s.")
    return round(at * motion.fps)


def last_moment(model: Forecaster, motion: Motion, mapping: JointMapping | None = None) -> float:
    """The clip's end in seconds or, if the body is lost by then, the last moment with a usable history."""
    fit = partial(Retarget, model, fps=motion.fps, mapping=mapping)
    retarget = fit(motion)
    lost = motion.subset(retarget.matched).gaps
    if len(motion) < retarget.past or not lost[-retarget.past :].any():
        return motion.seconds
    observed = _history(motion, len(motion), retarget.past)
    if _can_forecast(model, observed.gaps[:, _avoid_gaps(retarget, observed, fit).matched]):
        return motion.seconds
    bridged = motion.subset(retarget.matched).bridge(LONGEST_GAP).gaps
    # The last frame must have been seen, so that no gap in its history is bridged from later frames.
    missing = bridged.float().mean(1).unfold(0, retarget.past, 1).mean(1) + lost[
        retarget.past - 1 :
    ].float().mean(1)
    return (len(motion) - int(missing.flip(0).argmin())) / motion.fps


def _can_forecast(model: Forecaster, gaps: Tensor) -> bool:
    """Whether a history with these `(T, J)` gaps will do. Even a model that handles them must see a body."""
    return bool(gaps[-1].float().mean() <= 0.5 if model.handles_missing else not gaps.any())


def _history(motion: Motion, stop: int, frames: int) -> Motion:
    """The `frames` before `stop`, with short gaps bridged from those and earlier frames only."""
    if stop < frames:
        advice = "use a longer clip" if len(motion) < frames else "choose a later moment (--at)"
        raise ValueError(
            f"The model needs {frames} frames ({frames / motion.fps:.3f} s) of history, "
            f"but there are only {stop} ({stop / motion.fps:.3f} s); {advice}."
        )
    start = max(0, stop - frames - math.ceil(LONGEST_GAP * motion.fps) - 1)
    return motion.crop(start, stop).bridge(LONGEST_GAP).crop(-frames)


def _report_history(model: Forecaster, motion: Motion, observed: Motion, stop: int, used: list[int]) -> None:
    """Refuse a history that the model cannot use, and warn of what may spoil its forecast."""

    def named(gaps: Tensor) -> str:
        return name_some([motion.skeleton.names[used[point]] for point in gaps.any(0).nonzero()[:, 0]])

    start, gaps = stop - len(observed), observed.gaps[:, used]
    span = f"The history from {start / motion.fps:.3f} to {stop / motion.fps:.3f} s"
    if not _can_forecast(model, gaps):
        raise ValueError(
            f"{span} has gaps in {named(gaps)}, which the model needs. Only gaps of up to {LONGEST_GAP:g} s are "
            "bridged; choose another moment (--at) or fill them."
        )
    if (bridged := motion.crop(start, stop).gaps[:, used] & ~gaps).any():
        warnings.warn(
            f"{span} has gaps of up to {LONGEST_GAP:g} s in {named(bridged)}, which were bridged.",
            stacklevel=4,
        )
    if gaps.any():
        warnings.warn(f"{span} has long gaps in {named(gaps)}; the model does without them.", stacklevel=4)
    if (still := calibration_frames(motion)) > start:
        warnings.warn(
            f"The history reaches into a calibration pose in the clip's first {still} frame(s), which will "
            f"spoil the forecast; use --at from {(still + len(observed)) / motion.fps:.3f} s on.",
            stacklevel=4,
        )
