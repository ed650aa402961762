"""Keywords, auxiliary outputs and complex states, each against unrolled autograd or a closed form."""

import pytest
import torch
from torch import func, nn

from implicitmotion import ImplicitLayer, fixed_point
from implicitmotion.backward import IFT, Neumann, Reversible, Unrolled
from implicitmotion.solvers import FixedPoint, Stop
from tests.solvers.problems import assert_near, each_solver, problem, unroll

TIGHT = Stop(1e-9, max_steps=200)
each_exact_rule = pytest.mark.parametrize("backward", [IFT(), Neumann(60), Unrolled()], ids=repr)


@pytest.mark.parametrize("compact", [False, True])
def test_keywords_reach_the_cell_and_follow_their_samples(compact):
    cell, start, x = problem()
    gate = torch.rand_like(x).requires_grad_()

    def gated(z, x, *, gate, flip=False):
        return cell(z, -x if flip else x) * gate

    found = ImplicitLayer(gated, stop=TIGHT, compact=compact)(start, x, kwargs={"gate": gate, "flip": True})
    expected = unroll(lambda z: cell(z, -x) * gate, start)
    assert_near(found.value, expected, 1e-8)
    assert_near(*(torch.autograd.grad(z.square().sum(), gate)[0] for z in (found.value, expected)), 1e-7)


def test_a_shared_keyword_is_refused_by_name_under_compaction():
    with pytest.raises(ValueError, match="input 'mask' holds shape"):
        fixed_point(lambda z, mask: z * mask, torch.ones(2, 3), kwargs={"mask": torch.ones(3)}, compact=True)


@each_exact_rule
@pytest.mark.parametrize("compact", [False, True])
def test_aux_is_differentiable_through_the_fixed_point(backward, compact):
    cell, start, x = problem()

    def attending(z, x):
        return cell(z, x), {"map": (z * x).softmax(1), "loss": z.square().sum(), "name": "attention"}

    layer = ImplicitLayer(attending, FixedPoint(), backward, TIGHT, has_aux=True, compact=compact)
    found, expected = layer(start, x).aux, attending(unroll(cell, start, x), x)[1]
    assert found["name"] == "attention"
    assert_near(found["map"], expected["map"], 1e-8)
    gradients = [
        torch.autograd.grad(aux["map"][:, 0].sum() + aux["loss"], cell.linear.weight)
        for aux in (found, expected)
    ]
    assert_near(gradients[0][0], gradients[1][0], 1e-6)


def test_has_aux_wants_a_pair():
    with pytest.raises(ValueError, match=r"must return \(state, aux\), but returned Tensor"):
        fixed_point(torch.cos, torch.zeros(2, 2), has_aux=True)


def test_aux_and_keywords_are_mapped_by_vmap():
    cell, start, x = problem()

    def readout(x):
        pair = lambda z, x: (cell(z, x), z.sum())  # noqa: E731
        return fixed_point(pair, start[:1], kwargs={"x": x[None]}, has_aux=True, stop=TIGHT).aux

    expected = torch.autograd.grad(unroll(cell, start, x).sum(), x)[0]
    assert_near(func.vmap(func.grad(readout))(x.detach()), expected, 1e-7)


@each_exact_rule
def test_a_skipped_sample_passes_no_gradient_by_its_aux_or_a_nan_input(backward):
    cell, start, x = problem()
    x = x.detach().index_fill(0, torch.tensor([1]), torch.nan)
    kept, stop = [0, 2, 3, 4], Stop(1e-9, strict="skip")
    with pytest.warns(RuntimeWarning, match="1 of 5 samples"):
        solution = fixed_point(
            lambda z, x: (cell(z, x), cell(z, x)),
            start,
            x,
            solver=FixedPoint(),
            backward=backward,
            stop=stop,
            has_aux=True,
        )
    found = torch.autograd.grad(solution.value.sum() + solution.aux.sum(), cell.linear.bias)[0]
    expected = torch.autograd.grad(2 * unroll(cell, start[kept], x[kept]).sum(), cell.linear.bias)[0]
    assert_near(found, expected, 1e-6)


@pytest.mark.parametrize("backward", [IFT(), Reversible()], ids=repr)
@pytest.mark.parametrize("has_aux", [False, True])
def test_running_statistics_are_updated_once(backward, has_aux):
    norm, x = nn.BatchNorm1d(3), torch.randn(8, 3, requires_grad=True)

    def cell(z):
        image = 0.2 * norm(z + x)
        return (image, None) if has_aux else image

    fixed_point(cell, 0 * x, batched=False, backward=backward, has_aux=has_aux).value.sin().sum().backward()
    assert norm.num_batches_tracked == 1


@each_solver
def test_a_complex_affine_map_gives_the_closed_form_and_its_gradient(solver):
    weight = (0.2 * torch.randn(4, 4, dtype=torch.complex128)).requires_grad_()
    x = torch.randn(3, 4, dtype=torch.complex128, requires_grad=True)
    found = fixed_point(
        lambda z: z @ weight + x, 0 * x, solver=solver, backward=IFT(solver), stop=TIGHT
    ).value
    expected = x @ torch.linalg.inv(torch.eye(4) - weight)
    assert_near(found.imag, expected.imag, 1e-7)
    gradients = [torch.autograd.grad((z * z).real.sum(), (weight, x)) for z in (found, expected)]
    torch.testing.assert_close(*gradients, rtol=1e-6, atol=1e-7)


@pytest.mark.parametrize("backward", [IFT(), Unrolled(), Reversible()], ids=repr)
def test_a_complex_map_that_is_not_holomorphic_passes_gradcheck(backward):
    def solve(x):
        def f(state):
            field, gain = state
            return 0.2 * field.conj().roll(1, 1) * gain + x, 0.3 * field.abs().tanh()

        start, stop = (torch.ones_like(x), torch.zeros_like(x.real)), Stop(1e-8)
        return fixed_point(f, start, solver=FixedPoint(), backward=backward, stop=stop).value

    x = torch.randn(2, 2, dtype=torch.complex128, requires_grad=True)
    assert torch.autograd.gradcheck(solve, x, eps=1e-3, atol=1e-4, fast_mode=True)
