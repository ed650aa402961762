import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional as F
from torch.testing import assert_close

from implicitmotion.attention import ProgressiveDecoder, skeleton_stages
from tests.attention.skeletons import HAND, HUMANOID, QUADRUPED, forests


def build(skeleton, order="outward"):
    stages = skeleton_stages(skeleton, order)
    decoder = ProgressiveDecoder(skeleton, 6, 4, width=8, heads=2, stages=stages).double()
    return decoder, [torch.randn(2, len(skeleton), size, dtype=torch.float64) for size in (6, 8, 4)]


@pytest.mark.parametrize("order", ["outward", "inward"])
@pytest.mark.parametrize("skeleton", [HUMANOID, HAND, QUADRUPED], ids=["humanoid", "hand", "quadruped"])
def test_a_stages_output_reaches_every_later_stage_and_no_earlier_one(skeleton, order):
    decoder, inputs = build(skeleton, order)
    before = decoder(*inputs)
    count = len(decoder.stages)
    for disturbed in range(count):
        nudges = iter(torch.eye(count)[disturbed])
        with decoder.output.register_forward_hook(lambda _, __, out, nudges=nudges: out + next(nudges)):
            changed = (decoder(*inputs) != before).any(-1).any(0)
        assert changed.nonzero().flatten().tolist() == sorted(sum(decoder.stages[disturbed:], ()))


@given(forests(), st.sampled_from(["outward", "inward", "together"]))
def test_every_joint_is_decoded_once_and_returned_in_its_own_place(skeleton, order):
    decoder, inputs = build(skeleton, order)
    outputs = []
    decoder.output.register_forward_hook(lambda _, __, out: outputs.append(out))
    prediction = decoder(*inputs)
    assert sum(out.shape[1] for out in outputs) == len(skeleton)
    for stage, out in zip(decoder.stages, outputs, strict=True):
        assert torch.equal(prediction[:, stage], out)


def test_keeping_keys_and_values_equals_recomputing_the_whole_body_at_each_stage():
    decoder, (tokens, context, dynamics) = build(QUADRUPED)
    across = decoder.context_attention
    own = decoder.self_attention
    prediction = torch.zeros_like(dynamics)
    hidden = torch.full((len(QUADRUPED),), -torch.inf)

    def norm(x):
        return F.layer_norm(x, (8,))

    for stage in map(list, decoder.stages):
        hidden[stage] = 0
        x = decoder.embedding(tokens) + context + decoder.feedback(prediction)
        x = x + own.read(own.query(norm(x)), own.key_value(norm(x)), own.bias() + hidden)
        x = x + across.read(across.query(norm(x)), across.key_value(norm(context)), across.bias())
        x = x + decoder.dynamics(dynamics)
        prediction[:, stage] = decoder.output(x + decoder.feed_forward(norm(x)))[:, stage]
    assert_close(decoder(tokens, context, dynamics), prediction)


@pytest.mark.parametrize("stages", [[range(11)], [range(12), [0]], [range(12), []]])
def test_stages_that_miss_or_repeat_a_joint_are_refused(stages):
    with pytest.raises(ValueError, match="0 to 11 exactly once"):
        ProgressiveDecoder(HAND, 6, 4, stages=stages)


def test_dynamics_are_never_silently_ignored_or_missing():
    decoder, (tokens, context, dynamics) = build(HAND)
    with pytest.raises(ValueError, match="pass the dictionary's output"):
        decoder(tokens, context)
    with pytest.raises(ValueError, match="pass no dynamics"):
        ProgressiveDecoder(HAND, 6, 4, width=8, dynamics=False)(tokens, context, dynamics)
