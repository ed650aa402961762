"""The charged N-body benchmark (synthetic data): a fixed point of one `ParticleCell` beside a stack of them.

Five charges move under Coulomb's law, as in the simulator published with EGNN (Satorras et al., 2021). From
their positions, velocities and charges, a model forecasts the positions 1,000 steps later.

    python examples/n_body.py          # scores the validation runs, to try a change on
    python examples/n_body.py test     # scores the test runs too
"""

import random
import sys
import time
from typing import NamedTuple

import torch
from torch import Tensor, nn

from implicitmotion import ImplicitLayer
from implicitmotion.backward import Neumann
from implicitmotion.equivariant import MLP, Condition, ParticleCell, VectorLinear, lengths, neighbours
from implicitmotion.solvers import Stop
from implicitmotion.training import Muon

PARTICLES = 5
TICK = 0.001
SEEN_AT, TARGET_AT = 3100, 4100  # The steps of frames 30 and 40, counted from 0 with frame 0 at step 100.
SPLITS = {"train": 3000, "validation": 2000, "test": 2000}


class Runs(NamedTuple):
    positions: Tensor  # (runs, 5, 3)
    velocities: Tensor  # (runs, 5, 3)
    charges: Tensor  # (runs, 5, 1)
    target: Tensor  # (runs, 5, 3)


def simulate(runs: int, seed: int) -> Runs:
    # Runs lie along the last axis, where they vectorise.
    generator = torch.Generator().manual_seed(seed)
    positions, velocities = torch.randn(2, PARTICLES, 3, runs, generator=generator, dtype=torch.float64)
    velocities = 0.5 * velocities / velocities.norm(dim=1, keepdim=True)
    charges = torch.randn(PARTICLES, 1, runs, generator=generator, dtype=torch.float64).sign()
    i, j = torch.triu_indices(PARTICLES, PARTICLES, 1)
    incidence = (torch.eye(PARTICLES)[i] - torch.eye(PARTICLES)[j]).double()
    products = charges[i] * charges[j]
    for step in range(1, TARGET_AT + 1):
        offsets = torch.tensordot(incidence, positions, 1)
        pair_forces = offsets * (products * offsets.square().sum(1, keepdim=True).rsqrt() ** 3)
        velocities = velocities + TICK * torch.tensordot(incidence.T, pair_forces, 1).clamp(-100, 100)
        positions = positions + TICK * velocities
        if step == SEEN_AT:
            seen = positions, velocities, charges
    return Runs(*(part.movedim(-1, 0).float().contiguous() for part in (*seen, positions)))


class Network(nn.Module):
    """Bends each particle's straight path. With a `depth`, that many untied cells replace the fixed point.

    It is told no law of force. It does follow the task's symmetries: rotations, mirrors, shifts, a moving
    observer, the particles' order and a change of every charge's sign.
    """

    def __init__(self, depth: int | None = None, channels: int = 12, features: int = 16, hidden: int = 64):
        super().__init__()
        self.features = features
        self.times = nn.Parameter(torch.linspace(0, 1, channels))
        self.pairs = nn.Sequential(MLP(8, hidden, hidden, activated=True), nn.Linear(hidden, hidden))
        self.cells = nn.ModuleList(ParticleCell(channels, features, hidden) for _ in range(depth or 1))
        self.read = VectorLinear(channels, 1)
        stop = Stop(rtol=1e-3, max_steps=30, strict=False)
        self.layer = None if depth else ImplicitLayer(self.cells[0], backward=Neumann(1), stop=stop)

    def condition(self, positions: Tensor, velocities: Tensor, charges: Tensor) -> Condition:
        graph = neighbours(positions)
        relative = graph.offsets(torch.stack([positions, velocities], dim=-1))
        distance, speed = lengths(relative).unbind(-1)
        cosine = relative.prod(-1).sum(-1) / (distance * speed)
        sine = (1 - cosine.square()).clamp_min(1e-8).sqrt()
        sign, nearness = (graph.sent(charges) * graph.received(charges))[..., 0], 1 / (distance + 0.2)
        invariants = [sign, distance.log(), nearness, sign * nearness, speed, cosine, cosine * speed, sine]
        graph = graph.with_features(self.pairs(torch.stack(invariants, dim=-1)))
        straight_paths = positions[..., None] + velocities[..., None] * self.times
        return Condition(straight_paths, charges.new_zeros(*charges.shape[:2], self.features), graph)

    def forward(self, positions: Tensor, velocities: Tensor, charges: Tensor, stop: Stop | None = None):
        """The positions a unit of time later, and the solve behind them if there is one."""
        condition = self.condition(positions, velocities, charges)
        state, solution = (torch.zeros_like(condition.vectors), condition.scalars), None
        if self.layer is None:
            for cell in self.cells:
                state = cell(state, condition)
        else:
            solution = self.layer(state, condition, stop=stop, compact=not torch.is_grad_enabled())
            state = solution.value
        return positions + velocities + self.read(state[0])[..., 0], solution


