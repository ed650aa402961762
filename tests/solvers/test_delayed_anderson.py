import pytest
import torch

from implicitmotion import fixed_point
from implicitmotion.solvers import Anderson, FixedPoint, Stop


@pytest.mark.parametrize("compact", [False, True])
def test_easy_samples_take_plain_steps_and_hard_ones_are_accelerated(compact):
    rates = torch.tensor([[0.01], [-0.999], [0.1], [0.999]], dtype=torch.float64)

    def solve(solver):
        start, stop = torch.zeros_like(rates), Stop(rtol=1e-6, max_steps=20, strict=False)
        return fixed_point(lambda z, a: a * z + 1, start, rates, solver=solver, stop=stop, compact=compact)

    plain, delayed = solve(FixedPoint()), solve(Anderson(delay=8))
    assert plain.converged.tolist() == [True, False, True, False]
    assert delayed.converged.all()
    assert delayed.steps[::2].equal(plain.steps[::2])
    torch.testing.assert_close(delayed.value, 1 / (1 - rates), rtol=2e-3, atol=0)
