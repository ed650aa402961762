"""Either encoder works with either cell and either decoder."""

import pytest
import torch
from torch.testing import assert_close

from implicitmotion import equivariant as blocks
from implicitmotion import fixed_point
from implicitmotion.codecs import BodyFrame
from implicitmotion.solvers import Stop
from implicitmotion.testing import assert_equivariant

T, C, D, FUTURE = 5, 8, 16, 6
SPEED = torch.tensor(0.05)
ENCODERS = {
    "dct": lambda joints: blocks.DCTEncoder(joints, T, C, D),
    "kinematic": lambda joints: blocks.KinematicEncoder(range(-1, joints - 1), T, C, D),
}
CELLS = {
    "eqmotion": lambda joints: blocks.EqMotionCell(joints, C, D),
    "gated": lambda _: blocks.GatedCell(C, D),
}
DECODERS = {
    "dct": lambda: blocks.DCTDecoder(C, FUTURE),
    "velocity": lambda: blocks.VelocityDecoder(C, D, FUTURE),
}


def walk(joints):
    return torch.randn(2, 1, joints, 3) + 0.05 * torch.randn(2, T, joints, 3).cumsum(1)


@pytest.mark.parametrize("decoder", DECODERS)
@pytest.mark.parametrize("cell", CELLS)
@pytest.mark.parametrize("encoder", ENCODERS)
@pytest.mark.parametrize("joints", [3, 40])
def test_any_assembly_converges_is_equivariant_and_trains_every_parameter(joints, encoder, cell, decoder):
    parts = torch.nn.ModuleList([ENCODERS[encoder](joints), CELLS[cell](joints), DECODERS[decoder]()])
    encoder, cell, decoder = parts

    def forecast(history):
        frame = BodyFrame.of(history)
        centred = frame.encode(history)
        condition = encoder(centred, SPEED)
        start = torch.zeros_like(condition.vectors), torch.zeros_like(condition.scalars)
        solution = fixed_point(cell, start, condition, stop=Stop(max_steps=30))
        return frame.decode(decoder(solution.value, condition, centred, SPEED))

    forecast(walk(joints)).square().sum().backward()
    assert [name for name, weight in parts.named_parameters() if not weight.grad.any()] == []
    with torch.no_grad():
        assert_equivariant(forecast, walk(joints))


@pytest.mark.parametrize("joints", [3, 4, 8])
def test_a_graph_keeps_its_pairs_in_either_form_even_where_its_shape_is_a_cube(joints):
    paper = ENCODERS["dct"](joints)(walk(joints), SPEED)
    assert paper.categories() is paper.graph
    assert_close(paper.weights()[:, :, 1, 2], paper.graph[:, 1, 2] * 4 / joints)
    for heads in (4, 8):
        fast = blocks.KinematicEncoder(range(-1, joints - 1), T, C, D, heads=heads)(walk(joints), SPEED)
        assert fast.weights() is fast.graph
        assert_close(fast.categories()[:, 1, 2], fast.graph[:, :, 1, 2].softmax(-1))


def test_widths_that_the_heads_cannot_share_are_explained():
    condition = blocks.DCTEncoder(5, T, 6, D)(walk(5), SPEED)
    with pytest.raises(ValueError, match="multiple of 4"):
        blocks.GatedCell(6, D)(condition[:2], condition)
