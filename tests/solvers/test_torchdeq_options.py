"""Both sides of each row of the table in docs/torchdeq.md. The bridge between the libraries is tested next door."""

import copy
import dataclasses

import pytest
import torch
from torch import nn
from torch.nn.utils import parametrize
from torch.utils.checkpoint import checkpoint
from torchdeq import get_deq, reset_deq
from torchdeq.dropout import VariationalDropout, VariationalDropout2d
from torchdeq.loss.correction import fp_correction
from torchdeq.loss.jacobian import jac_reg
from torchdeq.norm import apply_norm, remove_norm
from torchdeq.utils.mem import mem_gc

from implicitmotion import ImplicitLayer, fixed_point
from implicitmotion.backward import IFT, JFB, Neumann
from implicitmotion.layers import (
    Dropout,
    correction_loss,
    evenly_spaced,
    jacobian_loss,
    spectral_norm,
    spectral_radius,
    weight_norm,
)
from implicitmotion.solvers import Anderson, Broyden, FixedPoint, Stop
from tests.solvers.problems import assert_near, problem


class Both:
    """One slow problem, which either library can be given."""

    def __init__(self):
        self.cell, self.start, x = problem(batch=2)
        self.f = lambda z: 0.7 * z + 0.3 * self.cell(z, x / 10)

    def theirs(self, steps=8, call=None, **settings):
        return get_deq(**{"f_max_iter": steps, "f_tol": 0, **settings})(self.f, self.start, **(call or {}))

    def ours(self, steps=8, start=None, **options):
        defaults = {"solver": FixedPoint(), "backward": JFB(), "stop": exactly(steps)}
        return fixed_point(self.f, self.start if start is None else start, **{**defaults, **options})

    def assert_same(self, ours, theirs, rtol=1e-10):
        """In value and in gradient."""
        assert_near(ours, theirs, rtol)
        weight = self.cell.linear.weight
        assert_near(
            *(torch.autograd.grad(z.sum(), weight, retain_graph=True)[0] for z in (ours, theirs)), rtol
        )


@pytest.fixture
def both():
    return Both()


def exactly(steps):
    return Stop(rtol=0, max_steps=steps, strict=False)


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        ({}, {}),
        ({"f_solver": "simple_fixed_point_iter"}, {}),
        ({"call": {"solver_kwargs": {"tau": 0.6}}}, {"solver": FixedPoint(0.6)}),
        ({"grad": 3, "tau": 0.6}, {"backward": Neumann(2, damping=0.6)}),
    ],
)
def test_a_truncated_solve_gives_the_same_state_and_gradient(both, theirs, ours):
    both.assert_same(both.ours(**ours).value, both.theirs(**theirs)[0][-1])


@pytest.mark.parametrize(
    ("name", "keywords", "solver"),
    [
        ("anderson", {"m": 4, "tau": 0.9, "lam": 1e-20}, Anderson(3, 0.9, period=1)),
        ("broyden", {"LBFGS_thres": 30, "ls": False}, Broyden(30, line_search=False)),
    ],
)
@pytest.mark.parametrize("mode", ["ift", "hook_ift"])
def test_accelerated_solvers_and_ift_reach_the_same_answers(both, name, keywords, solver, mode):
    written = []
    settings = {"f_tol": 1e-9, "b_solver": "broyden", "b_tol": 1e-9, "b_max_iter": 60, mode: True}
    call = {"solver_kwargs": keywords, "backward_writer": written.append}
    states, _ = both.theirs(60, call, f_solver=name, **settings)
    stop = Stop(0, atol=1e-9, max_steps=200)
    solution = both.ours(solver=solver, backward=IFT(Broyden(), stop), stop=stop)
    both.assert_same(solution.value, states[-1], 1e-6)
    assert max(written[0]["rel_lowest"].max(), solution.adjoint.residual.max()) < 1e-8


def test_statistics_and_a_tuple_state(both):
    start, (_, info), solution = (both.start, both.start + 1), both.theirs(), both.ours(trace=True)
    assert torch.equal(solution.steps, info["nstep"].long())
    assert_near(solution.residual, info["rel_lowest"], 1e-6)
    assert_near(solution.trace, info["rel_trace"][:, 1:], 1e-6)
    assert_near(solution.absolute_trace, info["abs_trace"][:, 1:], 1e-6)
    states, _ = get_deq(f_max_iter=40, f_tol=0)(lambda a, b: (both.f(a), a / 2), start)
    pair = fixed_point(
        lambda z: (both.f(z[0]), z[0] / 2), start, solver=FixedPoint(), backward=JFB(), stop=exactly(40)
    )
    both.assert_same(sum(pair.value), sum(states[-1]))


@pytest.mark.parametrize(("mode", "stop"), [("rel", Stop(1e-3)), ("abs", Stop(0, atol=1e-3))])
def test_tolerances_end_the_solve_at_the_same_step(both, mode, stop):
    _, info = both.theirs(100, f_tol=1e-3, f_stop_mode=mode)
    assert both.ours(stop=stop).steps.max() == info["nstep"].max()


