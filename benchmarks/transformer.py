"""The progressive transformer's inference and training step: `python -m benchmarks.transformer`.

The baseline is the same design written plainly with `torch.nn`'s transformer layers, which takes all the
joints so far through the decoder at each stage. Both have the CMU benchmark's 25 joints and random input.
"""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn

from benchmarks.measure import BFLOAT16, race, table
from implicitmotion.data import Skeleton
from implicitmotion.data.protocols import BENCHMARKS
from implicitmotion.models import Forecast, ProgressiveTransformer
from implicitmotion.training import RECIPES, forecast_loss
from implicitmotion.training.optimiser import Optimiser


class PlainTransformer(ProgressiveTransformer):
    """Our tokens, dictionary and stages around stock layers with as many weights."""

    def __init__(self, skeleton: Skeleton) -> None:
        super().__init__(skeleton)
        sizes = {"d_model": 64, "nhead": 4, "dim_feedforward": 192, "dropout": 0.0}
        layer = partial(nn.TransformerEncoderLayer, **sizes, batch_first=True, norm_first=True)
        self.encoder.blocks = nn.Sequential(layer(), layer())
        self.layer = nn.TransformerDecoderLayer(**sizes, batch_first=True, norm_first=True)
        del self.decoder.self_attention, self.decoder.context_attention, self.decoder.feed_forward

    def forward(self, history: Tensor) -> Forecast:
        frame, parts = self._frame(self.check_history(history)), self.decoder
        history = frame.encode(history)
        tokens = self.codec.encode(history, self.speed)
        context = self.encoder(tokens)
        inputs = parts.embedding(tokens) + context + parts.dynamics(self.dictionary(tokens))
        decoded, predictions = inputs[:, :0], []
        for stage in parts.stages:
            new = inputs[:, stage]
            hidden = self.layer(torch.cat([decoded, new], dim=1), context)
            predictions.append(parts.output(hidden[:, -len(stage) :]))
            decoded = torch.cat([decoded, new + parts.feedback(predictions[-1])], dim=1)
        residual = torch.cat(predictions, dim=1)[:, parts.restore]
        return Forecast(frame.decode(self.codec.decode(residual, history, self.speed)))


def inference(model: ProgressiveTransformer, batch: int) -> Callable[[], object]:
    history = torch.randn(batch, model.past, len(model.skeleton), 3)
    return torch.inference_mode()(partial(model.eval(), history))


def training_step(model: ProgressiveTransformer, batch: int, bfloat16: bool = False) -> Callable[[], object]:
    """Forward, loss, backward and the update that `fit` makes."""
    motion = torch.randn(batch, model.past + model.future, len(model.skeleton), 3)
    history, future = motion.split([model.past, model.future], dim=1)
    optimiser = Optimiser(model, RECIPES["progressive"], steps=10_000, epoch=1.0)

    def step() -> None:
        with torch.autocast("cpu", torch.bfloat16, enabled=bfloat16):
            loss = forecast_loss(model(history).positions, future)
        loss.backward()
        optimiser.step(0)

    return step


def main(quick: bool = False) -> None:
    torch.manual_seed(0)
    cmu = BENCHMARKS["cmu"]
    skeleton = cmu.skeleton.subset(cmu.joints.predicted)
    ours, plain = partial(ProgressiveTransformer, skeleton), partial(PlainTransformer, skeleton)
    tasks = {
        "inference": inference,
        "training step, float32": training_step,
        **({"training step, bfloat16": partial(training_step, bfloat16=True)} if BFLOAT16 else {}),
    }
    rows = []
    for task, prepare in tasks.items():
        for batch in (1,) if quick else (1, 64, 256):
            contenders = {
                "ours": prepare(ours(), batch),
                "plain": prepare(plain(), batch),
                "one stage": prepare(ours(order="together"), batch),
            }
            times = race(contenders, seconds=0.01 if quick else 1.0, warmup=0 if quick else 2)
            rows.append([task, batch, *(1000 * t for t in times.values()), times["plain"] / times["ours"]])
    header = ["Task", "Batch", "Ours, ms", "torch.nn layers, ms", "Ours in one stage, ms", "torch.nn / ours"]
    table("Progressive transformer", header, rows)


if __name__ == "__main__":
    main()
