"""States and inputs of several tensors, which take different paths when small and when large."""

from collections import namedtuple

import pytest
import torch

from implicitmotion import fixed_point
from implicitmotion.solvers import Anderson, Broyden, FixedPoint, Stop

Given = namedtuple("Given", "rates absent sources")


def cell(state, given):
    left, right = state
    return given.rates * left + given.sources["left"], -given.rates * right + given.sources["right"][0]


@pytest.mark.parametrize("solver", [FixedPoint(), FixedPoint(0.8), Anderson(), Broyden()])
@pytest.mark.parametrize("width", [3, 12_000])  # The wide batch becomes small as its samples leave.
def test_the_residual_and_the_answer_cover_every_part(solver, width):
    rates = torch.tensor([[0.0], [0.8], [0.3], [0.6]]) * torch.rand(width)
    left, right = torch.randn(4, width), 10 * torch.randn(4, width)
    given = Given(rates, None, {"left": left, "right": [right]})
    found = fixed_point(cell, (0 * left, 0 * right), given, solver=solver, stop=Stop(1e-4), compact=True)

    value, image = torch.cat(found.value, dim=1), torch.cat(cell(found.value, given), dim=1)
    residual = (image - value).norm(dim=1) / image.norm(dim=1)
    torch.testing.assert_close(found.residual, residual, rtol=1e-3, atol=1e-9)
    exact = torch.cat([left / (1 - rates), right / (1 + rates)], dim=1)
    assert ((value - exact).norm(dim=1) < 1e-3 * exact.norm(dim=1)).all()


def test_a_shared_tensor_deep_in_the_inputs_is_refused():
    given = Given(torch.zeros(4, 1), None, {"left": torch.zeros(4, 3), "right": [torch.zeros(3)]})
    with pytest.raises(ValueError, match=r"input 0 holds shape \(3,\)"):
        fixed_point(cell, (torch.zeros(4, 3),) * 2, given, compact=True)
