"""The papers' way from a history to a condition, and from a state to a forecast.

Both work on centred motion. `speed`, the typical movement per frame, only rescales what the linear maps
see and give, so that all are of about unit size (ours).
"""

import math

import torch
from torch import Tensor, nn

from implicitmotion.codecs import DCT, decompose
from implicitmotion.equivariant.messages import InteractionGraph
from implicitmotion.equivariant.mlp import MLP
from implicitmotion.equivariant.state import Condition, State
from implicitmotion.equivariant.vectors import VectorLinear


class DCTEncoder(nn.Module):
    """EqMotion's features of a centred history `(B, past, J, 3)`, as a `Condition`.

    X_G and U are linear maps of the DCT of the positions and of the velocities;
    `X_H = MLP'([linear(rho); linear(delta); a token per joint])`; X_C is the `InteractionGraph` of [X_G; U].

    >>> DCTEncoder(17, 10, 8, 16)(torch.randn(2, 10, 17, 3), torch.tensor(0.02)).graph.shape
    torch.Size([2, 17, 17, 4])
    """

    def __init__(self, joints: int, past: int, channels: int, features: int) -> None:
        super().__init__()
        if past < 3:
            raise ValueError(f"the angle between velocities needs past >= 3 frames, got {past}")
        self.position_dct, self.velocity_dct = DCT(past), DCT(past - 1)
        self.positions = VectorLinear(past, channels)
        self.velocities = VectorLinear(past - 1, channels)
        half = math.ceil(features / 2)
        self.rho, self.delta = nn.Linear(past - 1, half), nn.Linear(past - 2, half)
        self.tokens = nn.Parameter(torch.randn(joints, features))
        self.scalars = MLP(2 * half + features, features, features, activated=True)
        self.graph = InteractionGraph(joints, 2 * channels, features)

    def forward(self, history: Tensor, speed: Tensor) -> Condition:
        paced = history / speed
        vectors = self.positions(self.position_dct.encode(history).movedim(1, -1))
        velocities = self.velocities(self.velocity_dct.encode(paced.diff(dim=1)).movedim(1, -1))
        _, rho, delta = decompose(paced, softening=0.01)
        tokens = self.tokens.expand(history.shape[0], -1, -1)
        scalars = self.scalars(torch.cat([self.rho(rho.mT), self.delta(delta.mT), tokens], dim=-1))
        graph = self.graph(torch.cat([vectors, velocities], dim=-1), scalars)
        return Condition(vectors, scalars, graph, velocities)


class DCTDecoder(nn.Module):
    """Reads `future` frames `(B, future, J, 3)` from a state's vectors: `IDCT(W (G - Gbar) + Gbar)`.

    With `from_last_pose` (ours), that is the displacement from the last pose, in units of the typical
    movement, so that training need not first learn to copy the pose.
    """

    def __init__(self, channels: int, future: int, *, from_last_pose: bool = True) -> None:
        super().__init__()
        self.from_last_pose = from_last_pose
        self.coefficients = VectorLinear(channels, future, centred=True, gain=0.3)
        self.dct = DCT(future)

    def forward(self, state: State, condition: Condition, history: Tensor, speed: Tensor) -> Tensor:
        # Positions need more digits than bfloat16 has.
        with torch.autocast(history.device.type, enabled=False):
            frames = self.dct.decode(self.coefficients(state[0].to(history.dtype)).movedim(-1, 1))
        return history[:, -1:] + frames * (speed * self.dct.frames) if self.from_last_pose else frames
