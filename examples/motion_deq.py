"""MotionDEQ (Wei et al., CVPR 2026), assembled from public parts, with our fast cell or the paper's.

python examples/motion_deq.py                    # a short run on synthetic motion
python examples/motion_deq.py paper              # the same with the paper's cell
python examples/motion_deq.py fast CMU_FOLDER    # the CMU benchmark
"""

import sys

import rich
import torch
from torch import Tensor, nn

from implicitmotion import ImplicitLayer, equivariant, evaluate, fit
from implicitmotion.backward import Neumann
from implicitmotion.codecs import BodyFrame
from implicitmotion.data import Skeleton, load_dataset
from implicitmotion.data.synthetic import synthetic_clips
from implicitmotion.layers import evenly_spaced, weight_norm
from implicitmotion.models import Forecast, Forecaster
from implicitmotion.solvers import Anderson, Stop
from implicitmotion.training import RECIPES, Report


class DEQ(Forecaster):
    """The same function of the same weights as `implicitmotion.models.MotionDEQ`."""

    name = "example deq"

    def __init__(
        self, skeleton: Skeleton, past=10, future=25, preset="fast", channels=48, features=128
    ) -> None:
        super().__init__(skeleton, past, future, options={"channels": channels, "features": features})
        self.paper, self.channels, self.features = preset == "paper", channels, features
        if self.paper:
            self.encoder = equivariant.DCTEncoder(len(skeleton), past, channels, features)
            cell = equivariant.EqMotionCell(
                len(skeleton), channels, features
            )  # Injection, then EqMotion's layer
            weight_norm(cell)
            self.decoder = equivariant.DCTDecoder(channels, future)
        else:
            self.encoder = equivariant.KinematicEncoder(skeleton.parents, past, channels, features)
            cell = equivariant.GatedCell(channels, features)
            self.decoder = equivariant.VelocityDecoder(channels, features, future)
        self.layer = ImplicitLayer(
            cell,
            solver=Anderson(delay=0 if self.paper else 12, period=1),
            backward=Neumann(1),
            stop=Stop(rtol=1e-3, max_steps=20, strict=False),
            eval_stop=Stop(rtol=1e-3, max_steps=30, strict=False),
        )

    def forward(self, history: Tensor, stop: Stop | None = None, mask: Tensor | None = None) -> Forecast:
        """`fit` passes a short budget as `stop`, and dropout as `mask`."""
        frame = BodyFrame.of(self.check_history(history))
        centred = frame.encode(history)
        condition = self.encoder(centred, self.speed)._replace(mask=mask)  # X_G, X_H and X_C, computed once

        start, record = equivariant.first_guess(centred, self.channels, self.features), ()
        if not self.paper:
            start = tuple(map(torch.zeros_like, start))
        elif self.training:
            record = evenly_spaced(3, (stop or self.layer.stop).max_steps)  # Sparse correction
        solution = self.layer(start, condition, stop=stop, record=record)

        positions, *earlier = (
            frame.decode(self.decoder(state, condition, centred, self.speed))
            for state in (solution.value, *solution.iterates)
        )
        return Forecast(positions, solution, tuple(earlier))

    def output_layers(self) -> list[nn.Module]:
        return [self.decoder.coefficients if self.paper else self.decoder.velocities]


def main(preset: str = "fast", cmu: str | None = None, steps: int | None = None, clips: int = 24) -> Report:
    torch.manual_seed(0)
    if cmu is None:
        print("Synthetic motion: these errors say nothing about real people.")
        test, *train = synthetic_clips(clips, seconds=3 if clips > 8 else 1.3)
        skeleton, steps = test.skeleton, steps or 300
    else:
        train = test = load_dataset(cmu, "cmu")
        skeleton = train.skeleton.subset(train.joints.predicted)
    recipe = RECIPES["motiondeq-paper" if preset == "paper" else "motiondeq"]
    report = evaluate(fit(DEQ(skeleton, preset=preset), train, steps=steps, recipe=recipe), test)
    rich.print(report)
    return report


if __name__ == "__main__":
    main(*sys.argv[1:3])
