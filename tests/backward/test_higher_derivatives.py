import pytest
import torch
from torch import func
from torch.autograd import forward_ad

from implicitmotion import ImplicitLayer, fixed_point
from implicitmotion.backward import IFT, Neumann
from implicitmotion.solvers import GMRES, Broyden, FixedPoint, Stop
from tests.solvers.problems import assert_near, problem, unroll

TIGHT = Stop(rtol=1e-12)


def implicit_and_unrolled(**options):
    cell, start, x = problem(batch=2, width=3)
    return (
        lambda x: fixed_point(cell, start, x, stop=TIGHT, **options).value,
        lambda x: unroll(cell, start, x, steps=60),
        x.detach() / 5,
    )


def derivative(f, x, order):
    result = f(x.requires_grad_())
    for _ in range(order):
        (result,) = torch.autograd.grad(result.sin().sum(), x, create_graph=True)
    return result


@pytest.mark.parametrize("order", [1, 2, 3])
def test_derivatives_are_exact_up_to_the_order_and_raise_beyond(order):
    implicit, unrolled, x = implicit_and_unrolled(backward=IFT(order=order))
    assert_near(derivative(implicit, x, order), derivative(unrolled, x, order), 1e-6)
    with pytest.raises(RuntimeError, match=rf"IFT\(order={order + 1}\)"):
        derivative(implicit, x, order + 1)


def test_second_derivatives_match_finite_differences():
    implicit, _, x = implicit_and_unrolled(backward=IFT(order=2))
    assert torch.autograd.gradgradcheck(implicit, x.requires_grad_(), fast_mode=True)


def test_a_force_loss_trains_closed_over_weights_or_raises():
    cell, start, x = problem()

    def weight_gradient(state):
        (force,) = torch.autograd.grad(state.sum(), x, create_graph=True)  # A constant cotangent.
        cell.zero_grad()
        force.square().sum().backward()
        return cell.linear.weight.grad

    found = weight_gradient(fixed_point(cell, start, x, backward=IFT(order=2), stop=TIGHT).value)
    assert_near(found, weight_gradient(unroll(cell, start, x)), 1e-8)
    with pytest.raises(RuntimeError, match="order=2"):
        weight_gradient(fixed_point(cell, start, x).value)


def dual(f, x):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(f(forward_ad.make_dual(x, x.cos()))).tangent


FIRST_ORDER = {
    "grad": lambda f, x: func.grad(lambda x: f(x).sin().sum())(x),
    "jacrev": lambda f, x: func.jacrev(f)(x),
    "jacfwd": lambda f, x: func.jacfwd(f)(x),
    "jvp": lambda f, x: func.jvp(f, (x,), (x.cos(),))[1],
    "jvp without grad": torch.no_grad()(lambda f, x: func.jvp(f, (x,), (x.cos(),))[1]),
    "dual tensors": dual,
    "double backward": lambda f, x: torch.autograd.functional.jvp(f, x, x.cos())[1],
}
SECOND_ORDER = {
    "hessian": lambda f, x: func.hessian(lambda x: f(x).sin().sum())(x),
    "jacrev of grad": lambda f, x: func.jacrev(func.grad(lambda x: f(x).sum()))(x),
    "grad of jvp": lambda f, x: func.grad(lambda x: func.jvp(f, (x,), (x.cos(),))[1].sum())(x),
    "autograd over grad": lambda f, x: derivative(func.grad(lambda x: f(x).sum()), x.clone(), 1),
}


@pytest.mark.parametrize("name", FIRST_ORDER)
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"solver": Broyden(), "backward": IFT(GMRES()), "compact": True},
        {"solver": FixedPoint(), "backward": Neumann(50)},
    ],
    ids=["default", "compact", "neumann"],
)
def test_first_order_transforms(name, options):
    implicit, unrolled, x = implicit_and_unrolled(**options)
    assert_near(FIRST_ORDER[name](implicit, x), FIRST_ORDER[name](unrolled, x), 1e-8)


@pytest.mark.parametrize("name", SECOND_ORDER)
def test_second_order_transforms_are_right_or_raise(name):
    implicit, unrolled, x = implicit_and_unrolled(backward=IFT(order=2))
    assert_near(SECOND_ORDER[name](implicit, x), SECOND_ORDER[name](unrolled, x), 1e-8)
    with pytest.raises(RuntimeError, match="order=2"):
        SECOND_ORDER[name](implicit_and_unrolled()[0], x)


def test_grad_of_a_functional_call_with_structured_state():
    cell, start, x = problem()
    layer = ImplicitLayer(lambda z, x: (cell(z[1], x), z[0]), stop=Stop(rtol=1e-11, max_steps=200))
    layer.weights = cell

    def loss(parameters):
        return func.functional_call(layer, parameters, ((start, start), x)).value[1].sum()

    found = func.grad(loss)({name: weight.detach() for name, weight in layer.named_parameters()})
    expected = torch.autograd.grad(unroll(cell, start, x).sum(), cell.linear.weight)[0]
    assert_near(found["weights.linear.weight"], expected, 1e-8)


def test_what_cannot_work_says_so():
    implicit, _, x = implicit_and_unrolled(backward=IFT(order=2))
    with pytest.raises(RuntimeError, match="jvp of a jvp"):
        func.jacfwd(func.jacfwd(implicit))(x)
    with torch.no_grad(), pytest.raises(RuntimeError, match="outside no_grad"):
        func.jacrev(implicit)(x)
