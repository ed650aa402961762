import pytest
import scipy.optimize
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import func
from torch.utils.checkpoint import checkpoint

from implicitmotion import argmin
from implicitmotion.backward import IFT
from implicitmotion.solvers import ConvergenceError, Newton, Status, Stop
from tests.solvers.problems import assert_near

both_algebras = pytest.mark.parametrize("solver", [Newton(), Newton(dense=0)], ids=["dense", "krylov"])
LENIENT = Stop(max_steps=40, strict=False)


def rotation(size):
    return torch.linalg.qr(torch.randn(size, size, dtype=torch.float64)).Q


@pytest.mark.parametrize("features", [20, 200])
@pytest.mark.parametrize(("dtype", "error"), [(torch.float32, 2e-3), (torch.float64, 1e-5)])
def test_ridge_regression_with_a_condition_number_of_1e4(features, dtype, error):
    design = rotation(features) * torch.logspace(0, -2.5, features) @ rotation(features)
    targets, penalty = torch.randn(3, features).double(), torch.tensor(9e-5).double().requires_grad_()
    expected = torch.linalg.solve(design.T @ design + penalty * torch.eye(features), design.T @ targets.T).T

    def energy(w, design, targets, penalty):
        return (w @ design.T - targets).square().sum(dim=1) + penalty * w.square().sum(dim=1)

    found = argmin(
        energy, torch.zeros(3, features, dtype=dtype), *(x.to(dtype) for x in (design, targets, penalty))
    )
    assert_near(found.value.double(), expected, error)
    assert_near(*(torch.autograd.grad(w.square().sum(), penalty)[0] for w in (found.value, expected)), error)
    assert found.steps.max() < 15


@both_algebras
def test_rosenbrocks_valley(solver):
    def energy(z):
        return (100 * (z[:, 1] - z[:, 0] ** 2) ** 2 + (1 - z[:, 0]) ** 2).float()

    starts = torch.tensor([[-1.2, 1.0], [0.0, 0.0], [5.0, -5.0], [0.0, 3.0]])
    assert_near(argmin(energy, starts, solver=solver).value, torch.ones(4, 2), 1e-4)


@both_algebras
def test_logistic_regression_matches_scipy(solver):
    features, signs = 3 * torch.randn(60, 5).double(), torch.randn(60).sign()

    def energy(w):
        return torch.nn.functional.softplus(-signs * (features @ w)).sum() + 0.01 * w @ w

    expected = scipy.optimize.minimize(lambda w: energy(torch.tensor(w)).item(), [0.0] * 5).x
    found = argmin(energy, torch.full((5,), 20.0).double(), solver=solver, batched=False)
    assert_near(found.value, torch.tensor(expected), 1e-4)


@both_algebras
@given(
    seed=st.integers(0, 999),
    size=st.integers(2, 12),
    scale=st.integers(-15, 15),
    centre=st.sampled_from([0, 3]),
)
def test_it_leaves_a_saddle_that_it_starts_on_or_is_drawn_to(solver, seed, size, scale, centre):
    torch.manual_seed(seed)
    axes, stiffness = rotation(size).float(), 10 ** (2 * torch.rand(size - 1))

    def energy(z):
        y = (z - centre) @ axes
        return 10.0**scale * ((y[:, 0] ** 2 - 1) ** 2 + (stiffness * y[:, 1:] ** 2).sum(dim=1))

    starts = centre + torch.stack([torch.zeros(size), axes[:, 1], 5 * axes[:, 1:].sum(dim=1)])
    y = (argmin(energy, starts, solver=solver).value - centre) @ axes
    assert (y.abs() - torch.eye(size)[0]).abs().max() < 1e-3


@both_algebras
@pytest.mark.parametrize("centre", [0.0, 2.0])
@pytest.mark.parametrize(
    "energy",
    [
        lambda x, y: x**2 - y**2,
        lambda x, y: -(x**2) - y**2,
        lambda x, y: x * y,
        lambda x, y: x**2 + y**3,
        lambda x, y: x**3 + y**2,
        lambda x, y: x**2 - y**4,
        lambda x, y: x**3 - 3 * x * y**2,
        lambda x, y: x + y,
    ],
)
def test_an_energy_without_a_minimum_never_converges(energy, centre, solver):
    starts = centre + torch.tensor([[0.0, 0.0], [1.0, 0.0], [1.0, 1.0]])
    assert not argmin(lambda z: energy(*(z - centre).T), starts, solver=solver, stop=LENIENT).converged.any()


@both_algebras
def test_flat_minima_and_families_of_minima(solver):
    assert_near(
        argmin(lambda z: (z - 2) ** 4, torch.zeros(1), solver=solver).value, torch.tensor([2.0]), 1e-3
    )
    counts = torch.tensor([[1.0, 2.0, 5.0]], requires_grad=True)
    logits = argmin(lambda z: -(counts * z.log_softmax(1)).sum(dim=1), torch.zeros(1, 3), solver=solver).value
    found, expected = logits.softmax(1), counts / counts.sum()
    assert_near(found, expected, 1e-5)
    assert_near(*(torch.autograd.grad(p[0, 0], counts)[0] for p in (found, expected)), 1e-4)


def test_a_saddle_in_unknowns_of_very_different_units():
    def energy(z):
        return (1e3 * z[:, 0] - 1) ** 2 + ((1e-2 * z[:, 1] - 3) ** 2 - 1) ** 2

    found = argmin(energy, torch.tensor([[0.0, 300.0]])).value
    assert (found[0, 0].item(), abs(found[0, 1].item() - 300)) == pytest.approx((1e-3, 100), rel=1e-3)


