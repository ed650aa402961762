"""A stand-in model whose forecasts are known in closed form."""

import torch

from implicitmotion.data.rigs import HUMANOID
from implicitmotion.models.forecaster import Forecast, Forecaster
from implicitmotion.models.retarget import Retarget


class Drift(Forecaster):
    """Every joint keeps its mean velocity, which stretches bones."""

    def __init__(self, skeleton=HUMANOID, fps=30):
        super().__init__(skeleton, 15, 30, {})
        self.double().fps = fps

    def forward(self, history):
        history = self.check_history(history)
        velocity = (history[:, -1:] - history[:, :1]) / 14
        return Forecast(history[:, -1:] + velocity * torch.arange(1, 31).view(30, 1, 1))


def forecast(model, skeleton, fps, positions):
    retarget = Retarget(model, skeleton, fps)
    history = positions[:, -retarget.past :]
    return retarget.from_model(model(retarget.to_model(history)).positions, history)


def bone_lengths(positions, skeleton):
    ends = [joint for joint, parent in enumerate(skeleton.parents) if parent >= 0]
    return (positions[..., ends, :] - positions[..., [skeleton.parents[end] for end in ends], :]).norm(dim=-1)
