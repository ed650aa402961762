"""Between trajectories in time and one token of DCT coefficients a joint."""

import torch
from torch import Tensor, nn

from implicitmotion.codecs import DCT, pad_last_pose

POSE_GAIN = 3.0
"""Poses differ by about a third of a body size."""


class TrajectoryTokens(nn.Module):
    """Describes each joint by the DCT of its padded history, and turns a residual on it into a forecast.

    A trajectory's coefficients span orders of magnitude, so we bring them to about 1: the last pose is
    kept apart from the movement, the movement is divided by `speed`, and frequency k is multiplied by
    k + 1. A token has `features` numbers and a residual `residual_features`. There are no parameters.
    By default the lowest 60% of the frequencies are kept.

    >>> codec = TrajectoryTokens(past=10, future=25)
    >>> history = torch.randn(2, 10, 17, 3)
    >>> codec.encode(history, speed=0.02).shape
    torch.Size([2, 17, 66])
    >>> still = codec.decode(torch.zeros(2, 17, codec.residual_features), history, speed=0.02)
    >>> torch.equal(still[:, -1], history[:, -1])
    True
    """

    emphasis: Tensor

    def __init__(self, past: int, future: int, coefficients: int | None = None) -> None:
        super().__init__()
        if past < 2 or future < 1:
            raise ValueError(f"tokens need past >= 2 and future >= 1 frames, got {past} and {future}")
        if coefficients is None:
            coefficients = round(0.6 * (past + future))
        if coefficients < 2:
            raise ValueError(f"movement needs 2 DCT coefficients or more, got {coefficients}")
        self.past, self.future = past, future
        self.features = 3 * coefficients + 3
        # A residual has no constant term: the forecast starts from the last pose.
        self.residual_features = 3 * (coefficients - 1)
        self.dct = DCT(past + future, coefficients, dim=-1)
        self.register_buffer("emphasis", torch.arange(1, coefficients + 1), persistent=False)

        steady = pad_last_pose(torch.arange(1.0 - past, 1.0)[None], future)
        self.history_unit = float((self.dct.encode(steady) * self.emphasis).square().mean().sqrt())
        basis = self.dct.matrix()
        self.residual_unit = (
            0.3 * future / float(((basis[:, -1] - basis[:, past - 1]) / self.emphasis).norm())
        )

    def encode(self, history: Tensor, speed: Tensor | float) -> Tensor:
        """`history` `(B, past, J, 3)` to tokens `(B, J, features)`; `speed` is a typical frame's movement."""
        if history.ndim != 4 or history.shape[1::2] != (self.past, 3):
            raise ValueError(
                f"expected a history (batch, {self.past}, joints, 3), got {tuple(history.shape)}"
            )
        last = history[:, -1:]
        padded = pad_last_pose(history - last, self.future)
        with torch.autocast(history.device.type, enabled=False):
            movement = self.dct.encode(padded.permute(0, 2, 3, 1)) * self.emphasis
        return torch.cat([movement.flatten(2) / (speed * self.history_unit), POSE_GAIN * last[:, 0]], dim=-1)

    def decode(self, residual: Tensor, history: Tensor, speed: Tensor | float) -> Tensor:
        """The padded history plus the inverse DCT of `residual`, over the future: `(B, future, J, 3)`."""
        # Frames differ by less than bfloat16 resolves.
        with torch.autocast(history.device.type, enabled=False):
            coefficients = nn.functional.pad(residual.to(history.dtype).unflatten(-1, (3, -1)), (1, 0))
            change = self.dct.decode(coefficients * (speed * self.residual_unit) / self.emphasis)
        change = change[..., self.past :] - change[..., self.past - 1, None]
        return history[:, -1:] + change.permute(0, 3, 1, 2).contiguous()
