"""The explicit counterpart of the fast MotionDEQ."""

from dataclasses import replace

import torch
from torch import Tensor, nn

from implicitmotion.codecs import BodyFrame
from implicitmotion.data import Skeleton
from implicitmotion.equivariant import GatedCell
from implicitmotion.models.forecaster import Forecast, Forecaster
from implicitmotion.models.presets import default_design, fast_parts
from implicitmotion.models.recipes import RECIPES


class CellStack(Forecaster):
    """`depth` untied copies of the fast preset's cell, each applied once: what the fixed point is up against.

    The default widths give it about as many parameters as the default `MotionDEQ`.
    """

    name = "stack"
    recipe = RECIPES["stack"]

    def __init__(
        self,
        skeleton: Skeleton,
        past: int = 10,
        future: int = 25,
        *,
        depth: int = 4,
        channels: int = 40,
        features: int = 64,
    ) -> None:
        super().__init__(skeleton, past, future)
        design = replace(default_design("fast", future), channels=channels, features=features)
        self.encoder, first, self.decoder = fast_parts(skeleton, past, future, design)
        self.cells = nn.ModuleList([first, *(GatedCell(channels, features) for _ in range(depth - 1))])

    def forward(self, history: Tensor, *, mask: Tensor | None = None) -> Forecast:
        history = self.check_history(history)
        frame = BodyFrame.of(history)
        history = frame.encode(history)
        condition = self.encoder(history, self.speed)._replace(mask=mask)
        state = torch.zeros_like(condition.vectors), torch.zeros_like(condition.scalars)
        for cell in self.cells:
            state = cell(state, condition)
        return Forecast(
            self.check_forecast(frame.decode(self.decoder(state, condition, history, self.speed)))
        )

    def hot_modules(self) -> list[nn.Module]:
        return [self.encoder, *self.cells, self.decoder]

    def output_layers(self) -> list[nn.Module]:
        return [self.decoder.get_submodule("velocities")]
