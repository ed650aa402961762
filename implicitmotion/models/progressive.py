"""The progressive-propagation transformer, by name."""

from torch import Tensor, nn

from implicitmotion.attention import (
    JointEncoder,
    MotionDictionary,
    ProgressiveDecoder,
    StageOrder,
    TrajectoryTokens,
    skeleton_stages,
)
from implicitmotion.codecs import BodyFrame
from implicitmotion.data import Skeleton
from implicitmotion.models.forecaster import Forecast, Forecaster
from implicitmotion.models.recipes import RECIPES


class ProgressiveTransformer(Forecaster):
    """Cai et al., "Learning Progressive Joint Propagation for Human Motion Prediction", ECCV 2020.

    Joints are tokens, decoded from the torso outward with the help of a dictionary of motions. The model
    follows shifts and changes of unit but not rotations, so it needs the axes that it was trained on.

    `coefficients` is how many DCT frequencies are kept, `depth` counts the encoder's blocks and `entries`
    the dictionary's (0 for none). `order` is that of `skeleton_stages`. With `angles`, input and forecast
    are exponential maps in radians, which have no centre or size to remove.

    >>> import torch
    >>> model = ProgressiveTransformer(Skeleton(["hip", "knee", "ankle"], [-1, 0, 1]), past=10, future=25)
    >>> model(torch.randn(2, 10, 3, 3)).positions.shape
    torch.Size([2, 25, 3, 3])
    """

    name = "progressive"
    recipe = RECIPES["progressive"]
    equivariant = False

    def __init__(
        self,
        skeleton: Skeleton,
        past: int = 10,
        future: int = 25,
        *,
        width: int = 64,
        heads: int = 4,
        depth: int = 2,
        coefficients: int | None = None,
        entries: int = 32,
        order: StageOrder = "outward",
        angles: bool = False,
    ) -> None:
        super().__init__(skeleton, past, future, {"angles": angles})
        self.codec = TrajectoryTokens(past, future, coefficients)
        features, residuals = self.codec.features, self.codec.residual_features
        self.encoder = JointEncoder(skeleton, features, width=width, heads=heads, depth=depth)
        self.dictionary = (
            MotionDictionary(len(skeleton), features, residuals, entries=entries) if entries else None
        )
        stages = skeleton_stages(skeleton, order)
        self.decoder = ProgressiveDecoder(
            skeleton, features, residuals, width=width, heads=heads, stages=stages, dynamics=bool(entries)
        )

    def forward(self, history: Tensor) -> Forecast:
        history = self.check_history(history)
        frame = self._frame(history)
        history = frame.encode(history)
        tokens = self.codec.encode(history, self.speed)
        dynamics = None if self.dictionary is None else self.dictionary(tokens)
        residual = self.decoder(tokens, self.encoder(tokens), dynamics)
        return Forecast(self.check_forecast(frame.decode(self.codec.decode(residual, history, self.speed))))

    def _frame(self, history: Tensor) -> BodyFrame:
        if self.angles:
            return BodyFrame(history.new_zeros(1, 1, 1, 1), history.new_ones(1, 1, 1, 1))
        return BodyFrame.of(history)

    def hot_modules(self) -> list[nn.Module]:
        # The unrolled stages take minutes to compile, and then run no faster.
        return [self.encoder]

    def output_layers(self) -> list[nn.Module]:
        return [self.decoder.output]
