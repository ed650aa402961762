import pytest
import torch
from scipy.sparse.csgraph import shortest_path
from torch import nn
from torch.testing import assert_close

from implicitmotion.attention import JointAttention, JointEncoder
from implicitmotion.attention.bones import bones_between, parent_matrix
from tests.attention.skeletons import HAND, QUADRUPED, from_chains


def test_attention_equals_torchs_multihead_module():
    ours = JointAttention(HAND, width=16, heads=4)
    theirs = nn.MultiheadAttention(16, 4, bias=False, batch_first=True)
    theirs.in_proj_weight.data = torch.cat([ours.query.weight, ours.key_value.weight])
    theirs.out_proj.weight.data = ours.merge.weight
    x = torch.randn(3, len(HAND), 16)
    assert_close(ours(x), theirs(x, x, x, attn_mask=ours.bias()[0].repeat(3, 1, 1))[0])


@pytest.mark.parametrize("skeleton", [QUADRUPED, from_chains("a b c", "d e")])
def test_bone_counts_equal_scipys_shortest_paths(skeleton):
    expected = torch.from_numpy(shortest_path(parent_matrix(skeleton).numpy(), directed=False))
    assert_close(bones_between(skeleton, limit=5), expected.clamp(max=5).float())


def test_a_context_draws_on_every_joint_of_its_own_sample_only():
    tokens = torch.randn(2, len(HAND), 6, requires_grad=True)
    JointEncoder(HAND, features=6, width=16)(tokens)[0, -1].square().sum().backward()
    assert tokens.grad[0].norm(dim=-1).min() > 0
    assert not tokens.grad[1].any()


def test_bad_sizes_are_explained():
    with pytest.raises(ValueError, match="multiple of heads, got 10 and 4"):
        JointEncoder(HAND, features=6, width=10)
    with pytest.raises(ValueError, match=r"\(batch, 12 joints, 6\), got \(2, 1, 6\)"):
        JointEncoder(HAND, features=6)(torch.zeros(2, 1, 6))
