"""Every cell on edge lists, cutoffs and padding."""

from functools import cache

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.testing import assert_close

from implicitmotion import equivariant as blocks
from implicitmotion import fixed_point
from implicitmotion.equivariant import Condition, neighbours
from implicitmotion.equivariant.irreps import IrrepsCell, from_irreps, state_irreps, to_irreps
from implicitmotion.solvers import Stop
from implicitmotion.testing import assert_equivariant, isometries, randomize_weights

C, D = 4, 8
STATE = ("vectors", "scalars")
CELLS = {
    "particle": lambda: blocks.ParticleCell(C, D, 8),
    "gated": lambda: blocks.GatedCell(C, D),
    "eqmotion": lambda: blocks.EqMotionCell(None, C, D),
    "irreps": lambda: IrrepsCell(state_irreps(C, D), lmax=1),
}


@cache
def cell_of(name):
    torch.manual_seed(0)
    return randomize_weights(CELLS[name](), 0.2).double()


def system(*shape):
    """Positions, vectors and scalars."""
    return [torch.randn(*shape, *rest, dtype=torch.float64) for rest in [(3,), (3, C), (D,)]]


def two_steps(name, positions, vectors, scalars, edge_index=None, **options):
    cell, graph = cell_of(name), neighbours(positions, edge_index, **options)
    if name == "irreps":
        injected, edges = to_irreps(vectors, scalars), cell.edges(positions, graph=graph)
        return from_irreps(cell(cell(injected, injected, edges), injected, edges), cell.irreps)
    condition = Condition(vectors, scalars, graph)
    return cell(cell((vectors, scalars), condition), condition)


@given(st.integers(1, 12), st.floats(0.1, 4))
def test_the_search_finds_exactly_the_real_pairs_within_the_cutoff(particles, cutoff):
    positions, mask = system(3, particles)[0], torch.rand(3, particles) < 0.8
    graph = neighbours(positions, cutoff=cutoff, mask=mask)
    found = graph.sum(torch.eye(particles, dtype=torch.float64)[graph.senders])
    expected = (1 - (torch.cdist(positions, positions) / cutoff) ** 4).clamp_min(0) ** 3
    assert_close(
        found, expected * (mask[:, None] & mask[:, :, None] & ~torch.eye(particles, dtype=torch.bool))
    )


def test_the_list_grows_with_the_neighbours_and_not_with_the_pairs():
    line = torch.arange(10_000.0)[:, None] * torch.tensor([1.0, 0, 0])
    assert neighbours(line, cutoff=1.5).senders.shape == (2 * 9_999,)


@pytest.mark.parametrize("name", CELLS)
@settings(max_examples=4)
@given(isometries())
def test_cell_follows_isometries_and_permutations(name, move):
    def run(positions, vectors, scalars, mask, edge_index):
        searched = two_steps(name, positions, vectors, scalars, cutoff=2.0, mask=mask)
        return searched, two_steps(name, positions, vectors, scalars, edge_index)

    assert_equivariant(
        run,
        *(*system(2, 6), torch.rand(2, 6) < 0.8, torch.randint(-1, 6, (2, 2, 9))),
        takes=("positions", *STATE, "scalars", "indices"),
        returns=(STATE, STATE),
        under=move,
        permute=1,
    )


@pytest.mark.parametrize("cutoff", [None, 2.0])
@pytest.mark.parametrize("name", CELLS)
def test_padding_even_with_nan_changes_no_value_and_no_gradient(name, cutoff):
    padded, mask = system(2, 6), torch.tensor([[False, True, True, False, True, True], [True] * 6])
    for part in padded:
        part[~mask] = torch.nan
    together = two_steps(name, *padded, cutoff=cutoff, mask=mask)
    alone = two_steps(name, *(part[:1, mask[0]] for part in padded), cutoff=cutoff)
    assert_close([part[:1, mask[0]] for part in together], alone)
    assert not any(part[~mask].any() for part in together)
    weights = list(cell_of(name).parameters())
    gradients = [
        torch.autograd.grad(sum(part[0].sum() for part in state), weights) for state in (together, alone)
    ]
    assert_close(*gradients)


@pytest.mark.parametrize("name", CELLS)
def test_a_neighbour_fades_out_at_the_cutoff(name):
    _, vectors, scalars = system(1, 2)

    def at(distance):
        return two_steps(
            name, torch.tensor([[[0, 0, 0], [distance, 0, 0]]]).double(), vectors, scalars, cutoff=2.0
        )

    assert_close(at(1.999), at(5.0), rtol=0, atol=1e-7)
    assert (at(1.0)[0] - at(5.0)[0]).abs().max() > 1e-5


