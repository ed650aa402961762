import gc
import weakref

import pytest
import torch

from implicitmotion import ImplicitLayer, fixed_point
from implicitmotion.backward import IFT, JFB, Attached, Backward, Neumann
from implicitmotion.solvers import GMRES, Broyden, ConvergenceError, FixedPoint, Status, Stop
from tests.solvers.problems import assert_near, each_solver, problem, residual, unroll

TIGHT = Stop(rtol=1e-11)
exact_modes = pytest.mark.parametrize(
    "backward", [IFT(), IFT(order=2), Neumann(40)], ids=["ift", "ift2", "neumann"]
)


def gradients(state, *tensors, scale=1.0, retain_graph=False):
    found = torch.autograd.grad(scale * state.sin().sum(), tensors, retain_graph=retain_graph)
    return torch.cat([gradient.flatten() for gradient in found]) / scale


@each_solver
def test_ift_matches_long_unrolling_with_any_adjoint_solver(solver):
    cell, start, x = problem()
    wanted = (x, *cell.parameters())
    solution = fixed_point(cell, start, x, backward=IFT(solver), stop=TIGHT)
    assert solution.adjoint is None
    assert_near(gradients(solution.value, *wanted), gradients(unroll(cell, start, x), *wanted), 1e-9)
    assert solution.adjoint.converged.tolist() == [True] * 5


def test_ift_holds_at_an_unstable_fixed_point():
    x = torch.randn(2, 3, dtype=torch.float64, requires_grad=True)
    for backward in (IFT(), IFT(GMRES())):
        solution = fixed_point(lambda z: 3 * z + x, torch.zeros_like(x), solver=Broyden(), backward=backward)
        assert_near(torch.autograd.grad(solution.value.sum(), x)[0], torch.full_like(x, -0.5), 1e-3)


@pytest.mark.parametrize(
    ("backward", "expected"), [(JFB(), 1), (Neumann(3), 1.875), (Neumann(1, 0.5), 0.875)]
)
def test_neumann_sums_the_stated_powers(backward, expected):
    x = torch.ones(1, requires_grad=True)
    fixed_point(lambda z: z / 2 + x, torch.zeros(1), backward=backward).value.backward()
    assert x.grad.item() == pytest.approx(expected)


@exact_modes
def test_gradients_follow_grad_mode_and_skip_the_start(backward):
    cell, start, x = problem()
    layer = ImplicitLayer(cell, backward=backward, stop=TIGHT).eval()
    layer(start.requires_grad_(), x).value.sum().backward()
    assert start.grad is None
    assert_near(x.grad, torch.autograd.grad(unroll(cell, start, x).sum(), x)[0], 1e-7)
    for off in (torch.no_grad, torch.inference_mode):
        with off():
            assert not layer.train()(start, x).value.requires_grad
    assert not layer.requires_grad_(False)(start, x.detach()).value.requires_grad


@pytest.mark.parametrize("scale", [1e-25, 1e-6, 1e20])
def test_the_scale_of_the_loss_does_not_matter(scale):
    cell, start, x = problem(dtype=torch.float32)
    found = gradients(fixed_point(cell, start, x).value, x, scale=scale)
    assert_near(found, gradients(unroll(cell, start, x), x), 5e-4)


@exact_modes
def test_two_forward_passes_and_two_backward_passes(backward):
    cell, start, x = problem()
    layer = ImplicitLayer(cell, backward=backward, stop=TIGHT)
    state = layer(start, x).value * layer(start, -2 * x).value
    expected = gradients(unroll(cell, start, x) * unroll(cell, start, -2 * x), x, cell.linear.weight)
    for _ in range(2):
        assert_near(gradients(state, x, cell.linear.weight, retain_graph=True), expected, 1e-7)


@exact_modes
def test_rebinding_a_closed_over_variable_does_not_reach_the_backward_pass(backward):
    cell, start, x = problem()
    gain = 1.0
    state = fixed_point(lambda z: cell(gain * z, x), start, backward=backward, stop=TIGHT).value
    gain = -1.0
    assert_near(gradients(state, x), gradients(unroll(cell, start, x), x), 1e-7)


