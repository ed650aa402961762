import math

import pytest
import scipy.optimize
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import func
from torch.utils.checkpoint import checkpoint

from benchmarks.root_problems import MINPACK, SCIPY
from implicitmotion import argmin, fixed_point, root_find
from implicitmotion.backward import IFT, JFB, Reversible, Unrolled
from implicitmotion.layers import Dropout
from implicitmotion.solvers import (
    GMRES,
    Anderson,
    Broyden,
    ConvergenceError,
    FixedPoint,
    Newton,
    Status,
    Stop,
)
from tests.solvers.problems import assert_near

both_algebras = pytest.mark.parametrize("solver", [Newton(), Newton(dense=0)], ids=["dense", "krylov"])
LENIENT = Stop(max_steps=40, strict=False)
COUPLING = torch.tensor([[2.0, 0.9, 0.0], [-0.5, 2.0, 0.3], [0.1, -0.8, 1.5]])


def cubics(z, x):
    return z**3 + z @ COUPLING.T.to(z.dtype) - x


def solved(x, **options):
    return root_find(cubics, torch.zeros_like(x), x, **options).value


def slopes(z):
    """`dz/dx` for each sample of `cubics`."""
    return torch.linalg.inv(torch.diag_embed(3 * z.detach() ** 2) + COUPLING)


@both_algebras
def test_a_cubic_from_far_off_from_a_flat_point_and_from_newtons_cycle(solver):
    starts = torch.tensor([1e4, -300.0, 0.0, 1e-3])
    assert_near(root_find(lambda z: z**3 - 8, starts, solver=solver).value, torch.full((4,), 2.0), 1e-6)
    found = root_find(lambda z: z**3 - 2 * z + 2, torch.tensor([0.0, 1.0, 50.0]), solver=solver).value
    assert_near(found, torch.full((3,), -1.7692924), 1e-6)


@pytest.mark.parametrize(
    ("g", "start", "root"),
    [
        (torch.atan, 30.0, 0.0),
        (lambda z: z.exp() - 1, 5.0, 0.0),
        (lambda z: z.exp() - 2, -20.0, math.log(2)),
        (lambda z: z**3, 1.0, 0.0),
        (lambda z: (z - 1) ** 2, 3.0, 1.0),
        (lambda z: z.log() + 2, 40.0, math.exp(-2)),
        (lambda z: z.tanh() - 0.5, 6.0, math.atanh(0.5)),
        (lambda z: torch.distributions.Exponential(z).entropy(), 100.0, math.e),  # It raises below zero.
    ],
)
def test_awkward_scalar_roots(g, start, root):
    assert root_find(g, torch.tensor([start])).value.item() == pytest.approx(root, rel=1e-3, abs=1e-5)


@pytest.mark.parametrize(
    "g",
    [
        lambda z, a, b, c: z**3 + a * z**2 + b * z + c,
        lambda z, a, b, c: z + 3 * z.sin() - 5 * a,
        lambda z, a, b, c: (3 * (z - a)).sigmoid() + (3 * (z - b)).sigmoid() - 2 * (c / 3).sigmoid(),
        lambda z, a, b, c: 1 / (z - b) + (z - b) ** 2 - a,
    ],
    ids=["cubics", "ripples", "quantiles", "poles"],
)
def test_every_scalar_root_is_found_past_humps_plateaus_and_poles(g):
    parameters = 3 * torch.randn(3, 300)
    z = root_find(g, torch.zeros(300), *parameters).value
    below, above = (g(z.double() * factor, *parameters) for factor in (0.999, 1.001))
    assert (below * above <= 0).all()


def test_stiff_van_der_pol_steps_leave_the_fold_that_holds_no_root():
    def g(y):
        return y - before - 0.1 * torch.stack([y[:, 1], 1000 * (1 - y[:, 0] ** 2) * y[:, 1] - y[:, 0]], dim=1)

    before = torch.cartesian_prod(torch.linspace(0.5, 1.5, 11), torch.linspace(-4, 4, 9))
    assert g(root_find(g, before).value).abs().max() < 1e-2


