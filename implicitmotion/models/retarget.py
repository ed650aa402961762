"""Running a model on a rig and at a frame rate that are not its own."""

import math
import warnings

import torch
from torch import Tensor

from implicitmotion.data import Motion, Skeleton, bodies
from implicitmotion.data.motion import check_rate, same_rate
from implicitmotion.data.rigs import HUMANOID, Carrier, JointMapping, Poser, check_axis, find_joints, turn
from implicitmotion.models.forecaster import Forecaster

# Files round their frame times, so a span this near a whole number of frames counts as one.
_SLACK = 0.05
MAX_SECONDS = 60.0
_MAX_FPS = 10_000


class Retarget:
    """Converts windows of a clip for a model, and the model's predictions back.

    Joints are found by `find_joints`. The others are carried by their nearest matched relatives, and a
    `HUMANOID` model's forecasts also keep every bone's length. If either frame rate is None, nothing is
    resampled.

    Args:
        skeleton: the clip's; or some of its frames, so that points which they never show are passed over.
        seconds: the forecast's length, by default the model's own.
        up: the clip's up axis. It is turned to `model.up_axis`, for a model that has one.

    Attributes:
        past: how many of the clip's frames the model needs.
        future: how many of the clip's frames its forecast covers.
        steps: how many of the model's frames `from_model` needs for that.
        match: how each of the model's joints follows from the clip's.
        matched: the clip's joints that the model reads: one for each of its own, unless some are derived.
    """

    def __init__(
        self,
        model: Forecaster,
        skeleton: Skeleton | Motion,
        fps: float | None,
        mapping: JointMapping | None = None,
        *,
        seconds: float | None = None,
        up: str | None = None,
    ) -> None:
        self.match = find_joints(model.skeleton, skeleton, mapping, stand_ins=True)
        if self.match.stand_ins:
            warnings.warn(
                f"The clip has no points for {', '.join(self.match.stand_ins)}. The model is shown stand-ins that "
                "move with the rest, so it forecasts less well. If the clip does have them, give --mapping.",
                stacklevel=1,
            )
        self.skeleton, self.matched = self.match.rig, self.match.used
        self._same_joints = self.matched == list(range(len(self.skeleton))) and not self.match.derived
        rig, self._joints = self.match.jointed()
        self._carrier = Carrier(rig, self._joints)
        self._complete: Poser | Carrier | None = None if self._same_joints else self._carrier
        if model.skeleton.names == HUMANOID.names:
            self._complete = Poser(rig, self._joints)
        self._may_lack = model.handles_missing
        self._fixed = _fixed_joints(model.skeleton, self.skeleton)
        self._turn = (
            turn(up, model.up_axis) if up and model.up_axis and check_axis(up) != model.up_axis else None
        )

        step = 1.0 if fps is None or model.fps is None else check_rate(fps) / model.fps
        if fps and fps > _MAX_FPS:
            raise ValueError(
                f"The clip has {fps:g} frames a second, over the limit of {_MAX_FPS:,}. Check its rate."
            )
        step = round(step) if same_rate(step, round(step)) else step
        self.past = model.past if step == 1 else max(2, math.ceil((model.past - 1) * step - _SLACK) + 1)
        self.future, self.steps = math.floor(model.future * step + _SLACK), model.future
        if seconds is not None:
            if not 0 < seconds <= MAX_SECONDS or not (rate := fps or model.fps):
                raise ValueError(
                    f"Cannot forecast {seconds:g} s; expected a frame rate, and up to {MAX_SECONDS:g} s."
                )
            self.future = max(1, round(seconds * rate))
            self.steps = model.future * max(1, math.ceil((self.future - _SLACK) / step / model.future))
        if self.future < 1:
            raise ValueError(
                f"At {fps:g} frames a second, the model's forecast is shorter than one frame. Check the clip's "
                "frame rate."
            )
        self._inward: _Resampler | None = None
        self._outward: _Resampler | None = None
        if step != 1:
            # Both clocks tick at the last observed frame.
            wanted = self.past - 1 - step * torch.arange(model.past - 1, -1, -1, dtype=torch.float64)
            ahead = model.past - 1 + torch.arange(1, self.future + 1, dtype=torch.float64) / step
            self._inward = _Resampler(wanted, self.past)
            self._outward = _Resampler(ahead, model.past + self.steps)
        self._ahead = torch.arange(1, self.future + 1, dtype=torch.float64) / step

    def to_model(self, history: Tensor) -> Tensor:
        """`(B, past, J, 3)` of the clip as `(B, model.past, Jm, 3)`. A gap (NaN) stays a gap."""
        if history.shape[1:] != (self.past, len(self.skeleton), 3):
            raise ValueError(
                f"expected a history of shape (batch, {self.past} frames, {len(self.skeleton)} joints, 3), "
                f"got {tuple(history.shape)}"
            )
        self.check_root(history)
        history = self._observed(history)
        return history if self._turn is None else history @ self._turn.to(history)

    def from_model(self, prediction: Tensor, history: Tensor) -> Tensor:
        """The model's `(B, steps, Jm, 3)` for the clip's `history`, as `(B, future, J, 3)`.

        An unmatched joint that is missing throughout the history is missing (NaN) in the forecast too.
        """
        history = history.to(prediction)
        if self._turn is not None:
            prediction = prediction @ self._turn.T.to(prediction)
        # Where the model did without a joint, its forecast also says best where that joint was.
        now = None
        if self._may_lack and not history.sum().isfinite():
            now = 2 * prediction[:, :1] - prediction[:, 1:2] if prediction.shape[1] > 1 else prediction
        if self._outward is not None:
            observed = self._observed(history)
            observed = observed if now is None else torch.where(observed.isnan(), now, observed)
            prediction = self._outward(torch.cat([observed, prediction], 1))
        elif prediction.shape[1] > self.future:
            prediction = prediction[:, : self.future]
        if self._complete is None:
            return prediction
        history = self._with_derived(history)
        if now is not None:
            history, joints = history.clone(), history[:, :, self._joints]
            history[:, :, self._joints] = torch.where(joints.isnan(), now, joints)
        return self._complete(prediction, history)[:, :, : len(self.skeleton)]

    def radius_from_model(self, radius: Tensor, history: Tensor) -> Tensor:
        """The model's `(B, model.future, Jm)` as `(B, future, J)`, which is NaN beyond the model's horizon.

        A joint that the model does not predict takes the radius of the one that carries it.
        """
        ahead, horizon = self._ahead.to(radius), radius.shape[1]
        before = ahead.floor().long().clamp_max(horizon - 1)
        padded = torch.nn.functional.pad(radius, (0, 0, 1, 0))
        radius = padded[:, before].lerp(padded[:, before + 1], (ahead - before)[:, None])
        radius = radius.masked_fill((ahead > horizon + _SLACK)[:, None], torch.nan)
        if self._same_joints:
            return radius
        carriers = self._carrier.carriers(self._with_derived(history.to(radius)))[
            :, None, : len(self.skeleton)
        ]
        return radius.gather(2, carriers.expand(-1, self.future, -1))

    def check_root(self, positions: Tensor) -> None:
        """Refuse `(B, T, J, 3)` of the clip whose hips move, if the model knows only a benchmark's still ones."""
        if not (self._fixed and len(positions)):
            return
        travel = (positions - positions[:, -1:]).abs().nan_to_num()
        if travel[:, :, self._fixed].amax() > 0.02 * travel.amax():
            raise ValueError(
                "The model knows only its benchmark's motion, from which the hips' movement and turning are "
                "removed, but this clip's hips move. Use the `humanoid` model."
            )

    def _observed(self, history: Tensor) -> Tensor:
        history = history if self._same_joints else self.match.take(history)
        return history if self._inward is None else self._inward(history)

    def _with_derived(self, history: Tensor) -> Tensor:
        derived = self.match.derived
        return torch.cat([history, self.match.take(history)[:, :, derived]], 2) if derived else history


