import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn import functional

from implicitmotion.backward import IFT, Unrolled
from implicitmotion.layers import MonotoneConv, MonotoneLinear
from implicitmotion.solvers import Anderson, Broyden, FixedPoint, Stop
from tests.solvers.problems import assert_near

LAYERS = {
    "dense": (lambda **options: MonotoneLinear(5, **options), (3, 5)),
    "line": (lambda **options: MonotoneConv(2, (4,), **options), (3, 2, 3)),
    "image": (lambda **options: MonotoneConv(2, 3, **options), (2, 2, 4, 5)),
}
every_layer = pytest.mark.parametrize(("build", "shape"), LAYERS.values(), ids=LAYERS)
PATTERNS = [torch.randn_like, torch.ones_like, torch.zeros_like, lambda w: torch.randn_like(w).relu() ** 8]
sizes = st.sampled_from([1e-8, 1, 1e8])
weights = st.tuples(st.sampled_from(PATTERNS), st.sampled_from([1e-20, 1e-3, 0.3, 1, 3, 1e3, 1e15]))


@every_layer
@settings(max_examples=25)
@given(a=weights, b=weights, seed=st.integers(0, 999), size=sizes, start=sizes)
def test_no_weights_or_start_stop_it_converging(build, shape, a, b, seed, size, start):
    torch.manual_seed(seed)
    layer, x = build(), (size * torch.randn(shape)).requires_grad_()
    with torch.no_grad():
        for weight, (pattern, scale) in ((layer.a, a), (layer.b, b)):
            weight.copy_(scale * pattern(weight))
    z = layer(start * torch.randn(shape), x).value  # Both solves are strict.
    assert (z - torch.relu(layer.multiply(z) + x)).norm() < 5e-3 * x.norm()
    z.sum().backward()
    assert all(tensor.grad.isfinite().all() for tensor in (x, layer.a, layer.b))

    operator = torch.eye(x.numel()) - torch.func.jacrev(layer.multiply)(x).detach().view(x.numel(), -1)
    assert torch.linalg.eigvalsh(operator + operator.T)[0] / 2 > 0.999 * layer.margin
    assert torch.linalg.matrix_norm(operator, 2) < 1.001 * layer.lipschitz


def test_the_weights_act_as_the_papers_convolutions():
    layer, z = MonotoneConv(3, 3, lipschitz=100), torch.randn(2, 3, 6, 5)

    def convolve(kernel, z):
        return functional.conv2d(functional.pad(z, (1, 1, 1, 1), "circular"), kernel)

    def transposed(kernel, z):
        return convolve(kernel.transpose(0, 1).flip(2, 3), z)

    expected = (
        z / 2 - transposed(layer.a, convolve(layer.a, z)) - convolve(layer.b, z) + transposed(layer.b, z)
    )
    assert_near(layer.multiply(z), expected, 1e-5)


@every_layer
@pytest.mark.parametrize(
    "options",
    [{}, {"solver": Anderson(), "backward": IFT()}, {"solver": Broyden()}, {"backward": Unrolled()}],
    ids=str,
)
def test_values_and_gradients_match_unrolled_damped_iteration(build, shape, options):
    layer = build(margin=1.0, lipschitz=2.0, stop=Stop(1e-9, max_steps=300), **options).double()
    x, z = (
        torch.randn(shape, dtype=torch.float64, requires_grad=True),
        torch.zeros(shape, dtype=torch.float64),
    )
    found = layer(z, x).value
    for _ in range(100):
        z = torch.relu(z + (layer.multiply(z) + x - z) / 4)
    assert_near(found, z, 1e-6)
    for pair in zip(
        *(torch.autograd.grad(y.square().sum(), (x, layer.a, layer.b)) for y in (found, z)), strict=True
    ):
        assert_near(*pair, 1e-5)


@every_layer
def test_a_warm_start_saves_steps_and_autocast_changes_nothing(build, shape):
    layer, x = build(solver=FixedPoint()), torch.randn(shape)
    cold = layer(torch.zeros(shape), x, record=[2])
    assert layer(cold.value, x).steps.sum() < cold.steps.sum() / 2
    assert cold.iterates[0].min() == 0
    with torch.autocast("cpu", torch.bfloat16):
        assert torch.equal(layer(torch.zeros(shape), x).value, cold.value)


def test_mistakes_are_named():
    with pytest.raises(ValueError, match="margin < lipschitz"):
        MonotoneLinear(4, margin=0)
    with pytest.raises(ValueError, match="shape of x"):
        MonotoneLinear(4)(torch.zeros(1, 4), torch.zeros(2, 4))
    with pytest.raises(ValueError, match=r"cannot take a batch of shape \(2, 3, 8\)"):
        MonotoneConv(3)(torch.zeros(2, 3, 8), torch.zeros(2, 3, 8))
