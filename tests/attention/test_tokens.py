import pytest
import scipy.fft
import torch
from torch.testing import assert_close

from implicitmotion.attention import TrajectoryTokens


def test_a_token_is_the_scaled_dct_of_the_padded_history():
    codec = TrajectoryTokens(past=4, future=6, coefficients=5)
    history = torch.randn(2, 4, 7, 3, dtype=torch.float64)
    padded = (history - history[:, -1:])[:, [0, 1, 2] + [3] * 7]
    coefficients = torch.from_numpy(scipy.fft.dct(padded.numpy(), axis=1, norm="ortho"))[:, :5]
    expected = coefficients.permute(0, 2, 3, 1) * torch.arange(1, 6) / (0.5 * codec.history_unit)
    assert_close(codec.encode(history, 0.5), torch.cat([expected.flatten(2), 3 * history[:, -1]], dim=-1))


@pytest.mark.parametrize(("past", "future"), [(2, 1), (10, 25), (50, 10)])
def test_steady_movement_at_the_typical_speed_has_size_one(past, future):
    history = 0.02 * torch.arange(float(past)).view(1, -1, 1, 1).expand(-1, -1, 1, 3)
    movement = TrajectoryTokens(past, future).encode(history, 0.02)[..., :-3]
    assert movement.square().mean().item() == pytest.approx(1, rel=1e-3)


def test_with_every_coefficient_the_dct_of_the_true_change_decodes_to_the_future():
    codec = TrajectoryTokens(past=4, future=6, coefficients=10)
    history, future = torch.randn(2, 10, 7, 3, dtype=torch.float64).split([4, 6], dim=1)
    change = torch.cat([0 * history, future - history[:, -1:]], dim=1).permute(0, 2, 3, 1)
    coefficients = torch.from_numpy(scipy.fft.dct(change.numpy(), norm="ortho")) * torch.arange(1, 11)
    residual = coefficients[..., 1:].flatten(2) / (0.1 * codec.residual_unit)
    assert_close(codec.decode(residual, history, 0.1), future)


def test_autocast_does_not_round_the_trajectories():
    codec = TrajectoryTokens(past=4, future=6)
    history, residual = torch.randn(2, 4, 7, 3), torch.randn(2, 7, codec.residual_features)
    expected = codec.encode(history, 0.1), codec.decode(residual, history, 0.1)
    with torch.autocast("cpu", torch.bfloat16):
        assert_close((codec.encode(history, 0.1), codec.decode(residual, history, 0.1)), expected)


def test_bad_sizes_are_explained():
    with pytest.raises(ValueError, match="2 DCT coefficients or more, got 1"):
        TrajectoryTokens(4, 6, coefficients=1)
    with pytest.raises(ValueError, match=r"\(batch, 4, joints, 3\), got \(2, 5, 7, 3\)"):
        TrajectoryTokens(4, 6).encode(torch.zeros(2, 5, 7, 3), 0.1)