@both_algebras
@pytest.mark.parametrize("unknowns", [1, 2])
@pytest.mark.parametrize("g", [torch.sigmoid, lambda z: z.tanh() - 1, lambda z: (-z * z).exp()])
def test_a_tail_that_rounds_to_zero_is_no_root(g, unknowns, solver):
    stop = Stop(max_steps=60, strict=False)
    assert not root_find(g, 2 * torch.randn(30, unknowns), solver=solver, stop=stop).converged.any()


def test_a_hinge_and_a_cusp_have_roots():
    start = torch.tensor([[5.0, 9.0], [-3.0, 2.0], [-3.0, -3.0]])
    assert_near(root_find(lambda z: (z - 1).relu(), start).value, start.clamp_max(1), 1e-4)
    cusp = root_find(lambda z: (z - 2).sign() * (z - 2).abs() ** (1 / 3), torch.randn(100))
    assert_near(cusp.value, torch.full((100,), 2.0), 1e-3)


class Cube(torch.autograd.Function):
    @staticmethod
    def forward(ctx, z):
        ctx.z = z.detach().numpy()
        return torch.from_numpy(ctx.z**3)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx, cotangent):
        return torch.from_numpy(3 * ctx.z**2 * cotangent.numpy())


@both_algebras
@pytest.mark.parametrize(
    "term",
    [
        Cube.apply,
        lambda z: torch.eye(12).roll(1, 0).to_sparse() @ z / 2,
        lambda z: torch.nn.functional.scaled_dot_product_attention(*[z[None, None]] * 3)[0, 0] / 4,
    ],
    ids=["numpy", "sparse", "attention"],
)
@pytest.mark.filterwarnings("ignore:There is a performance drop")
def test_operations_with_no_second_derivative_or_no_vmap(term, solver):
    root = 2 * torch.randn(12, 2)
    x = (root + term(root)).requires_grad_()
    found = root_find(lambda z: z + term(z) - x, torch.zeros(12, 2), solver=solver, batched=False).value
    assert_near(found, root, 1e-4)
    jacobian = torch.autograd.functional.jacobian(lambda z: z + term(z), root).view(24, 24)
    assert_near(torch.autograd.grad(found.sum(), x)[0].flatten(), jacobian.inverse().sum(dim=0), 1e-3)


@pytest.mark.parametrize("find", [root_find, argmin])
def test_a_function_with_no_derivative_is_named(find):
    with pytest.raises(ValueError, match="needs the derivative"):
        find(lambda z: (z.detach() - 3) ** 2, torch.ones(2))


@both_algebras
@pytest.mark.parametrize(
    "g", [lambda z: z**2 + 1, torch.exp, lambda z: 0 * z + 1e-9, lambda z: 1 / (1 + z**2)]
)
def test_no_root_is_never_reported_as_one(g, solver):
    assert not root_find(g, torch.tensor([0.0, 0.3, -5.0]), solver=solver, stop=LENIENT).converged.any()


@pytest.mark.parametrize(
    "g",
    [torch.exp, lambda z: z.sin() + 1.5, lambda z: (z - 100) ** 2 + 0.01, lambda z: (z - 100).abs() + 0.1],
)
def test_neither_underflow_nor_a_leap_nor_a_near_miss_passes_for_a_root(g):
    assert not root_find(g, 5 * torch.randn(50), stop=Stop(max_steps=150, strict=False)).converged.any()


def test_failure_names_what_was_sought():
    with pytest.raises(ConvergenceError, match=r"found no root.*another start"):
        root_find(lambda z: z**2 + 1, torch.ones(1), stop=Stop(max_steps=9))


@both_algebras
@given(equations=st.integers(-20, 20), unknowns=st.integers(-8, 8))
def test_scale_does_not_matter(solver, equations, unknowns):
    x, unit = torch.tensor([[5.0, -3.0, 1.0]], requires_grad=True), 10.0**unknowns
    z = root_find(
        lambda z: 10.0**equations * cubics(z / unit, x), unit * torch.ones(1, 3), solver=solver
    ).value
    assert cubics(z / unit, x).abs().max() < 1e-4
    assert_near(torch.autograd.grad((z / unit).sum(), x)[0], slopes(z / unit).sum(dim=1), 1e-4)


