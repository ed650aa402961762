"""What `humanoid` loses on the legs when a marker set leaves out the arms, or the whole upper body.

IMPLICITMOTION_DATA=folder python -m benchmarks.bare_arms
"""

import os
import warnings
from pathlib import Path

import torch

from benchmarks.measure import table
from implicitmotion import load
from implicitmotion.data import Skeleton, Windows, humanoid_clips, load_clips
from implicitmotion.data.rigs import HUMANOID
from implicitmotion.models import Retarget
from implicitmotion.models.baselines import BASELINES

LEGS = 7  # the pelvis and the legs are HUMANOID's first joints
SETS = {"whole body": range(14), "no arms": [*range(9), 11], "legs only": range(LEGS)}


@torch.no_grad()
def main() -> None:
    model = load("humanoid")
    clips = humanoid_clips(load_clips(Path(os.environ["IMPLICITMOTION_DATA"], "cmu_corpus", "val")))
    history, future = Windows(clips, model.past, model.future)[::15]
    forecasts = {name: rule(history, model.future) for name, rule in BASELINES.items()}
    for name, joints in SETS.items():
        points, shown = (
            Skeleton([HUMANOID.names[j] for j in joints], [-1] * len(joints)),
            history[:, :, list(joints)],
        )
        with warnings.catch_warnings(action="ignore"):
            retarget = Retarget(model, points, model.fps)
        forecasts[name] = retarget.from_model(model(retarget.to_model(shown)).positions, shown)
    errors = {name: (one[:, :, :LEGS] - future[:, :, :LEGS]).norm(dim=-1) for name, one in forecasts.items()}
    rows = [[name, float(error.mean())] for name, error in errors.items()]
    table(f"Pelvis and legs over one second, {len(history)} windows", ["Forecast", "Mean error (mm)"], rows)


if __name__ == "__main__":
    main()
