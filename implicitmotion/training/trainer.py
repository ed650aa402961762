"""One optimisation step, as `fit` and the benchmarks take it."""

import numpy as np
import torch
from torch import Tensor

from implicitmotion.data import Windows
from implicitmotion.training.acceleration import uses_bfloat16
from implicitmotion.training.objective import Objective
from implicitmotion.training.optimiser import Optimiser
from implicitmotion.training.sampling import Sampler
from implicitmotion.training.team import Team

_CALIBRATION_WINDOWS = 2048


class Trainer:
    """Draws a batch and updates the model. A step depends only on the weights, the moments, the seed and its number.

    It reseeds torch's global generator. `fresh` says that the model has not been trained before.
    """

    def __init__(
        self, objective: Objective, windows: Windows, steps: int, seed: int, team: Team, *, fresh: bool = True
    ) -> None:
        model, recipe = objective.model, objective.recipe
        self.objective, self.seed, self.team = objective, seed, team
        self.share = team.share(recipe.batch)
        self.bfloat16 = uses_bfloat16(recipe, team.device, model.speed.dtype)

        self._reseed(-1)
        sample = torch.randint(len(windows), (_CALIBRATION_WINDOWS,), device=windows.starts.device)
        with torch.no_grad():
            objective.calibrate(*(part.to(model.speed) for part in windows[sample]), fresh=fresh)
        objective.to(team.device).train()
        angles = bool(model.options.get("angles"))
        self.sampler = Sampler(windows.to(team.device), recipe, equivariant=model.equivariant, angles=angles)
        self.optimiser = Optimiser(model, recipe, steps, epoch=len(windows) / recipe.batch)
        # One differentiable step never reaches the weights that only the next step reads.
        self.parallel = team.wrap(objective, idle_weights=model.options.get("gradient") == "jfb")

    def step(self, step: int) -> dict[str, Tensor]:
        """Take step number `step`, counted from 0, and return its statistics."""
        self._reseed(step)
        history, future = self.sampler.draw()
        with torch.autocast(self.team.device.type, torch.bfloat16, enabled=self.bfloat16):
            loss = self.parallel(history, future, self.share)
        if not loss.isfinite():
            raise FloatingPointError("the loss is not finite")
        loss.backward()
        self.optimiser.step(step)
        return self.objective.statistics

    def _reseed(self, step: int) -> None:
        seed = int(np.random.SeedSequence([self.seed, step + 1]).generate_state(1)[0])
        torch.default_generator.manual_seed(seed)
        if self.team.device.type == "cuda":
            torch.cuda.manual_seed(seed)
