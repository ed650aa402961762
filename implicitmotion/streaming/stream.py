"""A model's running state for a batch of people."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor
from torch.utils._pytree import tree_map

from implicitmotion.data import Motion, Skeleton
from implicitmotion.data.rigs import JointMapping, up_axis
from implicitmotion.models.forecaster import Forecast, Forecaster
from implicitmotion.models.retarget import Retarget
from implicitmotion.solvers import Solution, Status
from implicitmotion.streaming.timeline import Timeline

# How a person's solve begins: not at all, afresh, from a fixed point of a round ago, or from a recent one.
_WAITING, _COLD, _AFTER_A_ROUND, _WARM = range(4)


class MissingFrameWarning(UserWarning):
    """Missing frames or joints interrupted someone's forecasts, or a frame came too late to be used."""


@dataclass(frozen=True, kw_only=True)
class StreamForecast(Forecast):
    """A forecast for every person. Those who are not `ready` `(B,)` have NaN positions."""

    ready: Tensor


class Stream:
    """Forecasts from the latest frames of each person, starting each solve from their last fixed point.

    Push one frame at a time, or rounds of `future` frames; after a whole round, a model with a correction
    adapter is also told its last error. People are independent of each other.

    Args:
        model: it is only read, so many streams can share one.
        skeleton, fps, mapping: the rig and rate of the frames, by default the model's own. A `Motion` of the
            rig may stand for both, and markers that it never shows are then passed over.
        rtol: the tolerance of a warm solve after less than a round. Other solves use the model's.
        up: the frames' up axis, for a model that has one of its own. By default the first history shows it.

    Attributes:
        past, future: how many frames a forecast needs and gives, at the stream's rate.
        missing: `(B,)` whose last push had a gap.

    >>> from implicitmotion.models import MotionDEQ
    >>> stream = Stream(MotionDEQ(Skeleton(["hip", "knee"], [-1, 0]), past=10, future=25))
    >>> stream.push(torch.randn(1, 9, 2, 3)) is None
    True
    >>> stream.push(torch.randn(1, 1, 2, 3)).positions.shape
    torch.Size([1, 25, 2, 3])
    """

    def __init__(
        self,
        model: Forecaster,
        skeleton: Skeleton | Motion | None = None,
        fps: float | None = None,
        *,
        mapping: JointMapping | None = None,
        rtol: float = 0.025,
        up: str | None = None,
    ) -> None:
        rig = model.skeleton if skeleton is None else skeleton
        self.model, self.skeleton = model, rig.skeleton if isinstance(rig, Motion) else rig
        fps = rig.fps if fps is None and isinstance(rig, Motion) else fps
        self.fps, self._mapping, self._given_up = fps or model.fps, mapping, up
        self._retarget_for = partial(Retarget, model, rig, fps, mapping)
        self._retarget = self._retarget_for(up=up)
        self.past, self.future = self._retarget.past, self._retarget.future
        self._full_stop = self._warm_stop = model.default_stop(training=False)
        # A loose tolerance is only safe from a start that is already near the answer.
        if self._full_stop is not None and "start" in model.takes:
            self._warm_stop = replace(self._full_stop, rtol=rtol, advance=True, check_every=1)
        self.reset()

    @property
    def time(self) -> np.ndarray | None:
        """`(B,)` the time from which each person's forecast runs on, if frames come with times."""
        return np.array([timeline.now for timeline in self._timelines]) if self._timelines else None

    @torch.inference_mode()
    def reset(self, people: int | Sequence[int] | Tensor | None = None) -> None:
        """Forget some people, by index or mask; or everyone, after which the batch may change size."""
        if people is None:
            self._history: Tensor | None = None
            self._timelines: list[Timeline] = []
            self._state: Any = None
            self._last: Tensor | None = None
            self._seeks_up = self._given_up is None and self.model.up_axis is not None
            # Bookkeeping is in NumPy, where it costs a fraction of a torch call.
            self._started = self._warm = self.missing = np.zeros(0, dtype=bool)
        elif self._history is not None and (rows := torch.as_tensor(people).cpu().numpy()).size:
            try:
                chosen = np.arange(len(self._history))[rows].reshape(-1).tolist()
            except IndexError:
                raise ValueError(
                    f"the stream has {len(self._history)} people, so it cannot reset {people}"
                ) from None
            self._history[chosen], self._started[chosen], self._warm[chosen] = torch.nan, False, False
            for person in chosen if self._timelines else ():
                self._timelines[person].clear()

    def push(self, frames: Tensor | None, times: ArrayLike | None = None) -> StreamForecast | None:
        """Take the next frames `(B, n, J, 3)`, or None for one that never came, and forecast from them.

        Returns None while nobody is ready. NaN means "not seen": a model that `handles_missing` forecasts
        through it, and any other waits for `past` whole frames.

        Args:
            times: each frame's time in seconds, `(n,)` or `(B, n)`. Frames may then come unevenly or out of
                order, and the forecast runs on from the latest. A frame with no time follows the last evenly.
        """
        with torch.inference_mode():
            if frames is None:
                if self._history is None:
                    return None
                frames = torch.full_like(self._history[:, :1], torch.nan)
            frames = self._checked(frames)
            # Where frames have times, an empty one with none says nothing: the next time shows the gap.
            if frames.shape[1] == 0 or (self._timelines and times is None and frames.isnan().all()):
                return None
            history, elapsed = self._append(
                frames, None if times is None else self._checked_times(times, frames)
            )
            ready = self._who_is_ready(history, frames, elapsed)
            # Until this forecast has succeeded, nothing is fit to start the next from.
            warm, self._warm = self._warm & ready, np.zeros_like(ready)
            if not ready.any():
                return None
            if self._seeks_up:
                self._find_up(history[int(ready.argmax())])
            starts = np.where(
                warm, np.where(elapsed < min(self.past, self.future), _WARM, _AFTER_A_ROUND), ready
            )
            forecast = self._forecast(history, frames, starts)
            self._warm = ready.copy()
        # Copies, because the caller could neither change nor differentiate a tensor from inference mode.
        radius = None if forecast.radius is None else forecast.radius.clone()
        flags = torch.as_tensor(ready, device=history.device)
        return StreamForecast(forecast.positions.clone(), forecast.solution, radius=radius, ready=flags)

    def _checked(self, frames: Tensor) -> Tensor:
        frames, like = (
            frames if isinstance(frames, Tensor) else torch.tensor(np.asarray(frames)),
            self.model.speed,
        )
        # Float64 is kept, where the device has it, so that the model can centre map coordinates before a cast.
        precise = frames.dtype == torch.float64 and like.device.type != "mps"
        frames = frames.to(like.device, torch.float64 if precise else like.dtype)
        joints = len(self.skeleton)
        if frames.ndim != 4 or frames.shape[2:] != (joints, 3):
            raise ValueError(
                f"expected frames of shape (people, frames, {joints} joints, 3), got {tuple(frames.shape)}"
            )
        if self._history is not None and len(frames) != len(self._history):
            raise ValueError(
                f"the stream has {len(self._history)} people, but got {len(frames)}; reset() it first"
            )
        return frames.nan_to_num(torch.nan, torch.nan, torch.nan)

    def _checked_times(self, times: ArrayLike, frames: Tensor) -> np.ndarray:
        if self.fps is None:
            raise ValueError("times need a frame rate, and the model has none; give the stream an fps")
        seconds = np.array(times.tolist() if isinstance(times, Tensor) else times, dtype=np.float64, ndmin=1)
        people, count = frames.shape[:2]
        if seconds.shape not in ((count,), (1, count), (people, count)) or not np.isfinite(seconds).all():
            raise ValueError(f"expected a finite time in seconds for each of {count} frame(s), got {times!r}")
        return np.broadcast_to(seconds, (people, count))

    def _append(self, frames: Tensor, times: np.ndarray | None) -> tuple[Tensor, np.ndarray]:
        """Everyone's history `(B, past, J, 3)`, and by how many frames `(B,)` it has moved on."""
        people, count = frames.shape[:2]
        if self._history is None:
            self._history = frames.new_full((people, self.past, *frames.shape[2:]), torch.nan)
            self._started, self._warm = np.zeros((2, people), dtype=bool)
        if self.fps is None or (times is None and not self._timelines):
            self._history = torch.cat([self._history[:, count:], frames[:, -self.past :]], dim=1)
            return self._history, np.full(people, count)
        if times is not None and not self._timelines:
            earlier = zip(self._history.cpu().numpy(), times[:, 0] - 1 / self.fps, strict=True)
            self._timelines = [Timeline(history, now, self.fps) for history, now in earlier]
        before = np.array(self.time)
        times = before[:, None] + np.arange(1, count + 1) / self.fps if times is None else times
        arrivals = zip(self._timelines, times, frames.cpu().numpy(), strict=True)
        if not all([timeline.add(moments, poses) for timeline, moments, poses in arrivals]):  # noqa: C419
            warnings.warn(
                "A frame was older than the whole history, and is left out.", MissingFrameWarning, 3
            )
        self._history = frames.new_tensor(np.stack([timeline.history() for timeline in self._timelines]))
        return self._history, np.abs(np.array(self.time) - before) * self.fps

    def _who_is_ready(self, history: Tensor, frames: Tensor, elapsed: np.ndarray) -> np.ndarray:
        """`(B,)` whose history the model can use. It also sets `missing`, and warns of interruptions."""
        seen, arrived = (
            np.isfinite(x.cpu().numpy()[:, :, self._retarget.matched]) for x in (history, frames)
        )
        ready, outage = seen.all((1, 2, 3)), elapsed > frames.shape[1] + self.past
        self.missing = ~arrived.all((1, 2, 3)) | outage
        if self.model.handles_missing:
            # Someone's first forecast waits for a history's length of time, however little that showed.
            self._started |= seen[:, 0].any((1, 2))
            if not ready.all():
                shown = self._retarget.to_model(history).isfinite().all(3).any(2).cpu().numpy()
                ready = self._started & (3 * shown.sum(1) >= self.model.past)
        expected = self._started | outage | (not self.model.handles_missing)
        if (stopped := (self.missing | self._warm) & expected & ~ready).any():
            needed = "a third of a history" if self.model.handles_missing else f"{self.past} whole frames"
            warnings.warn(
                f"A frame is missing or not finite for people {np.flatnonzero(stopped).tolist()}; their "
                f"forecasts resume after {needed}.{' Times are in seconds.' if outage.any() else ''}",
                MissingFrameWarning,
                stacklevel=3,
            )
        return ready

    def _find_up(self, history: Tensor) -> None:
        up = up_axis(Motion(history.cpu(), self.fps or 1.0, self.skeleton), self._mapping)
        self._retarget, self._seeks_up = self._retarget_for(up=up), False
        if up not in (None, self.model.up_axis):
            warnings.warn(
                f"The frames have {up} up, and are turned to the model's {self.model.up_axis}.", stacklevel=3
            )

    def _forecast(self, history: Tensor, frames: Tensor, starts: np.ndarray) -> Forecast:
        # People who start differently are solved apart, so that each gets the answer that they would get alone.
        if (starts == starts[0]).all():
            forecast = self._solve(history, frames, slice(None), starts[0])
        else:
            kinds = sorted(set(starts) - {_WAITING})
            groups = [
                torch.as_tensor(np.flatnonzero(starts == kind), device=history.device) for kind in kinds
            ]
            parts = [
                self._solve(history, frames, rows, kind) for rows, kind in zip(groups, kinds, strict=True)
            ]
            forecast = _merge(parts, torch.cat(groups), len(history))
        if forecast.solution is not None and "start" in self.model.takes:
            self._state = forecast.solution.value
        self._last = None if self.model.adapter is None else forecast.positions
        return forecast

    def _solve(self, history: Tensor, frames: Tensor, rows: Tensor | slice, start: int) -> Forecast:
        options: dict[str, Any] = {}
        if self._full_stop is not None:
            options["stop"] = self._warm_stop if start == _WARM else self._full_stop
        if start != _COLD and self._state is not None:
            options["start"] = tree_map(lambda leaf: leaf[rows], self._state)
        if start != _COLD and self._last is not None and frames.shape[1] == self.future:
            # Padded to a history's length, the error can be brought to the model's joints and rate.
            error = (self._last[rows] - frames[rows])[:, -self.past :].nan_to_num()
            error = torch.nn.functional.pad(error, (0, 0, 0, 0, self.past - error.shape[1], 0))
            options["error"] = self._retarget.to_model(error)
        history = history[rows]
        forecast = self.model(self._retarget.to_model(history), **options)
        radius = (
            None if forecast.radius is None else self._retarget.radius_from_model(forecast.radius, history)
        )
        return Forecast(
            self._retarget.from_model(forecast.positions, history), forecast.solution, radius=radius
        )


def _merge(parts: Sequence[Forecast], rows: Tensor, batch: int) -> Forecast:
    """One forecast from those of the groups that make up `rows`. Any other row counts as not finite."""

    def place(*pieces: Any, fill: float = 0) -> Tensor:
        joined = torch.cat(pieces)
        return joined.new_full((batch, *joined.shape[1:]), fill).index_copy(0, rows, joined)

    solution, solutions = None, [part.solution for part in parts if part.solution is not None]
    if solutions:
        solution = Solution(
            value=tree_map(place, *(each.value for each in solutions)),
            status=place(*(each.status for each in solutions), fill=Status.NON_FINITE.value),
            steps=place(*(each.steps for each in solutions)),
            residual=place(*(each.residual for each in solutions), fill=torch.nan),
        )
    radius = None if parts[0].radius is None else place(*(part.radius for part in parts), fill=torch.nan)
    return Forecast(place(*(part.positions for part in parts), fill=torch.nan), solution, radius=radius)