@both_algebras
def test_rounding_along_a_sphere_of_minima_is_no_saddle(solver):
    found = argmin(lambda z: (z.norm(dim=1) - 1) ** 2, torch.randn(300, 5), solver=solver)
    assert_near(found.value.norm(dim=1), torch.ones(300), 1e-5)


def smooth(z, x):
    return (z.cosh() + 0.3 * z * z.roll(1, 1) - x * z).sum(dim=1)


@both_algebras
def test_two_orders_of_derivatives_match_differences(solver):
    def minimum(x):
        return argmin(
            smooth, torch.zeros_like(x), x, solver=solver, backward=IFT(order=2), stop=Stop(1e-10)
        ).value

    x = torch.randn(2, 3, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(minimum, x, fast_mode=True)
    assert torch.autograd.gradgradcheck(minimum, x, fast_mode=True)


@both_algebras
def test_transforms_and_modes(solver):
    def minimum(x, **options):
        return argmin(
            lambda z, x: (z.cosh() - x * z).sum(dim=1), torch.zeros_like(x), x, solver=solver, **options
        ).value

    x = (torch.randn(4, 3) * torch.logspace(-1, 2, 4)[:, None]).requires_grad_()
    slope = (1 + x**2).rsqrt()
    assert_near(torch.vmap(func.grad(lambda x: minimum(x[None]).sum()))(x), slope, 1e-4)
    assert_near(func.jvp(minimum, (x,), (torch.ones(4, 3),))[1], slope, 1e-4)
    assert_near(torch.autograd.grad(checkpoint(minimum, x, use_reentrant=False).sum(), x)[0], slope, 1e-4)
    assert_near(minimum(x, compact=True), x.asinh(), 1e-5)
    assert not minimum(x.detach()).requires_grad
    with torch.inference_mode():
        assert_near(minimum(x.clone()), x.asinh(), 1e-5)


@both_algebras
def test_a_complex_state_and_a_broken_batch_mate(solver):
    x = torch.tensor([1 + 2j, torch.nan], requires_grad=True)
    start = (torch.zeros(2, dtype=torch.complex64), torch.zeros(2))

    def energy(z):
        miss = z[0] * (1 + 1j) - x
        return (miss * miss.conj()).real + (z[1] - z[0].real) ** 2

    found = argmin(energy, start, solver=solver, stop=LENIENT)
    assert found.status.tolist() == [Status.CONVERGED, Status.NON_FINITE]
    assert (found.value[0][0].item(), found.value[1][0].item()) == pytest.approx((1.5 + 0.5j, 1.5))
    assert torch.autograd.grad(found.value[1][0], x)[0][0].item() == pytest.approx(0.5 + 0.5j)


@both_algebras
def test_energies_with_straight_or_flat_stretches(solver):
    x, far = torch.randn(20, 5), torch.full((20, 5), 30.0)
    huber = argmin(
        lambda z: torch.nn.functional.huber_loss(z, x, reduction="none").sum(dim=1), far, solver=solver
    )
    assert_near(huber.value, x, 1e-4)
    assert (argmin(lambda z: (z - x).relu().square().sum(dim=1), far, solver=solver).value - x).max() < 1e-4
    well = argmin(lambda z: -(-(z - x).square().sum(dim=1)).exp(), x + torch.randn(20, 5), solver=solver)
    assert_near(well.value, x, 1e-3)


@both_algebras
def test_a_plateau_is_no_minimum(solver):
    starts = torch.tensor([[40.0, 0.0], [0.0, 2.0]])
    found = argmin(lambda z: -(-(z - 1).square().sum(dim=1)).exp(), starts, solver=solver, stop=LENIENT)
    assert found.converged.tolist() == [False, True]
    assert argmin(lambda z: z**4, torch.zeros(1), solver=solver).value == 0


def test_no_step_saturates_an_unknown():
    starts = torch.cartesian_prod(*[torch.linspace(-5, 5, 11)] * 2)
    found = argmin(lambda z: (z.tanh() - 0.5).square().sum(dim=1), starts).value
    assert_near(found.tanh(), torch.full_like(found, 0.5), 1e-4)


@both_algebras
def test_a_matrix_is_factorised_from_the_saddle_at_zero(solver):
    matrix, zeros = torch.randn(3, 4, 4), torch.zeros(3, 4, 2)
    left, right = argmin(
        lambda z: (z[0] @ z[1].mT - matrix).square().sum((1, 2)), (zeros, zeros), solver=solver
    ).value
    assert_near(
        (left @ right.mT - matrix).square().sum((1, 2)),
        torch.linalg.svdvals(matrix)[:, 2:].square().sum(1),
        1e-4,
    )


def test_graphs_with_keywords_and_auxiliary_outputs():
    ids, depth = torch.tensor([0] * 21 + [1] * 2), torch.tensor([1.0, 9.0], requires_grad=True)

    def energy(z, *, depth):
        squares = torch.zeros(2).index_add(0, ids, z.square())
        mean = torch.zeros(2).index_add(0, ids, z)
        return (squares - depth) ** 2 + mean**2, squares

    options = {"segments": ids, "kwargs": {"depth": depth}, "has_aux": True}
    found = argmin(
        energy, torch.zeros(23), **options
    )  # Only moves that differ from node to node go downhill.
    assert_near(found.aux, depth, 1e-4)
    assert_near(torch.autograd.grad(found.aux.sum(), depth)[0], torch.ones(2), 1e-3)
    with torch.no_grad():
        assert not argmin(energy, found.value, **options).aux.requires_grad


def test_mistakes_are_named():
    with pytest.raises(ValueError, match=r"each of the 4 samples.*batched=False"):
        argmin(lambda z: z.square().sum(), torch.ones(4))
    with pytest.raises(ConvergenceError, match=r"found no minimum.*bounded below"):
        argmin(lambda z: z, torch.ones(1), stop=Stop(max_steps=9))
