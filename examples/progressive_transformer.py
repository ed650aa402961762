"""The progressive-propagation transformer (Cai et al., ECCV 2020), assembled from public parts.

python examples/progressive_transformer.py            # a short run on synthetic motion
python examples/progressive_transformer.py CMU_DIR    # the CMU benchmark, in full
"""

import sys

import rich
import torch
from torch import Tensor, nn

from implicitmotion.attention import JointEncoder, MotionDictionary, ProgressiveDecoder, TrajectoryTokens
from implicitmotion.codecs import BodyFrame
from implicitmotion.data import Skeleton, load_dataset
from implicitmotion.data.synthetic import synthetic_clips
from implicitmotion.models import Forecast, Forecaster
from implicitmotion.training import Report, evaluate, fit


class Transformer(Forecaster):
    """The same model as `implicitmotion.models.ProgressiveTransformer`."""

    name = "example transformer"
    equivariant = False

    def __init__(self, skeleton: Skeleton, past: int = 10, future: int = 25, width: int = 64) -> None:
        super().__init__(skeleton, past, future)
        self.codec = TrajectoryTokens(past, future)
        self.encoder = JointEncoder(skeleton, self.codec.features, width=width)
        self.dictionary = MotionDictionary(len(skeleton), self.codec.features, self.codec.residual_features)
        # The decoder reads its stages from the skeleton's tree.
        self.decoder = ProgressiveDecoder(
            skeleton, self.codec.features, self.codec.residual_features, width=width
        )

    def forward(self, history: Tensor) -> Forecast:
        history = self.check_history(history)
        frame = BodyFrame.of(history)
        centred = frame.encode(history)

        tokens = self.codec.encode(centred, self.speed)  # X_h: each joint's trajectory, as DCT coefficients
        context = self.encoder(tokens)  # C: each joint in the light of all the others
        dynamics = self.dictionary(tokens)  # F: how similar motions went on
        residual = self.decoder(tokens, context, dynamics)  # X_out, from the torso outward

        return Forecast(self.check_forecast(frame.decode(self.codec.decode(residual, centred, self.speed))))

    def hot_modules(self) -> list[nn.Module]:
        return [self.encoder]

    def output_layers(self) -> list[nn.Module]:
        return [self.decoder.output]


def main(cmu: str | None = None, steps: int | None = None, width: int = 64, clips: int = 24) -> Report:
    torch.manual_seed(0)
    if cmu is None:
        print("Synthetic motion: these errors say nothing about real people.")
        test, *train = synthetic_clips(clips, seconds=4, seed=0)
        skeleton, steps = test.skeleton, steps or 300
    else:
        train = test = load_dataset(cmu, "cmu")
        skeleton = train.skeleton.subset(train.joints.predicted)

    model = Transformer(skeleton, width=width)
    for number, stage in enumerate(model.decoder.stages):
        print(f"Stage {number}:", ", ".join(skeleton.names[joint] for joint in stage))
    report = evaluate(fit(model, train, steps=steps), test)
    rich.print(report)
    return report


if __name__ == "__main__":
    main(*sys.argv[1:2])
