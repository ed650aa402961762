"""A model's running state for a batch of people."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_map

from implicitmotion.data import Skeleton
from implicitmotion.data.rigs import JointMapping
from implicitmotion.models.forecaster import Forecast, Forecaster
from implicitmotion.models.retarget import Retarget
from implicitmotion.solvers import Solution, Status


class MissingFrameWarning(UserWarning):
    """A frame lacked a joint that the model reads."""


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
        skeleton, fps, mapping: the rig and rate of the frames, by default the model's own.
        rtol: the tolerance of a warm solve after less than a round. Other solves use the model's.

    Attributes:
        past, future: how many frames a forecast needs and gives, at the stream's rate.
        missing: `(B,)` whose frames in the last push had a gap.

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
        skeleton: Skeleton | None = None,
        fps: float | None = None,
        *,
        mapping: JointMapping | None = None,
        rtol: float = 0.025,
    ) -> None:
        self.model, self.skeleton = model, model.skeleton if skeleton is None else skeleton
        self._retarget = Retarget(model, self.skeleton, fps, mapping)
        self.past, self.future = self._retarget.past, self._retarget.future
        self._full_stop = stop = model.default_stop(training=False)
        # A loose tolerance is only safe from a start that is already near the answer.
        self._warm_stop = replace(stop, rtol=rtol, advance=True) if stop and "start" in model.takes else stop
        self.reset()

    def reset(self, people: int | Sequence[int] | Tensor | None = None) -> None:
        """Forget some people, by index or mask; or everyone, after which the batch may change size."""
        if people is None:
            self._history: Tensor | None = None
            self._state: Any = None
            self._last: Tensor | None = None
            # Bookkeeping is in NumPy, where it costs a fraction of a torch call.
            self._whole_frames = np.zeros(0, dtype=np.int64)
            self._warm, self.missing = np.zeros(0, dtype=bool), np.zeros(0, dtype=bool)
        elif self._history is not None and (rows := torch.as_tensor(people).cpu().numpy()).size:
            try:
                self._whole_frames[rows], self._warm[rows] = 0, False
            except IndexError:
                raise ValueError(
                    f"the stream has {len(self._warm)} people, so it cannot reset {people}"
                ) from None

    def push(self, frames: Tensor | None) -> StreamForecast | None:
        """Take the next frames `(B, n, J, 3)`, or None for one that never came, and forecast from them.

        Returns None until someone has `past` whole frames in a row. A gap (NaN) in a joint that the model
        reads issues a `MissingFrameWarning` and starts that person's count again.
        """
        with torch.inference_mode():
            if frames is None:
                if self._history is None:
                    return None
                frames = torch.full_like(self._history[:, :1], torch.nan)
            frames = self._checked(frames)
            if frames.shape[1] == 0:
                return None
            history = self._append(frames)
            ready = self._whole_frames >= self.past
            # Until this forecast has succeeded, nothing is fit to start the next from.
            warm, self._warm = self._warm & ready, np.zeros_like(ready)
            if not ready.any():
                return None
            forecast = self._forecast(history, frames, ready, warm)
            self._warm = ready.copy()
        # A copy, because the caller could neither change nor differentiate a tensor from inference mode.
        return replace(forecast, positions=forecast.positions.clone())

    def _checked(self, frames: Tensor) -> Tensor:
        frames = torch.as_tensor(frames, dtype=self.model.speed.dtype, device=self.model.speed.device)
        joints = len(self.skeleton)
        if frames.ndim != 4 or frames.shape[2:] != (joints, 3):
            raise ValueError(
                f"expected frames of shape (people, frames, {joints} joints, 3), got {tuple(frames.shape)}"
            )
        if self._history is not None and len(frames) != len(self._history):
            raise ValueError(
                f"the stream has {len(self._history)} people, but got {len(frames)}; reset() it first"
            )
        return frames

    def _append(self, frames: Tensor) -> Tensor:
        people, count = frames.shape[:2]
        if self._history is None:
            self._history = frames.new_full((people, self.past, *frames.shape[2:]), torch.nan)
            self._whole_frames, self._warm = np.zeros(people, dtype=np.int64), np.zeros(people, dtype=bool)
        self._history = torch.cat([self._history[:, count:], frames[:, -self.past :]], dim=1)
        gaps = ~np.isfinite(frames.cpu().numpy()[:, :, self._retarget.matched]).all((2, 3))
        self.missing = gaps.any(1)
        self._whole_frames += count
        if self.missing.any():
            self._whole_frames[self.missing] = gaps[self.missing, ::-1].argmax(1)
            self._warm[self.missing] = False
            warnings.warn(
                f"A frame is missing or not finite for people {np.flatnonzero(self.missing).tolist()}; their "
                f"forecasts resume after {self.past} whole frames.",
                MissingFrameWarning,
                stacklevel=3,
            )
        return self._history

    def _forecast(
        self, history: Tensor, frames: Tensor, ready: np.ndarray, warm: np.ndarray
    ) -> StreamForecast:
        # Warm and cold people are solved apart, so that each gets the answer that they would get alone.
        groups = [(rows, is_warm) for rows, is_warm in ((warm, True), (ready & ~warm, False)) if rows.any()]
        if groups[0][0].all():
            positions, solution = self._solve(history, frames, slice(None), groups[0][1])
        else:
            indices = [torch.as_tensor(np.flatnonzero(rows), device=history.device) for rows, _ in groups]
            parts = [
                self._solve(history, frames, rows, group[1])
                for rows, group in zip(indices, groups, strict=True)
            ]
            rows, solutions = torch.cat(indices), [part for _, part in parts if part is not None]
            positions = _interleave([part for part, _ in parts], rows, len(history), torch.nan)
            solution = _merge(solutions, rows, len(history)) if solutions else None
        if solution is not None and "start" in self.model.takes:
            self._state = solution.value
        self._last = None if self.model.adapter is None else positions
        return StreamForecast(positions, solution, ready=torch.as_tensor(ready, device=history.device))

    def _solve(
        self, history: Tensor, frames: Tensor, rows: Tensor | slice, warm: bool
    ) -> tuple[Tensor, Solution | None]:
        options: dict[str, Any] = {}
        if self._full_stop is not None:
            nearby = warm and frames.shape[1] < min(self.past, self.future)
            options["stop"] = self._warm_stop if nearby else self._full_stop
        if warm and self._state is not None:
            options["start"] = tree_map(lambda leaf: leaf[rows], self._state)
        if warm and self._last is not None and frames.shape[1] == self.future:
            # Padded to a history's length, the error can be brought to the model's joints and rate.
            error = (self._last[rows] - frames[rows])[:, -self.past :]
            error = torch.nn.functional.pad(error, (0, 0, 0, 0, self.past - error.shape[1], 0))
            options["error"] = self._retarget.to_model(error)
        history = history[rows]
        forecast = self.model(self._retarget.to_model(history), **options)
        return self._retarget.from_model(forecast.positions, history), forecast.solution


def _interleave(pieces: Sequence[Tensor], rows: Tensor, batch: int, fill: float = 0) -> Tensor:
    """A batch that holds the rows of `pieces`, one after another, at `rows`, and `fill` elsewhere."""
    joined = torch.cat(list(pieces))
    return joined.new_full((batch, *joined.shape[1:]), fill).index_copy(0, rows.to(joined.device), joined)


def _merge(parts: Sequence[Solution], rows: Tensor, batch: int) -> Solution:
    """One solution from those of the groups that make up `rows`. Any other row counts as not finite."""
    return Solution(
        value=tree_map(lambda *leaves: _interleave(leaves, rows, batch), *(part.value for part in parts)),
        status=_interleave([part.status for part in parts], rows, batch, Status.NON_FINITE.value),
        steps=_interleave([part.steps for part in parts], rows, batch),
        residual=_interleave([part.residual for part in parts], rows, batch, torch.nan),
    )