@pytest.mark.parametrize("points", [20, 150])
def test_a_stiff_implicit_euler_step_matches_scipy(points):
    def g(u, before):
        diffusion = torch.nn.functional.pad(u, (1, 1)).diff(n=2) * points**2
        return u - before - 0.1 * (diffusion + 5 * (u - u**3))

    before = torch.randn(points, dtype=torch.float64) + 2
    expected = scipy.optimize.root(lambda u: g(torch.tensor(u), before).numpy(), before.numpy(), tol=1e-12).x
    start = before.float()[None].requires_grad_()
    solution = root_find(g, start, start)
    assert_near(solution.value[0].double(), torch.tensor(expected), 1e-4)
    solution.value.sum().backward()
    jacobian = func.jacrev(g)(torch.tensor(expected), before)
    assert_near(start.grad[0].double(), jacobian.inverse().sum(dim=0), 1e-3)


def test_robertsons_kinetics_take_a_long_step():
    def g(y):
        slow, medium, fast = 0.04 * y[:, 0], 1e4 * y[:, 1] * y[:, 2], 3e7 * y[:, 1] ** 2
        return y - start - torch.stack([medium - slow, slow - medium - fast, fast], dim=1)

    start = torch.tensor([[1.0, 0.0, 0.0]])
    expected = scipy.optimize.root(lambda y: g(torch.tensor(y)[None])[0].numpy(), [1, 1e-5, 0], tol=1e-12).x
    assert root_find(g, start).value[0].tolist() == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("system", [*SCIPY, *MINPACK[:14]], ids=lambda system: system.name)
def test_published_systems(system):
    assert system.g(root_find(system.g, system.start, batched=False).value).norm() < 1e-5


@both_algebras
@pytest.mark.parametrize("compact", [False, True])
def test_samples_do_not_affect_each_other(solver, compact):
    x = torch.randn(5, 3) * torch.logspace(-1, 3, 5)[:, None]
    x[2] = torch.nan
    together = root_find(cubics, torch.zeros(5, 3), x, solver=solver, stop=LENIENT, compact=compact)
    assert together.status.tolist() == [0, 0, Status.NON_FINITE, 0, 0]
    for row in (0, 4):
        alone = root_find(cubics, torch.zeros(1, 3), x[row, None], solver=solver)
        assert alone.steps == together.steps[row]
        assert_near(together.value[row], alone.value[0], 1e-6)


def test_each_graph_is_solved_alone():
    ids, x = torch.tensor([0] * 30 + [2, 1, 2, 2]), torch.randn(34, 2, requires_grad=True)

    def g(z, x, ids):
        return z**3 + 2 * z - torch.zeros(3, 2).index_add(0, ids, z.tanh())[ids] / 30 - x

    poisoned = x + torch.where(ids == 1, torch.nan, 0.0)[:, None]
    together = root_find(g, torch.zeros(34, 2), poisoned, ids, segments=ids, stop=LENIENT)
    assert together.status.tolist() == [0, Status.NON_FINITE, 0]
    for rows in (ids == 0, ids == 2):
        alone = root_find(g, torch.zeros(34, 2)[rows], x[rows], ids[rows], batched=False).value
        assert_near(together.value[rows], alone, 1e-5)
        gradients = [
            torch.autograd.grad(z.sum(), x, retain_graph=True)[0] for z in (together.value[rows], alone)
        ]
        assert_near(gradients[0][rows], gradients[1][rows], 1e-4)


@pytest.mark.parametrize("solver", [Newton(), Broyden()], ids=["newton", "broyden"])
def test_keywords_and_auxiliary_outputs(solver):
    def g(z, x, *, power):
        return z**power - x, z**3

    x = torch.tensor([4.0], requires_grad=True)
    cube = root_find(g, torch.ones(1), x, solver=solver, kwargs={"power": 2}, has_aux=True).aux
    assert (cube.abs().item(), torch.autograd.grad(cube.abs(), x)[0].item()) == pytest.approx(
        (8, 3), rel=1e-3
    )