def train(network: Network, runs: Runs, steps: int, batch: int = 100) -> None:
    matrices = {weight: None for weight in network.parameters() if weight.ndim == 2 and len(weight) > 1}
    optimisers = [
        Muon(list(matrices), lr=0.01, weight_decay=0.1),
        torch.optim.Adam([weight for weight in network.parameters() if weight not in matrices], lr=0.003),
    ]
    for step in range(steps):
        rows = torch.randint(len(runs.target), (batch,))
        *seen, target = (part[rows] for part in runs)
        forecast, solution = network(*seen, stop=Stop(max_steps=random.randint(1, 3), strict=False))
        # The squared error would spend the model on the few chaotic runs, which it can only memorise.
        loss = ((forecast - target).square().sum(-1) + 1e-4).sqrt().mean()
        if solution is not None:
            loss = loss + 0.1 * solution.residual_loss.mean()
        loss.backward()
        nn.utils.clip_grad_norm_(network.parameters(), 1.0, foreach=True)
        rate = min((step + 1) / min(50, steps / 10), 1 - step / steps)
        for optimiser in optimisers:
            optimiser.param_groups[0]["lr"] = rate * optimiser.defaults["lr"]
            optimiser.step()
            optimiser.zero_grad()


@torch.no_grad()
def score(network: Network, runs: Runs) -> tuple[float, str]:
    """The mean squared error, and a line that also gives its standard error and the share of converged solves."""
    forecast, solution = network(*runs[:3])
    errors = (forecast - runs.target).square().mean((1, 2))
    line = f"{errors.mean():.5f} +- {errors.std() / len(errors) ** 0.5:.5f}"
    if solution is not None:
        line += f", {solution.converged.float().mean():.1%} converged in a median of {solution.steps.median()} steps"
    return errors.mean().item(), line


def main(test: bool = False, steps: int = 1500, splits: dict[str, int] = SPLITS) -> dict[str, float]:
    """Train both models, and return their errors and that of straight paths on the last split scored."""
    data = {
        name: simulate(runs, seed)
        for seed, (name, runs) in enumerate(splits.items())
        if test or name != "test"
    }
    training, errors = data.pop("train"), {}
    for split, runs in data.items():
        errors["straight paths"] = (runs.positions + runs.velocities - runs.target).square().mean().item()
        print(f"straight paths, {split}: {errors['straight paths']:.5f}")
    for name, sizes in {"fixed point": {}, "stack": {"depth": 3, "hidden": 36}}.items():
        torch.manual_seed(0)
        random.seed(0)
        network, start = Network(**sizes), time.process_time()
        train(network, training, steps)
        parameters = sum(weight.numel() for weight in network.parameters())
        print(
            f"{name}: {parameters:,} parameters, {(time.process_time() - start) / 60:.1f} minutes of CPU time"
        )
        for split, runs in data.items():
            errors[name], line = score(network, runs)
            print(f"{name}, {split}: {line}", flush=True)
    return errors


if __name__ == "__main__":
    main(test=sys.argv[1:] == ["test"])
