"""Forecasters as users write them."""

import torch
from torch import nn

from implicitmotion import ImplicitLayer, equivariant
from implicitmotion.backward import Neumann
from implicitmotion.codecs import BodyFrame
from implicitmotion.models import Forecast, Forecaster, MotionDEQ
from implicitmotion.solvers import FixedPoint, Stop
from implicitmotion.training import Recipe


class TenLines(Forecaster):
    """Its layer is strict, and its state is a dict."""

    def __init__(self, skeleton, past=10, future=25, feedback=0.7):
        super().__init__(skeleton, past, future)
        self.read, self.write = nn.Linear(past - 1, 8, bias=False), nn.Linear(8, future, bias=False)
        self.layer = ImplicitLayer(lambda z, x: {"v": feedback * z["v"] + (1 - feedback) * x}, FixedPoint())

    def forward(self, history, start=None, stop=None):
        history = self.check_history(history)
        x = self.read(history.diff(dim=1).movedim(1, -1))
        solution = self.layer(start or {"v": torch.zeros_like(x)}, x, stop=stop)
        return Forecast(history[:, -1:] + self.write(solution.value["v"]).movedim(-1, 1), solution)


class Narrow(MotionDEQ):
    """A subclass with a constructor of its own, whose keyword means something else to its parent."""

    def __init__(self, skeleton, past, future, channels=1):
        super().__init__(skeleton, past, future, channels=8 * channels, features=16)

    def forward(self, history, **keywords):
        return super().forward(history, **keywords)


class Explicit(Forecaster):
    """It fixes its window, ties two weights, and uses the names `up` and `layer` for its own ends."""

    equivariant = False
    recipe = Recipe(batch=8, dropout=0.0, learning_rate=0.02)

    def __init__(self, skeleton, *, activation=nn.Identity):
        super().__init__(skeleton, 5, 4)
        self.up, self.layer, self.down = (
            nn.Linear(4, 4, bias=False),
            activation(),
            nn.Linear(4, 4, bias=False),
        )
        self.down.weight = self.up.weight

    def forward(self, history):
        history = self.check_history(history)
        steps = self.down(self.layer(self.up(history.diff(dim=1).movedim(1, -1))))
        return Forecast(history[:, -1:] + steps.movedim(-1, 1))


class ByHand(Forecaster):
    """A DEQ that takes `stop` and `mask` but no `start`, as in the first release's example."""

    name = "by hand"

    def __init__(self, skeleton, past=10, future=25, channels=8, features=16):
        super().__init__(skeleton, past, future, options={"channels": channels, "features": features})
        self.encoder = equivariant.KinematicEncoder(skeleton.parents, past, channels, features)
        self.decoder = equivariant.VelocityDecoder(channels, features, future)
        cell = equivariant.GatedCell(channels, features)
        self.deq = ImplicitLayer(cell, backward=Neumann(1), stop=Stop(rtol=1e-3, max_steps=20, strict=False))

    def forward(self, history, stop=None, mask=None):
        frame = BodyFrame.of(self.check_history(history))
        centred = frame.encode(history)
        condition = self.encoder(centred, self.speed)._replace(mask=mask)
        start = torch.zeros_like(condition.vectors), torch.zeros_like(condition.scalars)
        solution = self.deq(start, condition, stop=stop)
        return Forecast(frame.decode(self.decoder(solution.value, condition, centred, self.speed)), solution)