def test_skipped_samples_pass_no_gradient():
    x = torch.tensor([4.0, -1.0, torch.nan], requires_grad=True)
    with pytest.warns(RuntimeWarning, match="pass no gradient"):
        root_find(
            lambda z, x: z**2 - x, torch.ones(3), x, stop=Stop(max_steps=20, strict="skip")
        ).value.sum().backward()
    assert x.grad.tolist() == pytest.approx([0.25, 0, 0])


@both_algebras
def test_two_orders_of_derivatives_match_differences(solver):
    x = torch.randn(2, 3, dtype=torch.float64, requires_grad=True)
    options = {"solver": solver, "backward": IFT(order=2), "stop": Stop(1e-10)}
    assert torch.autograd.gradcheck(lambda x: solved(x, **options), x, check_forward_ad=True, fast_mode=True)
    assert torch.autograd.gradgradcheck(lambda x: solved(x, **options), x, fast_mode=True)


@both_algebras
def test_function_transforms(solver):
    x = torch.randn(2, 4, 3)
    z = solved(x.flatten(0, 1)).view_as(x)
    assert_near(torch.vmap(lambda x: solved(x, solver=solver))(x), z, 1e-5)
    assert_near(
        torch.vmap(func.grad(lambda x: solved(x, solver=solver).sum()))(x), slopes(z).sum(dim=2), 1e-4
    )
    for jacobian in (func.jacrev, func.jacfwd):
        assert_near(jacobian(lambda x: solved(x[None], solver=solver)[0])(x[0, 0]), slopes(z[0, 0]), 1e-4)


@both_algebras
def test_inference_mode_autocast_and_checkpointing(solver):
    x = torch.randn(4, 3, requires_grad=True)
    z = checkpoint(solved, x, solver=solver, use_reentrant=False)
    assert_near(torch.autograd.grad(z.sum(), x)[0], slopes(z).sum(dim=1), 1e-4)
    with torch.inference_mode():
        assert_near(solved(x.clone(), solver=solver), z, 1e-6)
    with torch.autocast("cpu", torch.bfloat16):
        rough = solved(x, solver=solver)
    assert_near(rough, z, 2e-2)
    assert_near(torch.autograd.grad(rough.sum(), x)[0], slopes(z).sum(dim=1), 3e-2)


@both_algebras
def test_complex_and_structured_states(solver):
    x = torch.tensor([3 + 4j, -1 + 0.5j], requires_grad=True)
    start = {"root": torch.ones(2, dtype=torch.complex64), "size": torch.zeros(2)}

    def g(z):
        return {"root": z["root"] ** 2 - x, "size": z["size"] - z["root"].imag}

    found = root_find(g, start, solver=solver).value
    assert torch.allclose(found["root"], x.sqrt())
    assert torch.allclose(*[torch.autograd.grad(y.sum(), x)[0] for y in (found["size"], x.sqrt().imag)], 1e-4)


def test_solves_nest_and_hold_their_dropout():
    x = torch.tensor([1.5], requires_grad=True)
    outer = root_find(lambda y: root_find(lambda z: z**3 - y, torch.ones(1)).value - x, torch.ones(1)).value
    assert (outer.item(), torch.autograd.grad(outer, x)[0].item()) == pytest.approx((1.5**3, 3 * 1.5**2))
    dropout = Dropout(0.5)
    z = root_find(lambda z: z + dropout(z) - 3, torch.ones(4, 8)).value
    assert z.round(decimals=4).unique().tolist() == [1, 3]


def test_an_iterate_has_the_gradient_of_a_newton_step():
    x = torch.tensor([9.0], requires_grad=True)
    (early,) = root_find(lambda z: z**2 - x, torch.tensor([10.0]), record=[1]).iterates
    assert (early.item(), torch.autograd.grad(early, x)[0].item()) == pytest.approx((5.45, 1 / 10.9))


