import pytest
import torch

from implicitmotion import fixed_point
from implicitmotion.solvers import Anderson, FixedPoint, Stop


@pytest.mark.parametrize("compact", [False, True])
def test_easy_samples_take_plain_steps_and_hard_ones_are_accelerated(compact):
    rates = torch.tensor([[0.01], [-0.999], [0.1], [0.999]], dtype=torch.float64)

    def solve(solver):
        start, stop = torch.zeros_like(rates), Stop(rtol=1e-6, max_steps=20, strict=False, check_every=1)
        return fixed_point(lambda z, a: a * z + 1, start, rates, solver=solver, stop=stop, compact=compact)

    plain, delayed = solve(FixedPoint()), solve(Anderson(delay=8))
    assert plain.converged.tolist() == [True, False, True, False]
    assert delayed.converged.all()
    assert delayed.steps[::2].equal(plain.steps[::2])
    torch.testing.assert_close(delayed.value, 1 / (1 - rates), rtol=2e-3, atol=0)


@pytest.mark.parametrize(("memory", "period"), [(6, 1), (6, 3), (5, 3), (2, 4), (4, 4), (1, 1), (1, 3)])
def test_mixing_follows_the_textbook_least_squares(memory, period):
    matrix, source = torch.randn(30, 30, dtype=torch.float64) / 7, torch.randn(30, dtype=torch.float64)
    seen = []

    def f(z):
        seen.append(z[0])
        return z @ matrix + source

    solver, stop = Anderson(memory, ridge=1e-14, period=period), Stop(0.0, max_steps=15, strict=False)
    with torch.no_grad():
        fixed_point(f, torch.zeros_like(source)[None], solver=solver, stop=stop)

    points = [torch.zeros_like(source)]
    for step in range(14):
        recent = torch.stack(points[-memory - 1 :])
        if period > memory:  # The oldest change reaches back to the last mixture.
            recent[0] = points[max(step - period, 0)]
        images = recent @ matrix + source
        residuals, following = images - recent, images[-1]
        if step and (step + 1) % period == 0:
            weights = torch.linalg.lstsq(residuals.diff(dim=0).T, residuals[-1]).solution
            following = following - weights @ images.diff(dim=0)
        points.append(following)
    torch.testing.assert_close(torch.stack(seen), torch.stack(points))


@pytest.mark.parametrize("compact", [False, True])
@pytest.mark.parametrize("check_every", [1, 3])
def test_samples_of_any_scales_in_one_batch_take_the_same_path(compact, check_every):
    scales = 2.0 ** torch.tensor([[0.0], [-100.0], [-19.0], [-24.0], [36.0], [100.0]])
    rates, stop = torch.linspace(-0.9, 0.98, 16), Stop(check_every=check_every)
    sources = torch.cat([scales.expand(-1, 16), torch.eye(16)[7:8]])  # The last one leaves early.
    found = fixed_point(lambda z, x: rates * z + x, 0 * sources, sources, stop=stop, compact=compact)
    assert found.steps[:6].unique().numel() == 1
    torch.testing.assert_close(found.value[:6] / scales, found.value[:1].expand(6, -1), rtol=1e-4, atol=0)


def test_an_oscillating_sample_is_solved_and_leaves_its_neighbour_alone():
    rates = torch.tensor([[-50.0], [0.5]], dtype=torch.float64)
    together, alone = (fixed_point(lambda z, a: a * z + 1, 0 * given, given) for given in (rates, rates[1:]))
    torch.testing.assert_close(together.value, 1 / (1 - rates), rtol=1e-4, atol=0)
    assert together.steps[1] == alone.steps