@exact_modes
def test_structured_state_with_unused_and_constant_parts(backward):
    cell, start, x = problem()

    def f(state):
        return {"constant": torch.ones_like(x), "copy": [x], "z": cell(state["z"], state["copy"][0])}

    value = fixed_point(
        f, {"z": start, "copy": [start], "constant": start}, backward=backward, stop=TIGHT
    ).value
    assert_near(gradients(value["z"], x), gradients(unroll(cell, start, x), x), 1e-7)


def test_an_unbatched_state_may_couple_its_rows():
    cell, start, x = problem()
    f = lambda z: cell(z.roll(1, 0), x)  # noqa: E731
    solution = fixed_point(f, start, batched=False, stop=TIGHT)
    assert_near(gradients(solution.value, x), gradients(unroll(f, start), x), 1e-9)
    assert solution.converged.shape == solution.adjoint.converged.shape == (1,)


def test_a_failed_adjoint_raises_unless_truncation_was_asked_for():
    cell, start, x = problem()
    with pytest.raises(ConvergenceError, match="adjoint") as caught:
        gradients(fixed_point(cell, start, x, backward=IFT(stop=Stop(max_steps=2))).value, x)
    assert not caught.value.solution.converged.all()
    solution = fixed_point(cell, start, x, backward=IFT(stop=Stop(max_steps=2, strict=False)))
    assert gradients(solution.value, x).isfinite().all()
    assert solution.adjoint.status[0] == Status.MAX_STEPS


@pytest.mark.parametrize("bad", [torch.inf, torch.nan])
def test_a_non_finite_incoming_gradient_passes_through(bad):
    cell, start, x = problem()
    incoming = torch.ones_like(x)
    incoming[0, 0], incoming[1] = bad, 0
    fixed_point(cell, start, x).value.backward(incoming)
    assert x.grad.isfinite().all(dim=1).tolist() == [False, True, True, True, True]
    assert not x.grad[1].any()


@pytest.mark.parametrize("compact", [False, True])
@pytest.mark.parametrize(("backward", "evaluations"), [(IFT(), 1), (Neumann(1), 2)])
def test_recorded_iterates_have_a_neumann_gradient(backward, evaluations, compact):
    cell, start, x = problem()
    solution = fixed_point(
        cell, start, x, solver=FixedPoint(), backward=backward, record=(90, 1, 2), compact=compact
    )
    for step, iterate in zip((1, 2), solution.iterates[1:], strict=True):
        rows = solution.steps > step
        expected = unroll(cell, unroll(cell, start, x, steps=step).detach(), x, steps=evaluations)
        assert_near(iterate[rows], expected[rows], 1e-12)
        assert_near(gradients(iterate[rows], x), gradients(expected[rows], x), 1e-12)
    assert_near(solution.iterates[0], solution.value, 2e-4)


@pytest.mark.parametrize(("backward", "before"), [(IFT(), 0), (JFB(), 0), (Neumann(1), 1)])
def test_residual_loss_is_that_of_the_last_differentiable_evaluation(backward, before):
    cell, start, x = problem()
    stop = Stop(rtol=0.0, max_steps=2, strict=False)
    loss = fixed_point(cell, start, x, solver=FixedPoint(), backward=backward, stop=stop).residual_loss
    expected = residual(cell, unroll(cell, unroll(cell, start, x, steps=2).detach(), x, steps=before), x)
    assert_near(loss, expected, 1e-12)
    assert_near(gradients(loss, x), gradients(expected, x), 1e-10)


def test_residual_loss_has_a_finite_gradient_at_rest():
    x = torch.zeros(2, 3, requires_grad=True)
    fixed_point(lambda z: z / 2 + x, torch.zeros(2, 3)).residual_loss.sum().backward()
    assert x.grad.isfinite().all()


def test_a_training_step_leaves_no_reference_cycle():
    cell, start, x = problem()
    gc.disable()
    try:
        solution = fixed_point(cell, start, x)
        solution.value.sum().backward()
        watched = [weakref.ref(solution.value), weakref.ref(solution.adjoint)]
        del solution
        assert [reference() for reference in watched] == [None, None]
    finally:
        gc.enable()


def test_a_users_backward_mode():
    class Doubled(Backward):
        def attach(self, f, state, stop):
            image = f(state)
            return Attached([2 * leaf - leaf.detach() for leaf in image], state, image)

    x = torch.ones(1, requires_grad=True)
    fixed_point(lambda z: z / 2 + x, torch.zeros(1), backward=Doubled()).value.backward()
    assert x.grad == 2
