"""How far the truth may lie from a forecast, and where else it might (ours)."""

import math

import torch
from torch import Tensor, nn
from torch.nn.functional import layer_norm, silu

from implicitmotion.codecs import DCT
from implicitmotion.equivariant.mlp import MLP
from implicitmotion.equivariant.state import Condition, State

_SUMMARY = 16  # How many numbers each joint tells the sampler.
_FREQUENCIES = 8  # Radii and departures have only this many in time, which keeps them smooth.


class Uncertainty(nn.Module):
    """Reads a radius, and a departure from the forecast for each random code, from a fixed point.

    The radius is an MLP of each joint's scalars. A departure is an MLP of all joints' scalars and one code,
    laid along the body's axes in multiples of the radius. Codes are invariant, so each sample turns with the
    body. No gradient reaches the state: training these heads costs the single forecast nothing, and one solve
    serves any number of samples. The condition must have `axes`, as `KinematicEncoder`'s does.

    >>> vectors, scalars = torch.randn(2, 17, 3, 8), torch.randn(2, 17, 16)
    >>> condition = Condition(vectors, scalars, torch.empty(0), axes=torch.eye(3).expand(2, 3, 3))
    >>> heads, codes = Uncertainty(17, 16, future=25), torch.randn(2, 5, 32)
    >>> [tuple(part.shape) for part in heads((vectors, scalars), condition, torch.tensor(0.02), codes)]
    [(2, 25, 17), (2, 5, 25, 17, 3)]
    """

    def __init__(
        self, joints: int, features: int, future: int, *, code_size: int = 32, width: int = 192
    ) -> None:
        super().__init__()
        self.code_size, self.dct = code_size, DCT(future, min(_FREQUENCIES, future))
        self.log_radius = MLP(features, features, self.dct.coefficients)
        self.summarise = nn.Linear(features, _SUMMARY)
        self.gather = nn.Linear(joints * _SUMMARY, width)
        self.read_code = nn.Linear(code_size, width, bias=False)
        self.block = MLP(width, width, width)
        self.departures = nn.Linear(width, self.dct.coefficients * joints * 3)

    @property
    def last_layers(self) -> list[nn.Module]:
        """The linear maps that give the outputs."""
        return [self.log_radius.second, self.departures]

    @torch.no_grad()
    def widen(self, factor: float) -> None:
        """Multiply the radius by `factor`, and leave the departures as they are."""
        # The first DCT coefficient adds a constant to the whole curve of logarithms.
        self.log_radius.second.bias[0] += math.log(factor) * math.sqrt(self.dct.frames) / 2
        for parameter in self.departures.parameters():
            parameter.div_(factor)

    def forward(
        self, state: State, condition: Condition, speed: Tensor, codes: Tensor | None = None
    ) -> tuple[Tensor, Tensor | None]:
        """The radius `(B, future, J)`, and departures `(B, n, future, J, 3)` for `codes` `(B, n, code_size)`."""
        if condition.axes is None:
            raise ValueError(
                "Uncertainty needs an encoder that gives the body's axes, such as KinematicEncoder"
            )
        scalars = (state[1] + condition.scalars).detach()
        scalars = layer_norm(scalars, scalars.shape[-1:])
        coefficients = self.log_radius(scalars).mT.to(speed.dtype)
        # In bfloat16 the curves would come out in steps.
        with torch.autocast(scalars.device.type, enabled=False):
            frames = torch.arange(1, self.dct.frames + 1).to(speed)[:, None]
            radius = (2 * self.dct.decode(coefficients)).exp() * frames * speed
        if codes is None:
            return radius, None

        hidden = self.gather(silu(self.summarise(scalars)).flatten(1))[:, None] + self.read_code(codes)
        hidden = hidden + self.block(layer_norm(hidden, hidden.shape[-1:]))
        coefficients = self.departures(layer_norm(hidden, hidden.shape[-1:])).to(speed.dtype)
        with torch.autocast(scalars.device.type, enabled=False):
            turned = coefficients.unflatten(-1, (-1, 3)) @ condition.axes.detach().mT[:, None]
            paths = self.dct.matrix(speed.dtype).T @ turned.flatten(2).unflatten(
                -1, (self.dct.coefficients, -1)
            )
            return radius, paths.unflatten(-1, (-1, 3)) * radius.detach()[:, None, :, :, None]
