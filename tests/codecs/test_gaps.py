import numpy as np
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from implicitmotion.codecs import fill_gaps


def with_gaps(seed, share):
    generator = torch.Generator().manual_seed(seed)
    motion = torch.randn(3, 9, 4, 3, dtype=torch.float64, generator=generator)
    lost = torch.rand(3, 9, 4, generator=generator) < share
    lost[:, 4, 0] = False
    return motion.masked_fill(lost[..., None], torch.nan), ~lost


@settings(max_examples=20, derandomize=True, deadline=None)
@given(st.integers(0, 1000), st.floats(0, 0.95))
def test_gaps_between_sightings_are_numpys_interpolation(seed, share):
    history, seen = with_gaps(seed, share)
    filled, reported = fill_gaps(history)
    assert torch.equal(reported, seen)
    assert filled.isfinite().all()
    assert torch.equal(filled[seen], history[seen])
    for window, joint in seen.any(1).nonzero().tolist():
        times = seen[window, :, joint].nonzero()[:, 0].numpy()
        inside = np.arange(times[0], times[-1] + 1)
        expected = np.interp(inside, times, history[window, times, joint, 0])
        np.testing.assert_allclose(filled[window, inside, joint, 0], expected, atol=1e-12)


@settings(max_examples=20, derandomize=True, deadline=None)
@given(st.integers(0, 1000), st.floats(0, 0.95))
def test_filling_follows_any_affine_map(seed, share):
    history, _ = with_gaps(seed, share)
    matrix, shift = torch.randn(4, 3, generator=torch.Generator().manual_seed(seed)).double().split([3, 1])
    torch.testing.assert_close(fill_gaps(history @ matrix + shift)[0], fill_gaps(history)[0] @ matrix + shift)


def test_a_lost_joint_coasts_three_frames_and_one_never_seen_joins_the_mean():
    history = torch.full((1, 12, 3, 3), torch.nan)
    history[0, 5, 0], history[0, 7, 0], history[0, 2, 1] = 10, 14, 2
    history[0, 3, 2, 0] = 99  # One coordinate alone is no sighting.
    filled = fill_gaps(history)[0][0, :, :, 0]
    assert filled[:, 0].tolist() == [4, 4, 4, 6, 8, 10, 12, 14, 16, 18, 20, 20]
    assert filled[:, 1].tolist() == [2] * 12
    assert torch.equal(filled[:, 2], filled[:, :2].mean(1))
