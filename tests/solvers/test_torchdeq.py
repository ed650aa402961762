import pytest
import torch
from torchdeq import get_deq

from implicitmotion import fixed_point
from implicitmotion.backward import IFT, Neumann
from implicitmotion.solvers import ConvergenceError, Stop, TorchDEQSolver, register_with_torchdeq
from tests.solvers.problems import assert_near, problem, unroll

TIGHT = {"f_tol": 1e-10, "b_tol": 1e-10, "f_max_iter": 100, "b_max_iter": 100}


def gradient(state, cell):
    return torch.autograd.grad(state.square().sum(), cell.linear.weight)[0]


@pytest.mark.parametrize("name", ["anderson", "broyden", "fixed_point_iter", "simple_fixed_point_iter"])
def test_its_solvers_run_inside_ours(name):
    cell, start, x = problem()
    solver = TorchDEQSolver(name)
    solution = fixed_point(cell, start, x, solver=solver, backward=IFT(solver), compact=True, record=[2])
    assert solution.steps.min() < solution.steps.max()
    assert_near(gradient(solution.value, cell), gradient(unroll(cell, start, x), cell), 1e-3)
    with pytest.raises(ConvergenceError):
        fixed_point(cell, start, x, solver=solver, stop=Stop(max_steps=3))


def test_its_options_arrive_and_misspelt_ones_are_refused():
    solver = TorchDEQSolver("fixed_point_iter", {"tau": 1 / 3})
    assert fixed_point(lambda z: 3 - 2 * z, torch.zeros(1, 1), solver=solver).steps == 2
    with pytest.raises(TypeError, match="lamda"):
        TorchDEQSolver("anderson", {"lamda": 1e-3})
    with pytest.raises(ValueError, match="no solver 'andersen'"):
        TorchDEQSolver("andersen")


@pytest.mark.parametrize("core", ["sliced", "indexing"])
@pytest.mark.parametrize("stop_mode", ["abs", "rel"])
def test_our_solvers_run_inside_its_get_deq(core, stop_mode):
    cell, start, x = problem()
    expected = gradient(unroll(cell, start, x), cell)
    for name in register_with_torchdeq():
        deq = get_deq(
            core=core, ift=True, n_states=2, f_solver=name, b_solver=name, f_stop_mode=stop_mode, **TIGHT
        )
        states, info = deq(lambda z: cell(z, x), start)
        assert len(states) == 2
        assert info[f"{stop_mode}_lowest"].max() <= 1e-10
        assert_near(gradient(states[-1], cell), expected, 1e-8)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [(IFT(), {"ift": True}), (Neumann(0), {"grad": 1}), (Neumann(4, damping=0.6), {"grad": 5, "tau": 0.6})],
)
def test_gradients_agree_with_its_own(ours, theirs):
    cell, start, x = problem()
    states, _ = get_deq(**theirs, **TIGHT)(lambda z: cell(z, x), start)
    solution = fixed_point(cell, start, x, backward=ours, stop=Stop(rtol=1e-10))
    assert_near(gradient(solution.value, cell), gradient(states[-1], cell), 1e-8)