@pytest.mark.parametrize("name", ["particle", "gated", "irreps"])
def test_messages_run_from_the_first_row_to_the_second_and_one_graph_needs_no_batch_axis(name):
    parts, edge = system(3), torch.tensor([[0], [2]])
    linked, apart = (two_steps(name, *parts, edge_index)[1] for edge_index in (edge, edge[:, :0]))
    assert (linked != apart).any(-1).tolist() == [False, False, True]
    assert_close(two_steps(name, *(part[None] for part in parts), edge)[1][0], linked)


@pytest.mark.parametrize("name", ["gated", "eqmotion"])
def test_a_list_of_all_pairs_gives_what_the_dense_graph_gives(name):
    positions, *state = system(2, 5)
    graph, dense = neighbours(positions), torch.rand(2, 5, 5, 4, dtype=torch.float64)
    graph = graph.with_features(dense[:, graph.receivers[0], graph.senders[0]])
    if name == "gated":
        cell, dense = cell_of(name), dense.movedim(-1, 1) * (1 - torch.eye(5)) / 4
    else:
        cell = randomize_weights(blocks.EqMotionCell(5, C, D)).double()
    assert_close(cell(state, Condition(*state, graph)), cell(state, Condition(*state, dense)))


def test_irreps_cell_takes_features_for_each_pair_or_each_edge():
    cell, positions, table = (
        IrrepsCell("2x0e + 1x1o", edge_features=2),
        torch.randn(2, 4, 3),
        torch.randn(2, 4, 4, 2),
    )
    graph = neighbours(positions, torch.tensor([[0, 3], [1, 2]]))
    by_edge = cell.edges(positions, table[:, [1, 2], [0, 3]], graph)
    assert_close(cell.edges(positions, table, graph).weights, by_edge.weights)


def test_particle_cell_ignores_shifts_conserves_momentum_and_solves_each_sample_alone():
    cell, (positions, vectors, scalars) = cell_of("particle"), system(4, 7)

    def solve(points, scalars, **options):
        condition = Condition(points, scalars, neighbours(points[..., 0], cutoff=2.5))
        start = torch.zeros_like(points), torch.zeros_like(scalars)
        return fixed_point(cell, start, condition, stop=Stop(rtol=1e-11), **options).value

    points = positions[..., None] + 0.3 * vectors
    assert_equivariant(solve, points, scalars, takes=("points", "scalars"), returns=STATE, permute=1)
    together = solve(points, scalars, compact=True)
    assert together[0].sum(1).abs().max() < 1e-12 < 1e-3 < together[0].abs().max()
    assert_close([part[2:3] for part in together], solve(points[2:3], scalars[2:3]))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cutoff": 0.0}, "positive distance"),
        ({"cutoff": float("nan")}, "positive distance"),
        ({"mask": torch.ones(2, 4)}, "bool mask"),
        ({"mask": torch.ones(4, dtype=torch.bool)}, r"bool mask \(2, 4\)"),
        ({"edge_index": torch.zeros(5, 2, dtype=torch.long)}, r"\(2, E\)"),
        ({"edge_index": torch.zeros(2, 5)}, "integer"),
        ({"edge_index": torch.tensor([[0], [4]])}, "index 4 is out of bounds"),
    ],
)
def test_bad_graphs_are_explained(options, message):
    with pytest.raises((ValueError, RuntimeError), match=message):
        neighbours(torch.randn(2, 4, 3), **options)


def test_other_mistakes_are_explained():
    positions, *state = system(2, 4)
    with pytest.raises(ValueError, match="no particles"):
        neighbours(positions[:, :0])
    with pytest.raises(ValueError, match="not finite"):
        neighbours(positions / 0, cutoff=1.0)
    with pytest.raises(ValueError, match=r"each particle, \(2, 3, \.\.\.\)"):
        cell_of("gated")(state, Condition(*state, neighbours(positions[:, :3])))
    with pytest.raises(ValueError, match=r"edge features \(2, 12, 8\)"):
        cell_of("particle")(
            state, Condition(*state, neighbours(positions).with_features(torch.ones(2, 12, 1)))
        )
    for name in ("particle", "eqmotion"):
        with pytest.raises(ValueError, match="EdgeList"):
            cell_of(name)(state, Condition(*state, torch.rand(2, 8, 4, 4)))
