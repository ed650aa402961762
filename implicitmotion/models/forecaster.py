"""The contract that every named model keeps."""

from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from implicitmotion.codecs import BodyFrame
from implicitmotion.data import Skeleton
from implicitmotion.solvers import Solution

DEFAULT_SPEED = 0.02
"""Everyday movement at 30 to 60 Hz, in body sizes a frame."""


@dataclass(frozen=True)
class Forecast:
    """A model's answer."""

    positions: Tensor
    """`(B, future, J, 3)`, in the input's coordinates and units."""
    solution: Solution | None = None
    """The solve behind it, for an implicit model."""
    iterates: tuple[Tensor, ...] = ()
    """The forecasts of the earlier iterates that sparse correction supervises."""


class Forecaster(nn.Module):
    """Maps `past` frames `(B, past, J, 3)` to a `Forecast` of the next `future`.

    A subclass passes its own keyword arguments up as `options`, from which a checkpoint rebuilds it, and
    starts `forward` with `check_history`.
    """

    name: ClassVar[str]
    equivariant: ClassVar[bool] = True
    speed: Tensor

    def __init__(self, skeleton: Skeleton, past: int, future: int, options: dict[str, Any]) -> None:
        super().__init__()
        if past < 2 or future < 1:
            raise ValueError(f"a model needs past >= 2 and future >= 1 frames, got {past} and {future}")
        self.skeleton, self.past, self.future, self.options = skeleton, past, future, options
        self.fps: float | None = None
        self.units: str | None = None
        self.register_buffer("speed", torch.tensor(DEFAULT_SPEED))

    def calibrate(self, history: Tensor, future: Tensor) -> None:
        """Set the typical speed from a sample of training windows. `fit` calls this once."""
        speed = BodyFrame.of(history).encode(history).diff(dim=1).norm(dim=-1).mean()
        if speed > 0:
            self.speed.copy_(speed)

    def hot_modules(self) -> list[nn.Module]:
        """The submodules that `fit` compiles."""
        return []

    def output_layers(self) -> list[nn.Module]:
        """The linear maps that start small on purpose, which `fit` keeps away from Muon's full-size steps."""
        return []

    def check_history(self, history: Tensor) -> Tensor:
        """`history` in the model's dtype, or an error that says what is wrong with it."""
        history = torch.as_tensor(history, dtype=self.speed.dtype, device=self.speed.device)
        expected = (self.past, len(self.skeleton), 3)
        if history.shape[1:] != expected:
            raise ValueError(
                f"expected a history of shape (batch, {expected[0]} frames, {expected[1]} joints, 3), "
                f"got {tuple(history.shape)}"
            )
        if not _is_finite(history):
            window, frame, joint, _ = (~history.isfinite()).nonzero()[0].tolist()
            raise ValueError(
                f"window {window} has no finite position for {self.skeleton.names[joint]!r} in frame {frame}; "
                "fill the gap or leave the window out"
            )
        return history

    def check_forecast(self, positions: Tensor) -> Tensor:
        """`positions`, unless they are not finite."""
        if not _is_finite(positions):
            raise FloatingPointError("the forecast is not finite: the model's weights or its solve diverged")
        return positions


def _is_finite(x: Tensor) -> bool:
    # One reduction settles the usual case; only an overflowing sum needs the full check.
    return bool(x.detach().sum().isfinite()) or bool(x.isfinite().all())
