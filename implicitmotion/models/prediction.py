"""Forecasting one clip."""

import math
import warnings
from dataclasses import replace

import torch
from torch import Tensor

from implicitmotion.data import Motion, Skeleton, calibration_frames
from implicitmotion.data.rigs import JointMapping
from implicitmotion.models.baselines import BASELINES
from implicitmotion.models.checkpoints import load
from implicitmotion.models.forecaster import Forecast, Forecaster
from implicitmotion.models.retarget import Retarget


def predict(
    model: Forecaster, motion: Motion, at: float | None = None, mapping: JointMapping | None = None
) -> Motion:
    """What `model` expects to follow the first `at` seconds of `motion` (by default, all of it).

    The forecast has the clip's own skeleton, rate, axes and units, and its first frame stands for frame
    `round(at * fps)` of the clip. `mapping` names the rig's joints where they cannot be matched by
    themselves; see `Retarget`.
    """
    if model.units == "rad" and motion.units != "rad":
        raise ValueError("The model forecasts joint angles, but the clip holds positions; use another model.")
    retarget = Retarget(model, motion.skeleton, motion.fps, mapping)
    observed = _observe(motion, retarget, at)
    history = observed.positions[None]
    was_training = model.training
    try:
        with torch.no_grad():
            prediction = model.eval()(retarget.to_model(history)).positions
            positions = retarget.from_model(prediction, history)[0].to(history.device)
    finally:
        model.train(was_training)
    source = motion.source
    if source is not None:
        # BVH export recovers the forecast's rotations starting from those of the last observed frame.
        source = replace(source, values=source.values[frames_until(motion, at) - 1][None])
    return Motion(positions, motion.fps, motion.skeleton, motion.units, source)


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
    if not math.isfinite(at) or not 0 <= round(at * motion.fps) <= len(motion):
        raise ValueError(f"Cannot forecast at {at:g} s: the clip lasts from 0 to {motion.seconds:.3f} s.")
    return round(at * motion.fps)


def _observe(motion: Motion, retarget: Retarget, at: float | None) -> Motion:
    """The frames that the model sees of `motion` at `at` seconds."""
    stop = frames_until(motion, at)
    if stop < retarget.past:
        advice = "use a longer clip" if len(motion) < retarget.past else "choose a later moment (--at)"
        raise ValueError(
            f"The model needs {retarget.past} frames ({retarget.past / motion.fps:.3f} s) of history, "
            f"but there are only {stop} ({stop / motion.fps:.3f} s); {advice}."
        )
    observed = motion.crop(stop - retarget.past, stop)
    gaps = observed.gaps[:, retarget.matched]
    if gaps.any():
        names = [motion.skeleton.names[retarget.matched[joint]] for joint in gaps.any(0).nonzero()[:, 0]]
        raise ValueError(
            f"The history from {(stop - retarget.past) / motion.fps:.3f} to {stop / motion.fps:.3f} s has "
            f"gaps in {', '.join(names)}, which the model needs; choose another moment (--at) or fill them."
        )
    if (still := calibration_frames(motion)) > stop - retarget.past:
        warnings.warn(
            f"The history reaches into a calibration pose in the clip's first {still} frame(s), which will "
            f"spoil the forecast; use --at from {(still + retarget.past) / motion.fps:.3f} s on.",
            stacklevel=3,
        )
    return observed
