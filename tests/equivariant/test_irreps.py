import subprocess
import sys

import pytest
import torch
from e3nn import o3
from e3nn.util import test as e3nn_test
from torch import nn
from torch.testing import assert_close

from examples import charged_particles
from implicitmotion import ImplicitLayer
from implicitmotion.backward import IFT
from implicitmotion.equivariant.irreps import (
    IrrepsCell,
    IrrepsDropout,
    IrrepsNorm,
    from_irreps,
    state_irreps,
    to_irreps,
)
from implicitmotion.layers import Dropout
from implicitmotion.solvers import Stop
from implicitmotion.testing import assert_equivariant, randomize_weights

IRREPS = o3.Irreps("4x0e + 2x1o + 1x1e + 2x2e")
TIGHT = Stop(rtol=1e-12)


@pytest.fixture(scope="module")
def built_cell():
    torch.manual_seed(0)
    return randomize_weights(IrrepsCell(IRREPS, dropout=Dropout(0.3)), 0.3).double()


@pytest.fixture
def cell(built_cell):
    return built_cell.eval()


def features(*shape):
    return torch.randn(*shape, IRREPS.dim, dtype=torch.float64)


def positions(*shape):
    return torch.randn(*shape, 3, dtype=torch.float64)


def solve(cell, injected, where, order=1):
    layer = ImplicitLayer(cell, backward=IFT(stop=TIGHT, order=order), stop=TIGHT)
    return layer(torch.zeros_like(injected), injected, cell.edges(where)).value


def seeded(function):
    def call(*arguments):
        with torch.random.fork_rng():
            torch.manual_seed(1)
            return function(*arguments)

    return call


def test_conversion_round_trips_and_turns_as_e3nn_expects():
    vectors, scalars = torch.randn(2, 5, 3, 4), torch.randn(2, 5, 6)
    irreps, mirror = state_irreps(4, 6), -o3.rand_matrix()
    assert_close(from_irreps(to_irreps(vectors, scalars), irreps), (vectors, scalars))
    assert_close(
        to_irreps(mirror @ vectors, scalars), to_irreps(vectors, scalars) @ irreps.D_from_matrix(mirror).T
    )


def test_conversion_picks_only_true_vectors_and_scalars():
    vectors, scalars = from_irreps(torch.arange(17.0), "1x1o + 1x0o + 1x1e + 2x0e + 1x2e + 1x1o")
    assert vectors.T.tolist() == [[0, 1, 2], [14, 15, 16]]
    assert scalars.tolist() == [7, 8]
    assert from_irreps(torch.zeros(4, 2), "2x0e")[0].shape == (4, 3, 0)


@pytest.mark.parametrize(
    "block", [IrrepsNorm(IRREPS), IrrepsDropout(IRREPS, nn.Dropout(0.5))], ids=["norm", "dropout"]
)
def test_norm_and_dropout_pass_e3nns_checker(block):
    inputs = features(3, 4)
    assert randomize_weights(block).double()(inputs).isfinite().all()
    e3nn_test.assert_equivariant(seeded(block), [inputs], [IRREPS], [IRREPS], tolerance=1e-4)


def test_norm_gives_each_term_unit_size_and_keeps_zero():
    norm = IrrepsNorm(IRREPS)
    for term in IRREPS.slices():
        assert_close(norm(100 * features(6).float())[:, term].square().mean(-1), torch.ones(6))
    assert not norm(torch.zeros(IRREPS.dim)).any()


def test_dropout_drops_whole_irreps_and_only_in_training():
    dropout = IrrepsDropout("50x2e", nn.Dropout(0.5))
    kept = dropout(torch.ones(250)).view(50, 5)
    assert set(kept.sum(1).tolist()) == {0, 10}
    assert dropout.eval()(torch.ones(250)).eq(1).all()


@pytest.mark.parametrize("training", [False, True], ids=["plain", "dropout"])
def test_fixed_point_passes_e3nns_checker(cell, training):
    cell.train(training)
    inputs, solved = [features(2, 4), positions(2, 4)], seeded(lambda *inputs: solve(cell, *inputs))
    e3nn_test.assert_equivariant(solved, inputs, [IRREPS, "cartesian_points"], [IRREPS], tolerance=1e-4)
    assert solved(*inputs).eq(0).any() == training


def test_messages_fill_every_irrep_from_scalars_and_geometry(cell):
    injected = features(2, 4) * (torch.arange(IRREPS.dim) < 4)
    state = solve(cell, injected, positions(2, 4))
    assert all(state[..., term].abs().mean() > 1e-5 for term in IRREPS.slices())
    assert_equivariant(
        lambda where: from_irreps(solve(cell, injected, where), IRREPS),
        positions(2, 4),
        returns=("vectors", "scalars"),
        rtol=1e-5,
    )


@pytest.mark.parametrize("spread", [1.0, 0.0], ids=["apart", "coincident"])
def test_force_loss_gradient_equals_that_of_unrolled_iteration(cell, spread):
    injected, where = features(1, 3), (spread * positions(1, 3)).requires_grad_()
    unrolled, edges = torch.zeros_like(injected), cell.edges(where)
    for _ in range(25):
        unrolled = cell(unrolled, injected, edges)
    gradients = []
    for state in (solve(cell, injected, where, order=2), unrolled):
        (forces,) = torch.autograd.grad(state[..., 0].sum(), where, create_graph=True)
        gradients.append(torch.autograd.grad(forces.square().sum(), [where, *cell.parameters()]))
    assert_close(*gradients, rtol=1e-6, atol=1e-9)


def test_mistakes_are_explained(cell):
    with pytest.raises(ValueError, match="first term"):
        IrrepsCell("2x1o + 2x0e")
    with pytest.raises(ValueError, match="dropout module"):
        IrrepsDropout(IRREPS, 0.1)
    with pytest.raises(ValueError, match="edge features"):
        cell.edges(positions(2, 4), torch.ones(2, 4, 4, 1))
    with pytest.raises(ValueError, match=r"\(\.\.\., 23\)"):
        from_irreps(torch.zeros(22), IRREPS)
    with pytest.raises(ValueError, match="leading axes"):
        to_irreps(torch.zeros(2, 5, 4, 3), torch.zeros(2, 5, 6))


def test_the_other_blocks_do_not_load_e3nn():
    code = "import sys, implicitmotion.equivariant; sys.exit('e3nn' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_the_example_learns_positions_and_forces():
    assert max(charged_particles.main(steps=25, batch=8, irreps="4x0e + 2x1o + 1x2e")) < 0.9
