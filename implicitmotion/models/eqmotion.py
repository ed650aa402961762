"""The explicit baseline that MotionDEQ replaces by a fixed point."""

from torch import Tensor, nn

from implicitmotion.codecs import BodyFrame
from implicitmotion.data import Skeleton
from implicitmotion.equivariant import DCTDecoder, DCTEncoder, EqMotionLayer
from implicitmotion.models.forecaster import Forecast, Forecaster
from implicitmotion.models.presets import default_design
from implicitmotion.models.recipes import RECIPES


class EqMotion(Forecaster):
    """Xu et al., "EqMotion", CVPR 2023: a stack of `depth` layers, each with its own weights.

    It shares its encoder, layer and decoder with MotionDEQ's paper preset, and has no injection.

    >>> import torch
    >>> model = EqMotion(Skeleton(["hip", "knee", "ankle"], [-1, 0, 1]), past=10, future=25)
    >>> model(torch.randn(2, 10, 3, 3)).positions.shape
    torch.Size([2, 25, 3, 3])
    """

    name = "eqmotion"
    recipe = RECIPES["eqmotion"]

    def __init__(
        self,
        skeleton: Skeleton,
        past: int = 10,
        future: int = 25,
        *,
        channels: int | None = None,
        features: int = 64,
        depth: int = 4,
    ) -> None:
        channels = default_design("paper", future).channels if channels is None else channels
        if min(channels, features, depth) < 1:
            raise ValueError(
                f"channels, features and depth must be positive, got {channels, features, depth}"
            )
        super().__init__(skeleton, past, future, {"channels": channels})
        joints = len(skeleton)
        self.encoder = DCTEncoder(joints, past, channels, features)
        self.layers = nn.ModuleList(
            EqMotionLayer(joints, channels, features, update_scalars=index < depth - 1)
            for index in range(depth)
        )
        self.decoder = DCTDecoder(channels, future)

    def forward(self, history: Tensor) -> Forecast:
        history = self.check_history(history)
        frame = BodyFrame.of(history)
        history = frame.encode(history)
        condition = self.encoder(history, self.speed)
        state = condition.vectors, condition.scalars
        for layer in self.layers:
            state = layer(state, condition)
        return Forecast(
            self.check_forecast(frame.decode(self.decoder(state, condition, history, self.speed)))
        )

    def hot_modules(self) -> list[nn.Module]:
        return [self.encoder, *self.layers]

    def output_layers(self) -> list[nn.Module]:
        return [self.decoder.coefficients]