@both_algebras
def test_a_gradient_that_does_not_exist_raises(solver):
    x, rank_one = torch.ones(1, 1, requires_grad=True), torch.tensor([[0.3, 0.7], [0.9, 2.1]])
    z = root_find(lambda z: z @ rank_one.T - x * rank_one[:, 0], torch.eye(2)[:1], solver=solver).value
    with pytest.raises(ConvergenceError, match="singular"):
        z[0, 1].backward()


def test_rows_that_interact_give_no_wrong_gradient():
    x = torch.tensor([1.0, 2.0, 3.0], requires_grad=True)
    z = root_find(lambda z: 10 * z + COUPLING @ z - x, torch.zeros(3)).value
    with pytest.raises(ConvergenceError, match="batched=False"):
        z[0].backward()


@pytest.mark.parametrize(
    "options",
    [{"solver": Broyden()}, {"solver": Anderson(), "backward": Unrolled()}, {"backward": IFT(GMRES())}],
    ids=["broyden", "unrolled", "gmres"],
)
def test_other_solvers(options):
    x = (0.3 * torch.randn(4, 3)).requires_grad_()
    z = root_find(lambda z: cubics(z, x) / 3, torch.zeros(4, 3), **options).value
    assert_near(z, solved(x), 1e-3)
    assert_near(torch.autograd.grad(z.sum(), x)[0], slopes(z).sum(dim=1), 1e-3)


def test_newton_finds_a_fixed_point_that_repels():
    x = torch.tensor([10.0], requires_grad=True)
    z = fixed_point(lambda z: x - z**3, torch.zeros(1), solver=Newton()).value
    assert (z.item(), torch.autograd.grad(z, x)[0].item()) == pytest.approx((2, 1 / 13), rel=1e-3)


@pytest.mark.parametrize(
    ("find", "options", "named"),
    [
        (root_find, {"backward": JFB()}, "JFB"),
        (root_find, {"backward": Reversible()}, "Reversible"),
        (argmin, {"backward": Unrolled()}, "Unrolled"),
        (fixed_point, {"solver": Newton(), "backward": Unrolled()}, "Unrolled"),
        (root_find, {"backward": IFT(FixedPoint())}, "FixedPoint"),
        (root_find, {"solver": "newton"}, "Solver object"),
        (root_find, {"bached": False}, "bached"),
        (argmin, {"solver": Anderson()}, "Anderson"),
    ],
)
def test_senseless_settings_are_refused_by_name(find, options, named):
    with pytest.raises(TypeError, match=named):
        find(lambda z: z**2, torch.ones(2), **options)


class Cubics(torch.nn.Module):
    def forward(self, x):
        return root_find(cubics, torch.zeros_like(x), x, stop=Stop(1e-4, max_steps=40)).value


def test_it_compiles_whole_with_its_gradient():
    compiled, hard = torch.compile(Cubics(), fullgraph=True, backend="eager"), 1e3 * torch.randn(4, 3)
    compiled(torch.zeros(4, 3, requires_grad=True))
    z = compiled(hard.requires_grad_())
    assert_near(cubics(z, 0), hard, 1e-5)
    assert_near(torch.autograd.grad(z.sum(), hard)[0], slopes(z).sum(dim=1), 1e-4)


@torch.no_grad()
def test_a_dense_root_exports_and_a_minimum_refuses():
    class Minimum(torch.nn.Module):
        def forward(self, x):
            return argmin(lambda z: (z - x).square().sum(dim=1), torch.zeros_like(x)).value

    easy, hard = torch.zeros(4, 3), 1e3 * torch.randn(4, 3)
    program = torch.export.export(Cubics(), (easy,))
    assert_near(cubics(program.module()(hard), 0), hard, 1e-5)
    with pytest.raises(TypeError, match="export cannot trace"):
        torch.export.export(Minimum(), (easy,))
    pytest.importorskip("onnxruntime", reason="the onnx extra has no onnxruntime for this Python")
    assert_near(cubics(torch.onnx.export(program, verbose=False)(hard)[0], 0), hard, 1e-5)
