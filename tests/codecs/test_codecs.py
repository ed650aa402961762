import numpy as np
import pytest
import scipy.fft
import torch
from hypothesis import given

from implicitmotion.codecs import DCT, BodyFrame, decompose, pad_last_pose
from implicitmotion.testing import assert_equivariant, isometries, motions


@pytest.mark.parametrize(("frames", "kept"), [(1, None), (10, None), (35, 12)])
def test_dct_equals_scipys_even_after_a_lossy_cast(frames, kept):
    x = torch.randn(2, frames, 4, 3, dtype=torch.float64)
    dct = DCT(frames, kept).half().double()
    expected = scipy.fft.dct(x.numpy(), norm="ortho", axis=1)[:, :kept]
    np.testing.assert_allclose(dct.encode(x), expected, atol=1e-13)
    np.testing.assert_allclose(
        dct.decode(dct.encode(x)), scipy.fft.idct(expected, n=frames, norm="ortho", axis=1), atol=1e-13
    )


def test_dct_names_a_wrong_length():
    with pytest.raises(ValueError, match="expected 10 frames"):
        DCT(10).encode(torch.zeros(2, 9, 4, 3))
    with pytest.raises(ValueError, match="not 11"):
        DCT(10, 11)


def test_padding_equals_numpys():
    x = torch.randn(2, 5, 4, 3)
    np.testing.assert_array_equal(pad_last_pose(x, 3), np.pad(x, [(0, 0), (0, 3), (0, 0), (0, 0)], "edge"))


def test_a_circle_has_constant_speed_and_turn():
    angle = 0.3 * torch.arange(8, dtype=torch.float64)
    circle = 2 * torch.stack([angle.cos(), angle.sin(), 0 * angle], -1).view(1, 8, 1, 3)
    _, rho, delta = decompose(circle)
    np.testing.assert_allclose(rho, 4 * np.sin(0.15))
    np.testing.assert_allclose(delta, np.cos(0.3), rtol=1e-6)


def test_decomposition_has_finite_gradients_at_rest():
    still = torch.ones(1, 5, 2, 3, requires_grad=True)
    invariants = decompose(still).invariants
    invariants.sum().backward()
    assert not invariants.any()
    assert still.grad.isfinite().all()


@given(motions(6, 4), isometries())
def test_codecs_follow_isometries(motion, move):
    dct, kinds = DCT(9, 5), ("directions", "scalars", "scalars")
    assert_equivariant(lambda x: dct.decode(dct.encode(pad_last_pose(x, 3))), motion, under=move)
    assert_equivariant(lambda x: decompose(x, softening=1e-4), motion, returns=kinds, under=move, atol=1e-8)
    assert_equivariant(
        lambda x: BodyFrame.of(x).encode(x), motion, returns="directions", under=move, atol=1e-8
    )


def test_body_frame_gives_unit_size_and_survives_a_single_point():
    x = 50 * torch.randn(3, 4, 6, 3) + 7
    last = BodyFrame.of(x).encode(x)[:, -1]
    torch.testing.assert_close(last.square().sum(-1).mean(-1), torch.ones(3))
    for point in (torch.full((1, 4, 6, 3), 0.1), torch.randn(1, 4, 1, 3)):
        frame = BodyFrame.of(point)
        torch.testing.assert_close(frame.decode(frame.encode(point)), point)
