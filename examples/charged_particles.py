"""An implicit layer on irreps, for simulated charged particles (synthetic data).

One model forecasts where the particles will be. Another learns their energy from forces alone: a force is
a derivative through the fixed point, so training on it needs `IFT(order=2)`.

    python examples/charged_particles.py
"""

import torch
from e3nn import o3
from torch import nn

from implicitmotion import ImplicitLayer
from implicitmotion.backward import IFT
from implicitmotion.equivariant.irreps import IrrepsCell, from_irreps, state_irreps, to_irreps
from implicitmotion.solvers import Anderson, Stop

HORIZON = 1.0
TIME_STEPS = 50


def coulomb_forces(positions, charges):
    """The forces (B, N, 3) of the softened potential q_i q_j / sqrt(r^2 + 1/2)."""
    offsets = positions[:, :, None] - positions[:, None]
    strengths = charges * charges.mT / (offsets.square().sum(-1) + 0.5) ** 1.5
    return (strengths[..., None] * offsets).sum(2)


def draw_systems(count, particles=5):
    positions, velocities = torch.randn(2, count, particles, 3)
    return positions, 0.5 * velocities, torch.randn(count, particles, 1).sign()


def simulate(positions, velocities, charges):
    """The positions after HORIZON, by leapfrog."""
    tick = HORIZON / TIME_STEPS
    for _ in range(TIME_STEPS):
        positions = positions + tick / 2 * velocities
        velocities = velocities + tick * coulomb_forces(positions, charges)
        positions = positions + tick / 2 * velocities
    return positions


class ParticleNetwork(nn.Module):
    """Takes each particle's position, velocity and charge to a vector and a scalar."""

    def __init__(self, irreps, backward):
        super().__init__()
        self.embed = o3.Linear(state_irreps(1, 1), irreps, biases=True)
        self.cell = IrrepsCell(irreps, lmax=2, edge_features=1)
        self.layer = ImplicitLayer(self.cell, solver=Anderson(), backward=backward, stop=Stop(rtol=1e-3))
        self.read = o3.Linear(irreps, state_irreps(1, 1))

    def forward(self, positions, velocities, charges):
        injected = self.embed(to_irreps(velocities[..., None], charges))
        edges = self.cell.edges(positions, (charges * charges.mT)[..., None])
        solution = self.layer(torch.zeros_like(injected), injected, edges)
        return from_irreps(self.read(solution.value), self.read.irreps_out)

    def forecast(self, positions, velocities, charges):
        bend, _ = self(positions, velocities, charges)
        return positions + HORIZON * velocities + bend[..., 0]

    def forces(self, positions, velocities, charges):
        """Minus the gradient of the learned energy, which does not depend on the velocities."""
        positions = positions.detach().requires_grad_()
        _, energies = self(positions, torch.zeros_like(velocities), charges)
        return -torch.autograd.grad(energies.sum(), positions, create_graph=True)[0]


def distance(prediction, truth):
    return (prediction - truth).norm(dim=-1).mean()


def train(network, predict, truth, steps, batch):
    optimiser = torch.optim.Adam(network.parameters(), lr=0.02)
    schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1.0, 0.0, steps)
    for _ in range(steps):
        systems = draw_systems(batch)
        optimiser.zero_grad()
        distance(predict(*systems), truth(*systems)).backward()
        nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        optimiser.step()
        schedule.step()


def true_forces(positions, velocities, charges):
    return coulomb_forces(positions, charges)


def main(steps=100, batch=16, irreps="8x0e + 4x1o + 2x2e"):
    """Train both models; return each one's error on unseen systems as a share of its baseline's."""
    torch.manual_seed(0)
    positions, velocities, _ = unseen = draw_systems(8 * batch)
    forecaster, potential = ParticleNetwork(irreps, IFT()), ParticleNetwork(irreps, IFT(order=2))
    shares = []
    for task, network, predict, truth, baseline, guess in [
        (
            "Positions",
            forecaster,
            forecaster.forecast,
            simulate,
            "no force",
            positions + HORIZON * velocities,
        ),
        ("Forces", potential, potential.forces, true_forces, "zero", torch.zeros_like(positions)),
    ]:
        train(network, predict, truth, steps, batch)
        error, baseline_error = (distance(each, truth(*unseen)).item() for each in (predict(*unseen), guess))
        print(f"{task} (synthetic): error {error:.3f}, against {baseline_error:.3f} for {baseline}")
        shares.append(error / baseline_error)
    return shares


if __name__ == "__main__":
    main()
