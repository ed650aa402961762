"""A batch of graphs gives what each graph gives alone."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import func

from benchmarks.measure import peak_memory
from implicitmotion import ImplicitLayer, fixed_point
from implicitmotion.backward import IFT, Neumann, Reversible, Unrolled
from implicitmotion.solvers import GMRES, Anderson, Broyden, FixedPoint, Status, Stop, TorchDEQSolver
from tests.solvers.problems import Cell, assert_near, unroll

TIGHT = Stop(1e-9, max_steps=200)


def graphs(sizes, width=3, shuffled=True):
    """Each node's graph, and inputs whose scale differs from graph to graph."""
    ids = torch.repeat_interleave(torch.tensor(sizes))
    ids = ids[torch.randperm(len(ids))] if shuffled else ids
    x = torch.randn(len(ids), width, dtype=torch.float64) * torch.logspace(-1, 1, len(sizes))[ids, None]
    return ids, x.requires_grad_()


def pooling(width=3):
    """A cell in which each node hears the mean of its graph."""
    cell = Cell(width)

    def f(z, x, ids):
        sums = z.new_zeros(len(z) + 9, width).index_add(0, ids, z)
        counts = z.new_zeros(len(z) + 9, 1).index_add(0, ids, torch.ones_like(z[:, :1]))
        return cell((z + sums[ids] / counts[ids]) / 2, x)

    return f, cell.linear.weight


@pytest.mark.parametrize("solver", [FixedPoint(), Anderson(), Broyden()], ids=repr)
@given(sizes=st.lists(st.integers(0, 40), min_size=1, max_size=4).filter(lambda sizes: sizes[-1]))
def test_each_graph_takes_the_steps_that_it_takes_alone(solver, sizes):
    (f, _), (ids, x) = pooling(), graphs(sizes)
    with torch.no_grad():
        together = fixed_point(f, 0 * x, x, ids, segments=ids, solver=solver, trace=True)
        assert together.converged.tolist() == [True] * len(sizes)
        assert len(together.trace) == len(sizes)
        for graph in ids.unique():
            own = x[ids == graph]
            alone = fixed_point(f, 0 * own, own, 0 * ids[ids == graph], batched=False, solver=solver)
            assert together.steps[graph] == alone.steps
            assert_near(together.value[ids == graph], alone.value, 1e-8)
            torch.testing.assert_close(together.residual[graph], alone.residual[0], rtol=1e-3, atol=1e-12)


@pytest.mark.parametrize("backward", [IFT(), IFT(GMRES()), Neumann(60), Unrolled(), Reversible()], ids=repr)
def test_gradients_match_unrolled_autograd_for_a_state_of_two_tensors(backward):
    (f, weight), (ids, x) = pooling(), graphs([30, 1, 7])

    def pair(state):
        return f(state[0] + 0.1 * state[1][:, None], x, ids), state[0].mean(1)

    start = 0 * x.detach(), 0 * x.detach()[:, 0]
    solution = fixed_point(pair, start, segments=ids, solver=FixedPoint(), backward=backward, stop=Stop(1e-7))
    found, expected = (
        torch.autograd.grad(z[0].sin().sum() + z[1].sum(), weight)[0]
        for z in (solution.value, unroll(pair, start))
    )
    assert_near(found, expected, 1e-4)
    assert solution.residual_loss.shape == (3,)
    assert not isinstance(backward, IFT) or solution.adjoint.converged.tolist() == [True] * 3


def test_a_nan_graph_harms_no_other_forward_or_backward():
    (f, weight), (ids, x) = pooling(), graphs([5, 20, 3])
    good, x = ids != 1, x.detach()
    x[(~good).nonzero()[0]] = torch.nan
    with pytest.warns(RuntimeWarning, match="1 of 3 samples"):
        solution = ImplicitLayer(f, stop=Stop(1e-9, strict="skip"))(torch.zeros_like(x), x, ids, segments=ids)
    assert solution.status.tolist() == [Status.CONVERGED, Status.NON_FINITE, Status.CONVERGED]
    expected = unroll(f, 0 * x[good], x[good], ids[good])
    assert_near(solution.value[good], expected, 1e-8)
    assert_near(*(torch.autograd.grad(z.sum(), weight)[0] for z in (solution.value, expected)), 1e-7)


def test_a_tiny_graph_beside_a_huge_one_is_solved_to_its_own_tolerance():
    ids, x = torch.tensor([0, 0, 1, 1, 1]), torch.tensor([1e25, 2e25, 1e-25, 2e-25, 3e-25])
    solution = fixed_point(lambda z: 0.9 * z + x, 0 * x, segments=ids)
    torch.testing.assert_close(solution.value, 10 * x, rtol=2e-3, atol=0)


def test_vmap_maps_a_batch_of_graphs_and_its_gradient():
    (f, _), (ids, x) = pooling(), graphs([9, 2])
    stacked = torch.stack([x, 3 * x]).detach()

    def loss(x):
        return fixed_point(f, 0 * x, x, ids, segments=ids, stop=TIGHT).value.sin().sum()

    expected = func.vmap(func.grad(lambda x: unroll(f, 0 * x, x, ids).sin().sum()))(stacked)
    assert_near(func.vmap(func.grad(loss))(stacked), expected, 1e-7)


@torch.no_grad()
def test_memory_follows_the_nodes_and_not_the_largest_graph():
    def peak(sizes):
        ids, x = graphs(sizes, width=16)
        return peak_memory(lambda: fixed_point(lambda z: 0.9 * z.sin() + x, 0 * x, segments=ids))

    assert peak([2000] + [20] * 49) < 1.4 * peak([60] * 50)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"segments": torch.zeros(3)}, "tensor of integers"),
        ({"segments": torch.tensor([0, 1])}, "each of the state's 3 rows"),
        ({"segments": torch.tensor([0, -1, 1])}, "number the samples from 0"),
        ({"segments": torch.tensor([0, 1, 10**12])}, "number the samples from 0"),
        ({"compact": True}, "compact=True"),
        ({"batched": False}, "batched=False"),
        ({"solver": TorchDEQSolver("anderson")}, "TorchDEQSolver runs its own loop"),
    ],
)
def test_what_cannot_work_is_refused_by_name(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        fixed_point(torch.cos, torch.zeros(3), **{"segments": torch.tensor([0, 0, 1]), **options})
