import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from implicitmotion.attention import MotionDictionary


@given(st.sampled_from([0.0, 1e-6, 1.0, 1e6]), st.integers(2, 9))
def test_weights_are_positive_and_sum_to_one(scale, entries):
    weights = MotionDictionary(3, 6, 4, entries=entries).weights(scale * torch.randn(5, 3, 6))
    assert weights.shape == (5, 3, entries)
    assert weights.min() > 0
    assert_close(weights.sum(-1), torch.ones(5, 3))


def test_each_joint_reads_its_own_entries_by_cosine_similarity():
    dictionary = MotionDictionary(3, 6, 4, entries=7).double()
    tokens = torch.randn(5, 3, 6, dtype=torch.float64)
    weights = (10 * torch.cosine_similarity(tokens[:, :, None], dictionary.keys, dim=-1)).softmax(-1)
    assert_close(dictionary.weights(tokens), weights)
    assert_close(dictionary(tokens), torch.einsum("bjn,jnv->bjv", weights, dictionary.values))


def test_bad_sizes_are_explained():
    with pytest.raises(ValueError, match="2 entries or more"):
        MotionDictionary(3, 6, 4, entries=1)
    with pytest.raises(ValueError, match=r"3 joints, 6\), got \(5, 1, 6\)"):
        MotionDictionary(3, 6, 4)(torch.zeros(5, 1, 6))
