"""The shipped blocks against the papers' equations, written out literally."""

import pytest
import scipy.fft
import torch
from torch.testing import assert_close

from benchmarks import literal
from implicitmotion.equivariant import (
    MLP,
    Condition,
    DCTDecoder,
    DCTEncoder,
    EqMotionCell,
    EqMotionLayer,
    Injection,
    InteractionGraph,
    VectorLinear,
    first_guess,
    pairs,
)
from implicitmotion.testing import randomize_weights

C, D = 6, 8


def leaves(joints, dtype=torch.float64):
    vectors, scalars = (3, joints, 3, C), (3, joints, D)
    shapes = [vectors, scalars, vectors, scalars, (3, joints, joints, 4), vectors]
    return [torch.randn(shape, dtype=dtype, requires_grad=True) for shape in shapes]


def assert_same_values_and_gradients(block, oracle, arguments, inputs):
    results = []
    for outputs in (block(*arguments), oracle(block, *arguments)):
        flat = torch.cat([output.flatten() for output in outputs])
        loss = flat @ torch.arange(len(flat), dtype=flat.dtype).sin()
        results.append((flat, torch.autograd.grad(loss, [*inputs, *block.parameters()], allow_unused=True)))
    assert_close(*results, rtol=1e-9, atol=1e-10)


@pytest.mark.parametrize("pairs_in_cache", [1, 10**6], ids=["chunked", "whole"])
@pytest.mark.parametrize(("joints", "update_scalars"), [(2, True), (7, True), (6, False)])
def test_layer_equals_the_literal_one(joints, update_scalars, pairs_in_cache, monkeypatch):
    monkeypatch.setattr(pairs, "PAIRS_IN_CACHE", pairs_in_cache)
    layer = randomize_weights(EqMotionLayer(joints, C, D, update_scalars=update_scalars), 2).double()
    inputs = leaves(joints)
    assert_same_values_and_gradients(layer, literal.layer, (inputs[:2], Condition(*inputs[2:])), inputs)


@pytest.mark.parametrize(("bfloat16", "tolerance"), [(False, 1e-5), (True, 2e-2)])
def test_layer_is_as_close_to_the_literal_one_as_its_precision_allows(bfloat16, tolerance):
    layer = randomize_weights(EqMotionLayer(25, C, D))
    inputs = leaves(25, torch.float32)
    arguments = (inputs[:2], Condition(*inputs[2:]))
    with torch.no_grad(), torch.autocast("cpu", enabled=bfloat16):
        results = layer(*arguments)
    for result, expected in zip(results, literal.layer(layer, *arguments), strict=True):
        assert (result - expected).norm() < tolerance * expected.norm()


def test_forward_derivatives_survive_no_grad_at_the_size_where_kernels_fuse():
    mlp, (x, tangent) = MLP(64, 64, 64, activated=True), torch.randn(2, 2048, 64)
    expected = torch.func.jvp(lambda x: literal.activated_mlp(mlp, x), (x,), (tangent,))
    with torch.no_grad():
        assert_close(torch.func.jvp(mlp, (x,), (tangent,)), expected)
        assert_close(mlp(x), expected[0])


def test_injection_equals_the_literal_one():
    inputs = leaves(5)
    arguments = (inputs[:2], Condition(*inputs[2:]))
    assert_same_values_and_gradients(Injection(C, D).double(), literal.injection, arguments, inputs)


def test_cell_cannot_inflate_its_scalars_to_shrink_the_relative_residual():
    cell, inputs = EqMotionCell(4, C, D), leaves(4, torch.float32)
    torch.nn.init.constant_(cell.layer.messages.node.second.bias, 1000)
    assert cell(inputs[:2], Condition(*inputs[2:]))[1].square().mean() < 1.001


def test_graph_equals_the_literal_one():
    graph, state = randomize_weights(InteractionGraph(5, C, D), 2).double(), leaves(5)[:2]
    assert_same_values_and_gradients(graph, literal.graph, state, state)


@pytest.mark.parametrize("geometric", [True, False])
@pytest.mark.parametrize("pattern", [True, False])
def test_each_injection_switch_hides_its_part_of_the_condition(geometric, pattern):
    injection, inputs = Injection(C, D, geometric=geometric, pattern=pattern).double(), leaves(4)
    one, other = (injection(inputs[:2], Condition(*source[2:])) for source in (inputs, leaves(4)))
    assert [not torch.equal(a, b) for a, b in zip(one, other, strict=True)] == [geometric, pattern]


@pytest.mark.parametrize("joints", [1, 4])
def test_coincident_joints_have_finite_gradients(joints):
    layer, inputs = EqMotionLayer(joints, C, D), leaves(joints, torch.float32)
    vectors = torch.zeros_like(inputs[0], requires_grad=True)
    sum(part.sum() for part in layer((vectors, inputs[1]), Condition(*inputs[2:]))).backward()
    assert all(tensor.grad.isfinite().all() for tensor in [vectors, *layer.parameters()])


def test_first_guess_is_the_last_pose_in_every_channel():
    history = torch.randn(2, 5, 4, 3)
    vectors, scalars = first_guess(history, C, D)
    assert all(torch.equal(channel, history[:, -1]) for channel in vectors.unbind(-1))
    assert torch.equal(scalars, torch.zeros(2, 4, D))


def test_encoder_maps_the_dct_of_positions_and_velocities():
    encoder, history = DCTEncoder(4, 5, C, D), torch.randn(2, 5, 4, 3)
    condition = encoder(history, torch.tensor(0.5))
    for result, linear, signal in [
        (condition.vectors, encoder.positions, history),
        (condition.velocities, encoder.velocities, history.diff(dim=1) / 0.5),
    ]:
        coefficients = torch.tensor(scipy.fft.dct(signal.numpy(), axis=1, norm="ortho"))
        assert_close(result, torch.einsum("btjx,ct->bjxc", coefficients, linear.weight))


def test_decoder_inverts_the_dct_of_a_centred_map():
    vectors, history, speed = torch.randn(2, 4, 3, C), torch.randn(2, 5, 4, 3), torch.tensor(0.1)
    decoder = DCTDecoder(C, 7, from_last_pose=False).requires_grad_(False)
    coefficients = literal.mix(decoder.coefficients, vectors - literal.bar(vectors)) + literal.bar(vectors)
    expected = torch.tensor(scipy.fft.idct(coefficients.numpy(), norm="ortho")).movedim(-1, 1)
    assert_close(decoder((vectors, None), None, history, speed), expected)
    decoder.from_last_pose = True
    assert_close(decoder((vectors, None), None, history, speed), history[:, -1:] + 0.7 * expected)


def test_mistakes_are_explained():
    with pytest.raises(ValueError, match="channels last"):
        VectorLinear(3, 4)(torch.randn(2, 5, 8, 3))
    with pytest.raises(ValueError, match="past >= 3"):
        DCTEncoder(4, 2, C, D)
    inputs = leaves(4, torch.float32)
    with pytest.raises(ValueError, match="3 joints"):
        EqMotionLayer(3, C, D)(inputs[:2], Condition(*inputs[2:]))
