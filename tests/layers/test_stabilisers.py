import copy

import pytest
import torch
from torch import nn
from torch.nn.utils import parametrize

from implicitmotion import ImplicitLayer, fixed_point
from implicitmotion.backward import IFT, Neumann
from implicitmotion.layers import (
    Dropout,
    correction_loss,
    evenly_spaced,
    jacobian_loss,
    spectral_norm,
    spectral_radius,
    weight_norm,
)
from implicitmotion.solvers import Stop
from tests.solvers.problems import Cell, assert_near, problem, unroll

TIGHT = Stop(rtol=1e-10, max_steps=200)
each_norm = pytest.mark.parametrize(
    "normalise", [weight_norm, lambda cell: spectral_norm(cell, bound=0.6)], ids=["weight", "spectral"]
)
each_backward = pytest.mark.parametrize("backward", [IFT(), Neumann(60)], ids=["ift", "neumann"])


def test_jacobian_loss_and_its_gradient_estimate_the_frobenius_norm():
    cell, start, x = problem()
    exact = torch.func.vmap(torch.func.jacrev(cell))(start, x).square().sum(dim=(1, 2)) / 6
    estimate = jacobian_loss(cell, start, x, probes=400)
    assert_near(estimate, exact, 0.1)
    assert_near(*(torch.autograd.grad(loss.sum(), cell.linear.weight)[0] for loss in (estimate, exact)), 0.15)


def test_spectral_radius_of_real_complex_and_vanishing_spectra():
    skewed_turn = torch.block_diag(torch.tensor([[0.3, -8.0], [0.1, 0.3]]), 0.2 * torch.eye(6))
    orthogonal = 1.2 * torch.linalg.qr(torch.randn(8, 8)).Q
    matrices = torch.stack(
        [skewed_turn, orthogonal, torch.randn(8, 8), -0.5 * torch.eye(8), torch.zeros(8, 8)]
    )
    with torch.no_grad():
        found = spectral_radius(lambda z: matrices @ z, torch.zeros(5, 8, 1))
    torch.testing.assert_close(found, torch.linalg.eigvals(matrices).abs().amax(dim=1), rtol=0.02, atol=1e-6)


@each_norm
@each_backward
@pytest.mark.parametrize("closure", [False, True])
def test_normalised_weights_are_computed_once_a_solve_and_get_gradients(normalise, backward, closure):
    cell, start, x = problem()
    twin, computed = copy.deepcopy(normalise(cell)), []
    cell.linear.parametrizations.weight.register_forward_hook(lambda *_: computed.append(None))
    f = (lambda z, x: cell(z, x)) if closure else cell
    fixed_point(f, start, x, backward=backward, stop=TIGHT).value.sum().backward()
    assert len(computed) == 1
    with parametrize.cached():
        unroll(twin, start, x).sum().backward()
    for found, expected in zip(cell.parameters(), twin.parameters(), strict=True):
        assert_near(found.grad, expected.grad, 1e-7)


@each_norm
def test_normalised_weights_are_fresh_after_loading(normalise):
    _, start, x = problem()
    saved, loaded = (ImplicitLayer(normalise(Cell())).eval() for _ in range(2))
    loaded(start, x)
    loaded.load_state_dict(saved.state_dict())
    assert torch.equal(loaded(start, x).value, saved(start, x).value)


def test_copies_of_a_normalised_layer_keep_their_own_weights():
    first = weight_norm(nn.Linear(3, 3))
    cell = nn.Sequential(first, copy.deepcopy(first))
    nn.init.constant_(cell[1].parametrizations.weight.original0, 0.1)
    assert_near(fixed_point(cell, torch.zeros(1, 3)).value, unroll(cell, torch.zeros(1, 3)), 1e-3)


def test_weight_norm_keeps_the_function_even_of_zero_weights():
    module = nn.Sequential(nn.Conv1d(2, 3, 1), nn.ConvTranspose1d(3, 4, 2), nn.Linear(6, 2), nn.Linear(2, 2))
    nn.init.zeros_(module[2].weight[0])
    x = torch.randn(1, 2, 5)
    expected = module(x)
    torch.testing.assert_close(weight_norm(module, skip=["3"])(x), expected)
    assert [parametrize.is_parametrized(layer) for layer in module] == [True, True, True, False]
    with pytest.raises(ValueError, match="skip names"):
        weight_norm(module, skip=["head"])
    with pytest.raises(ValueError, match="no Linear or Conv"):
        weight_norm(nn.Tanh())


def test_spectral_norm_meets_its_bound():
    layer = spectral_norm(nn.Linear(5, 7), bound=0.5, power_iterations=50)
    assert torch.linalg.matrix_norm(layer.weight, 2).item() == pytest.approx(0.5, rel=1e-3)


@each_backward
@pytest.mark.parametrize("compact", [False, True])
def test_dropout_holds_its_masks_through_a_solve_and_its_backward_pass(backward, compact):
    (cell, start, x), dropout, masks = problem(batch=8), Dropout(0.25), []

    def f(z, x):
        masks.append((dropout(torch.ones_like(z)), dropout(torch.ones_like(z))))
        return cell(masks[-1][0] * z, masks[-1][1] * x)

    state = fixed_point(f, start, x, backward=backward, stop=TIGHT, compact=compact).value
    (on_state, on_input), count = masks[0], len(masks)
    fixed_point(f, start, x)
    assert not torch.equal(on_state, on_input)
    assert not torch.equal(on_state, masks[count][0])
    expected = unroll(lambda z: cell(on_state * z, on_input * x), start)
    assert_near(state, expected, 1e-8)
    assert_near(*(torch.autograd.grad(z.sum(), x)[0] for z in (state, expected)), 1e-7)


def test_dropout_outside_a_solve():
    dropout, ones = Dropout(0.25, shared=(1,)), torch.ones(4000, 3)
    dropped = dropout(ones)
    assert dropped.mean().item() == pytest.approx(1, abs=0.05)
    assert torch.equal(dropped[:, 0], dropped[:, 2])
    assert not torch.equal(dropped, dropout(ones))
    assert torch.equal(dropout.eval()(ones), ones)


def test_dropout_inside_a_compiled_cell():
    dropout = Dropout(0.5)
    cell = torch.compile(lambda z: dropout(z / 4 + 1), backend="eager")
    first, second = (fixed_point(cell, torch.zeros(2, 50)).value for _ in range(2))
    assert first.round().unique().tolist() == [0, 4]
    assert not torch.equal(first, second)


def test_correction_loss_weights_the_iterates():
    cell, start, x = problem()
    solution = fixed_point(cell, start, x, record=evenly_spaced(2, max_steps=3))
    early, late = (state.sum() for state in solution.iterates)
    found = correction_loss(torch.sum, solution, weight=0.5, decay=0.1)
    torch.testing.assert_close(found, solution.value.sum() + 0.5 * late + 0.05 * early)
    assert evenly_spaced(3, max_steps=2) == (1,)
