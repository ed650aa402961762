"""MotionDEQ (Wei et al., CVPR 2026), assembled from public parts, with our fast cell or the paper's.

python examples/motion_deq.py                    # a short run on synthetic motion
python examples/motion_deq.py paper              # the same with the paper's cell
python examples/motion_deq.py fast CMU_FOLDER    # the CMU benchmark
"""

import sys

import rich
import torch

from implicitmotion import ImplicitLayer, equivariant, evaluate, fit
from implicitmotion.backward import Neumann
from implicitmotion.data import Skeleton, load_dataset
from implicitmotion.data.synthetic import synthetic_clips
from implicitmotion.layers import weight_norm
from implicitmotion.models import EquilibriumForecaster
from implicitmotion.solvers import Anderson, Stop
from implicitmotion.training import RECIPES, Report


class DEQ(EquilibriumForecaster):
    """The same model as `implicitmotion.models.MotionDEQ`.

    From the repository's root, the commands take it as `examples.motion_deq:DEQ`.
    """

    name = "example deq"

    def __init__(
        self, skeleton: Skeleton, past=10, future=25, preset="fast", channels=None, features=None
    ) -> None:
        paper = preset == "paper"
        if paper:
            channels, features = channels or (72 if future <= 10 else 96), features or 64
            encoder = equivariant.DCTEncoder(len(skeleton), past, channels, features)
            cell = weight_norm(equivariant.EqMotionCell(len(skeleton), channels, features))
            decoder = equivariant.DCTDecoder(channels, future)
        else:
            channels, features = channels or 48, features or 128
            encoder = equivariant.KinematicEncoder(skeleton.parents, past, channels, features)
            cell = equivariant.GatedCell(channels, features)
            decoder = equivariant.VelocityDecoder(channels, features, future)
        layer = ImplicitLayer(
            cell,
            solver=Anderson(delay=0 if paper else 12, period=1),
            backward=Neumann(1),
            stop=Stop(rtol=1e-3, max_steps=20, strict=False),
            eval_stop=Stop(rtol=1e-3, max_steps=30, strict=False),
            compact=True,
        )
        # The paper starts each solve from the last pose, and also supervises three iterates on the way.
        super().__init__(
            skeleton, past, future, encoder, layer, decoder, first_guess=paper, corrections=3 if paper else 0
        )
        self.recipe = RECIPES["motiondeq-paper" if paper else "motiondeq"]


def main(preset: str = "fast", cmu: str | None = None, steps: int | None = None, clips: int = 24) -> Report:
    torch.manual_seed(0)
    if cmu is None:
        print("Synthetic motion: these errors say nothing about real people.")
        test, *train = synthetic_clips(clips, seconds=3 if clips > 8 else 1.3)
        skeleton, steps = test.skeleton, steps or 300
    else:
        train = test = load_dataset(cmu, "cmu")
        skeleton = train.skeleton.subset(train.joints.predicted)
    report = evaluate(fit(DEQ(skeleton, preset=preset), train, steps=steps), test)
    rich.print(report)
    return report


if __name__ == "__main__":
    main(*sys.argv[1:3])
