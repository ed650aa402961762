import scipy.optimize
import torch

from examples import plug_and_play, sinkhorn, tune_through_argmin
from tests.solvers.problems import assert_near


def test_tuned_penalties_beat_the_best_single_one():
    tuned, single = tune_through_argmin.main(steps=20)
    assert tuned < 0.9 * single


def test_sinkhorn_matches_unrolled_scaling_and_nears_the_best_assignment():
    cost, weights = torch.rand(2, 6, 9, dtype=torch.float64, requires_grad=True), torch.randn(2, 6, 9)
    expected = (-cost / 0.1).exp()
    for _ in range(300):
        expected = expected / (9 * expected.sum(dim=1, keepdim=True))
        expected = expected / (6 * expected.sum(dim=2, keepdim=True))
    plans = sinkhorn.transport_plan(cost), expected
    assert_near(*plans, 1e-3)
    assert_near(*(torch.autograd.grad((plan * weights).sum(), cost)[0] for plan in plans), 2e-3)

    square = cost[:1, :, :6].detach()
    best = square[0][scipy.optimize.linear_sum_assignment(square[0].numpy())].mean()
    assert best - 1e-3 < (sinkhorn.transport_plan(square, blur=0.05) * square).sum() < best + 0.05


def test_the_cloud_moves_on_to_the_ring():
    before, after = sinkhorn.main(steps=12, points=16)
    assert after < 0.1 * before


def test_training_improves_a_reconstruction_that_beats_zero_filling():
    (untrained, _), (trained, zero_filled) = (plug_and_play.main(steps, size=16) for steps in (0, 12))
    assert trained < 0.95 * untrained
    assert trained < 0.8 * zero_filled
