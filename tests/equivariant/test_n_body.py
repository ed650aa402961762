import pytest
import torch
from scipy.integrate import solve_ivp

from examples import n_body
from implicitmotion.testing import assert_equivariant, randomize_weights


def test_the_simulation_follows_coulombs_law():
    runs = n_body.simulate(5, seed=0)

    def error(positions, velocities, charges, target):
        def slope(_, state):
            x, v = torch.from_numpy(state).view(2, 5, 3)
            offsets = x[:, None] - x
            cubes = (offsets.norm(dim=-1) + torch.eye(5)) ** 3
            return torch.cat([v, ((charges * charges.T / cubes)[..., None] * offsets).sum(1)]).flatten()

        end = solve_ivp(slope, (0, 1), torch.cat([positions, velocities]).flatten(), rtol=1e-7).y[:15, -1]
        return (torch.from_numpy(end).view(5, 3) - target).norm() / (positions + velocities - target).norm()

    # The median, because a close encounter makes a run chaotic.
    assert torch.stack([error(*run) for run in zip(*runs, strict=True)]).median() < 0.01


@pytest.mark.parametrize("depth", [None, 2])
def test_the_network_follows_the_tasks_symmetries(depth):
    network = randomize_weights(n_body.Network(depth, 4, 4, 8)).double()
    positions, velocities, charges = *torch.randn(2, 2, 5, 3).double(), torch.randn(2, 5, 1).double().sign()
    forecast = lambda *seen: network(*seen)[0]  # noqa: E731
    kinds = "positions", "directions", "scalars"
    assert_equivariant(forecast, positions, velocities, charges, takes=kinds, permute=1)
    torch.testing.assert_close(
        forecast(positions, velocities + 1, -charges), forecast(positions, velocities, charges) + 1
    )


def test_both_models_learn_to_beat_straight_paths():
    errors = n_body.main(steps=100, splits={"train": 200, "validation": 100})
    assert max(errors["fixed point"], errors["stack"]) < 0.5 * errors["straight paths"]