def _fixed_joints(wanted: Skeleton, rig: Skeleton) -> list[int]:
    """The rig's root and hips, if the model is one of a benchmark, whose clips hold them still."""
    names, fixed = set(wanted.names), {"Hips", "LeftUpLeg", "RightUpLeg"}
    on_benchmark = any(names <= set(body.skeleton.names) for body in (bodies.CMU, bodies.H36M))
    if on_benchmark and names >= {"LeftLeg", "RightLeg", "Head"} and not names & fixed:
        return rig.indices(sorted(fixed.intersection(rig.names)))
    return []


class _Resampler:
    """Lagrange's polynomial through the four frames nearest each of some `times`, counted in frames."""

    def __init__(self, times: Tensor, frames: int) -> None:
        count = min(4, frames)
        self.nodes = (times.floor().long() - 1).clamp(0, frames - count)[:, None] + torch.arange(count)
        ratios = (times[:, None] - self.nodes)[:, None] / (self.nodes[:, :, None] - self.nodes[:, None])
        self.weights = ratios.masked_fill(torch.eye(count, dtype=torch.bool), 1).prod(-1)[:, None]
        self.nearest = times.round().long().clamp(0, frames - 1)

    def __call__(self, positions: Tensor) -> Tensor:
        # Relative to the nearest frame, so that rounding in the weights does not grow with the distance from
        # the origin. That frame alone serves next to a gap.
        flat = positions.flatten(2)
        nearest = flat[:, self.nearest]
        correction = self.weights.to(flat) @ (flat[:, self.nodes] - nearest[:, :, None])
        return (nearest + correction[:, :, 0].nan_to_num()).unflatten(2, (-1, 3))