@torch.no_grad()
def test_budgets_for_evaluation_and_for_one_call(both):
    layer = ImplicitLayer(both.f, FixedPoint(), stop=exactly(4), eval_stop=exactly(12))
    for settings in ({"eval_f_max_iter": 12}, {"eval_factor": 3}):
        deq = get_deq(f_max_iter=4, f_tol=0, **settings).eval()
        assert_near(layer.eval()(both.start).value, deq(both.f, both.start)[0][-1], 1e-12)
    once = layer(both.start, stop=dataclasses.replace(layer.stop, max_steps=7))
    assert_near(once.value, deq(both.f, both.start, solver_kwargs={"f_max_iter": 7})[0][-1], 1e-12)


@pytest.mark.parametrize(
    ("settings", "steps", "record"),
    [
        ({"indexing": [5, 10]}, 14, (5, 10)),
        ({"n_states": 3}, 14, [14 - k * (14 // 3) for k in range(2, 0, -1)]),
        ({"n_states": 3}, 12, evenly_spaced(2, 12)),
    ],
)
def test_indexed_states_and_their_correction_loss(both, settings, steps, record):
    states, solution = both.theirs(steps, core="indexing", **settings)[0], both.ours(steps, record=record)
    for ours, theirs in zip((*solution.iterates, solution.value), states, strict=True):
        both.assert_same(ours, theirs)
    both.assert_same(
        correction_loss(torch.norm, solution, 0.7, 0.7), fp_correction(torch.norm, (states,), gamma=0.7)
    )


def test_sliced_states_and_supervised_steps(both):
    first = both.ours(4).value
    for ours, theirs in zip(
        (first, both.ours(4, start=first).value), both.theirs(n_states=2)[0], strict=True
    ):
        both.assert_same(ours, theirs)
    first = both.ours().value
    for settings in ({"sup_gap": 1}, {"sup_loc": [1]}):
        for ours, theirs in zip((first, both.f(first)), both.theirs(grad=2, **settings)[0], strict=True):
            both.assert_same(ours, theirs)


def test_measures_of_the_jacobian():
    gains, z = torch.tensor([0.9, 0.3, -0.5]), torch.zeros(2, 3, requires_grad=True)
    assert_near(jacobian_loss(lambda z: gains * z, z).mean(), jac_reg(gains * z, z, vecs=500), 0.15)
    _, info = get_deq().eval()(lambda z: gains * z + 1, z.detach(), sradius_mode=True)
    assert_near(spectral_radius(lambda z: gains * z, z), info["sradius"], 1e-3)


def twins():
    cell = nn.ModuleDict({"inner": nn.Linear(4, 4), "readout": nn.Sequential(nn.Linear(4, 4))})
    return cell, copy.deepcopy(cell)


def test_weight_norm_its_filter_and_its_removal():
    ours, theirs = twins()
    weight_norm(ours, skip=[name for name, _ in ours.named_modules() if "out" in name])
    apply_norm(theirs, filter_out="out")
    assert [len(list(layer.parameters())) for layer in (*ours.values(), *theirs.values())] == [3, 2, 3, 2]
    ours.inner.parametrizations.weight.original0.data *= 2
    theirs.inner.weight_g.data *= 2
    reset_deq(theirs)
    assert_near(ours.inner.weight, theirs.inner.weight, 1e-6)
    parametrize.remove_parametrizations(ours.inner, "weight")
    remove_norm(theirs)
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


@torch.no_grad()
def test_fixed_and_clipped_gains():
    ours, theirs = twins()
    chain = weight_norm(ours).inner.parametrizations.weight
    chain.original0.fill_(0.5).requires_grad_(False)
    apply_norm(theirs, args={"norm_no_scale": True, "norm_target_norm": 0.5})
    assert_near(ours.inner.weight, theirs.inner.weight, 1e-6)

    ours, theirs = twins()
    chain = weight_norm(ours).inner.parametrizations.weight
    chain.original0.clamp_(max=0.8 * chain.original1.norm(dim=1, keepdim=True))
    apply_norm(theirs, args={"norm_clip": True, "norm_clip_value": 0.8})
    assert_near(ours.inner.weight, theirs.inner.weight, 1e-6)


@pytest.mark.parametrize("no_scale", [True, False])
def test_spectral_norm_agrees_where_it_learns_no_gain(no_scale):
    ours, theirs = twins()
    spectral_norm(ours, bound=0.9, power_iterations=100)
    settings = {"norm_no_scale": no_scale, "norm_target_norm": 0.9, "sn_n_power_iters": 100}
    apply_norm(theirs, "spectral_norm", args=settings)
    reset_deq(theirs)
    assert len(list(theirs.inner.parameters())) == (2 if no_scale else 3)
    assert not no_scale or torch.allclose(ours.inner.weight, theirs.inner.weight, atol=1e-4)


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        (VariationalDropout(0.5), Dropout(0.5)),
        (VariationalDropout2d(0.5), Dropout(0.5, shared=(1, 2))),
        (VariationalDropout2d(0.5, token_first=False), Dropout(0.5, shared=(2, 3))),
    ],
)
def test_dropout_masks_vary_along_the_same_axes(theirs, ours):
    def varying(mask):
        return mask.unique().tolist(), [bool(mask.diff(dim=axis).any()) for axis in range(4)]

    assert varying(ours(torch.ones(5, 5, 5, 5))) == varying(theirs(torch.ones(5, 5, 5, 5)))


def test_checkpointing(both):
    x = torch.randn_like(both.start).requires_grad_()
    both.assert_same(checkpoint(both.cell, x, x, use_reentrant=False), mem_gc(both.cell, (x, x)))
