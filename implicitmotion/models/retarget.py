"""Running a model on a rig and at a frame rate that are not its own."""

import math

import torch
from torch import Tensor

from implicitmotion.data import Skeleton
from implicitmotion.data.motion import check_rate, same_rate
from implicitmotion.data.rigs import HUMANOID, Carrier, JointMapping, Poser, match_joints
from implicitmotion.models.forecaster import Forecaster

# Files round their frame times, so a span this near a whole number of frames counts as one.
_SLACK = 0.05


class Retarget:
    """Converts windows of a clip for a model, and the model's predictions back.

    Joints are matched by name, or by their role on the body for a model on `HUMANOID`; `mapping` overrides
    either. The others are carried by their nearest matched relatives. A `HUMANOID` model's forecasts also
    keep every bone's length. If either frame rate is None, nothing is resampled.

    Attributes:
        past: how many of the clip's frames the model needs.
        future: how many of the clip's frames its forecast covers.
        matched: the clip's index for each of the model's joints.
    """

    def __init__(
        self, model: Forecaster, skeleton: Skeleton, fps: float | None, mapping: JointMapping | None = None
    ) -> None:
        self.skeleton = skeleton
        self.matched = match_joints(model.skeleton, skeleton, mapping)
        self._select = None if self.matched == list(range(len(skeleton))) else torch.tensor(self.matched)
        self._complete: Poser | Carrier | None = None
        if model.skeleton.names == HUMANOID.names:
            self._complete = Poser(skeleton, self.matched)
        elif self._select is not None:
            self._complete = Carrier(skeleton, self.matched)

        self.past, self.future = model.past, model.future
        self._resamplers: tuple[Tensor, Tensor] | None = None
        step = 1.0 if fps is None or model.fps is None else check_rate(fps) / model.fps
        step = round(step) if same_rate(step, round(step)) else step
        if step != 1:
            self.past = max(2, math.ceil((model.past - 1) * step - _SLACK) + 1)
            self.future = math.floor(model.future * step + _SLACK)
            if self.future < 1:
                raise ValueError(
                    f"At {fps:g} frames a second, the model's forecast "
                    "is shorter than one frame. Check the clip's frame rate."
                )
            # Both clocks tick at the last observed frame.
            wanted = self.past - 1 - step * torch.arange(model.past - 1, -1, -1, dtype=torch.float64)
            ahead = model.past - 1 + torch.arange(1, self.future + 1, dtype=torch.float64) / step
            self._resamplers = (
                _cubic_weights(wanted, self.past),
                _cubic_weights(ahead, model.past + model.future),
            )

    def to_model(self, history: Tensor) -> Tensor:
        """`(B, past, J, 3)` of the clip as `(B, model.past, Jm, 3)`."""
        if history.shape[1:] != (self.past, len(self.skeleton), 3):
            raise ValueError(
                f"expected a history of shape (batch, {self.past} frames, {len(self.skeleton)} joints, 3), "
                f"got {tuple(history.shape)}"
            )
        if self._select is not None:
            history = history.index_select(2, self._select.to(history.device))
        return history if self._resamplers is None else _resample(self._resamplers[0], history)

    def from_model(self, prediction: Tensor, history: Tensor) -> Tensor:
        """The model's `(B, model.future, Jm, 3)` for the clip's `history`, as `(B, future, J, 3)`.

        An unmatched joint that is missing throughout the history is missing (NaN) in the forecast too.
        """
        history = history.to(prediction)
        if self._resamplers is not None:
            prediction = _resample(self._resamplers[1], torch.cat([self.to_model(history), prediction], 1))
        return prediction if self._complete is None else self._complete(prediction, history)


def _cubic_weights(times: Tensor, frames: int) -> Tensor:
    """`(len(times), frames)` weights of Lagrange's polynomial through the four frames nearest each time."""
    count = min(4, frames)
    nodes = (times.floor().long() - 1).clamp(0, frames - count)[:, None] + torch.arange(count)
    ratios = (times[:, None] - nodes)[:, None] / (nodes[:, :, None] - nodes[:, None])
    weights = ratios.masked_fill(torch.eye(count, dtype=torch.bool), 1).prod(-1)
    return times.new_zeros(len(times), frames).scatter(1, nodes, weights)


def _resample(weights: Tensor, positions: Tensor) -> Tensor:
    # Relative to one frame, so that rounding in the weights does not grow with the distance from the origin.
    origin = positions[:, -1:]
    return origin + (weights.to(positions) @ (positions - origin).flatten(2)).unflatten(2, (-1, 3))
