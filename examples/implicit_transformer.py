"""The parts compose: one transformer block as the cell of an `ImplicitLayer`.

In place of a stack of encoder blocks, the context is the fixed point of a single one, differentiated
exactly by the implicit function theorem. It trains on synthetic motion.

    python examples/implicit_transformer.py
"""

from dataclasses import replace

import rich
import torch
from torch import Tensor, nn

from implicitmotion import ImplicitLayer
from implicitmotion.attention import JointEmbedding, TrajectoryTokens, TransformerBlock
from implicitmotion.backward import IFT
from implicitmotion.codecs import BodyFrame
from implicitmotion.data import Skeleton
from implicitmotion.data.synthetic import synthetic_clips
from implicitmotion.models import Forecast, Forecaster
from implicitmotion.solvers import Anderson, Stop
from implicitmotion.training import Recipe, Report, evaluate, fit


class Cell(nn.Module):
    """`z -> normalise(block(z / 2 + x))`. A block passes its input on: halving z helps it contract."""

    def __init__(self, skeleton: Skeleton, width: int) -> None:
        super().__init__()
        self.block = TransformerBlock(skeleton, width)
        self.normalise = nn.LayerNorm(width, elementwise_affine=False)

    def forward(self, state: Tensor, embedded: Tensor) -> Tensor:
        return self.normalise(self.block(state / 2 + embedded))


class ImplicitTransformer(Forecaster):
    name = "implicit transformer"
    equivariant = False
    # IFT differentiates the fixed point itself, so solves run in full; bfloat16 cannot reach their tolerance.
    recipe = Recipe(batch=32, budget=None, dropout=0.0, precision="float32")

    def __init__(self, skeleton: Skeleton, past: int = 10, future: int = 25, width: int = 32) -> None:
        super().__init__(skeleton, past, future)
        self.codec = TrajectoryTokens(past, future)
        self.embedding = JointEmbedding(len(skeleton), self.codec.features, width)
        stop = Stop(rtol=1e-3, max_steps=30, strict=False)
        self.layer = ImplicitLayer(
            Cell(skeleton, width), solver=Anderson(), backward=IFT(stop=stop), stop=stop
        )
        self.output = nn.Linear(width, self.codec.residual_features)

    def forward(self, history: Tensor, start: Tensor | None = None, stop: Stop | None = None) -> Forecast:
        """A `Stream` passes its last fixed point as `start`, and a looser tolerance as `stop`."""
        history = self.check_history(history)
        body = BodyFrame.of(history)
        observed = body.encode(history)
        embedded = self.embedding(self.codec.encode(observed, self.speed))
        solution = self.layer(torch.zeros_like(embedded) if start is None else start, embedded, stop=stop)
        residual = self.output(solution.value + embedded)
        return Forecast(body.decode(self.codec.decode(residual, observed, self.speed)), solution)


def main(steps: int = 200, width: int = 32, clips: int = 24, batch: int = 32) -> Report:
    torch.manual_seed(0)
    test, *train = synthetic_clips(clips, seconds=4, seed=0)
    model = ImplicitTransformer(test.skeleton, width=width)
    fit(model, train, steps=steps, recipe=replace(model.recipe, batch=batch))
    report = evaluate(model, test)
    rich.print("Synthetic motion: these errors say nothing about real people.", report)
    return report


if __name__ == "__main__":
    main()
