"""Every block under our checker and, as a second opinion, under e3nn's."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import pytest
import torch
from e3nn.util import test as e3nn_test
from hypothesis import given, settings

from implicitmotion import equivariant as blocks
from implicitmotion.equivariant.irreps import from_irreps, to_irreps
from implicitmotion.testing import assert_equivariant, isometries, motions, randomize_weights, states

T, J, C, D = 5, 4, 8, 8
SPEED = torch.tensor(0.05, dtype=torch.float64)
STATE, SHIFTING_STATE = ("vectors", "scalars"), ("points", "scalars")
CONDITION = (*STATE, "scalars", "vectors", "vectors", "scalars", "scalars")


class Case(NamedTuple):
    """How to build a block and call it on a history X, a state (G, H) and a second state (X_G, X_H)."""

    build: Callable
    call: Callable
    returns: object
    shifts: bool = False


def condition(X, X_G, X_H):
    # With J = 4, one shape serves as the paper's (B, J, J, 4) and the fast preset's (B, heads, J, J).
    graph = torch.linspace(0, 1, 2 * J**3, dtype=X_G.dtype).view(2, J, J, J)
    return blocks.Condition(X_G, X_H, graph, X_G - X_G.roll(1, -1), axes=X_G[:, 0, :, :3])


def as_cell(block, X, state, other):
    return block(state, condition(X, *other))


def as_encoder(block, X, state, other):
    return block(X, SPEED)


def as_decoder(block, X, state, other):
    return block(state, condition(X, *other), X, SPEED)


def on_vectors(block, X, state, other):
    return block(state[0])


def on_state(block, X, state, other):
    return block(*state)


CASES = {
    "centroid": Case(lambda: blocks.centroid, on_vectors, "points", True),
    "lengths": Case(lambda: blocks.lengths, on_vectors, "scalars"),
    "first_guess": Case(lambda: blocks.first_guess, lambda f, X, *_: f(X, C, D), SHIFTING_STATE, True),
    "VectorLinear": Case(lambda: blocks.VectorLinear(C, 3), on_vectors, "vectors"),
    "VectorLinear-centred": Case(lambda: blocks.VectorLinear(C, 3, centred=True), on_vectors, "points", True),
    "VectorGate": Case(lambda: blocks.VectorGate(C, D), on_state, "points", True),
    "VectorReLU": Case(lambda: blocks.VectorReLU(C), on_vectors, "points", True),
    "Injection": Case(lambda: blocks.Injection(C, D), as_cell, SHIFTING_STATE, True),
    "InteractionGraph": Case(lambda: blocks.InteractionGraph(J, C, D), on_state, "scalars", True),
    "MessagePassing": Case(
        lambda: blocks.MessagePassing(J, C, D),
        lambda block, X, state, other: block(state, condition(X, *other).graph),
        STATE,
        True,
    ),
    "EqMotionLayer": Case(lambda: blocks.EqMotionLayer(J, C, D), as_cell, SHIFTING_STATE, True),
    "EqMotionCell": Case(lambda: blocks.EqMotionCell(J, C, D), as_cell, SHIFTING_STATE, True),
    "DCTEncoder": Case(lambda: blocks.DCTEncoder(J, T, C, D), as_encoder, CONDITION),
    "DCTDecoder": Case(lambda: blocks.DCTDecoder(C, 6), as_decoder, "directions"),
    "BodyAxes": Case(lambda: blocks.BodyAxes(J), lambda block, X, *_: block(X[:, -1]), "vectors"),
    "JointGraph-mix_joints": Case(
        lambda: blocks.JointGraph(J, D),
        lambda block, X, state, other: [blocks.mix_joints(block(other[1]), part) for part in state],
        STATE,
    ),
    "AdditiveInjection": Case(blocks.AdditiveInjection, as_cell, STATE),
    "GatedCell": Case(lambda: blocks.GatedCell(C, D), as_cell, STATE),
    "KinematicEncoder": Case(lambda: blocks.KinematicEncoder([-1, 0, 1, -1], T, C, D), as_encoder, CONDITION),
    "VelocityDecoder": Case(lambda: blocks.VelocityDecoder(C, D, 6), as_decoder, "directions"),
    "CorrectionAdapter": Case(
        lambda: blocks.CorrectionAdapter(J, T, C, D), lambda block, X, state, _: block(state, X), STATE
    ),
}


@cache
def block_of(name):
    torch.manual_seed(0)
    block = CASES[name].build()
    return randomize_weights(block).double() if isinstance(block, torch.nn.Module) else block


@pytest.mark.parametrize("name", CASES)
@settings(max_examples=6)
@given(motions(T, J), states(J, C, D), states(J, C, D), isometries())
def test_block_follows_rotations_mirrors_and_its_shifts(name, history, state, other, move):
    case = CASES[name]
    takes = ("positions", SHIFTING_STATE, SHIFTING_STATE) if case.shifts else ("directions", STATE, STATE)
    assert_equivariant(
        lambda *inputs: case.call(block_of(name), *inputs),
        *(history, state, other),
        takes=takes,
        returns=case.returns,
        under=move,
        atol=1e-9,
    )


def ask_e3nn(function, returns):
    """Run e3nn's checker on `function(history, state, other)`, with the states passed as irreps."""
    irreps, kinds = f"{D}x0e + {C}x1o", [returns] if isinstance(returns, str) else returns

    def with_kinds(history, state, other):
        results = function(history, from_irreps(state, irreps), from_irreps(other, irreps))
        results = [results] if isinstance(returns, str) else results
        return [(result, kind) for result, kind in zip(results, kinds, strict=True) if result is not None]

    def on_irreps(*inputs):
        results = with_kinds(*inputs)
        assert all(result.isfinite().all() for result, _ in results)  # e3nn's checker would pass NaN
        return [result.mT if kind in ("vectors", "points") else result for result, kind in results]

    draws = [to_irreps(torch.randn(2, J, 3, C), torch.randn(2, J, D)).double() for _ in range(2)]
    inputs = [0.2 * torch.randn(2, T, J, 3, dtype=torch.float64), *draws]
    outputs = [None if kind == "scalars" else "1o" for _, kind in with_kinds(*inputs)]
    e3nn_test.assert_equivariant(on_irreps, inputs, ["1o", irreps, irreps], outputs, tolerance=1e-4)


@pytest.mark.parametrize("name", CASES)
def test_e3nn_agrees(name):
    ask_e3nn(lambda *inputs: CASES[name].call(block_of(name), *inputs), CASES[name].returns)


def test_e3nn_objects_to_a_broken_block():
    with pytest.raises(AssertionError, match="equivariance error"):
        ask_e3nn(lambda history, state, other: state[0].relu(), "vectors")
