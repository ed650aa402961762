import subprocess
import sys
from collections import namedtuple
from types import SimpleNamespace

import pytest
import torch
from hypothesis import find, given
from torch import nn

from implicitmotion.testing import (
    Isometry,
    assert_equivariant,
    isometries,
    motions,
    randomize_weights,
    states,
)


def extrapolate(motion):
    return 2 * motion[:, -1:] - motion[:, -2:-1]


@given(motions(4, 5), isometries())
def test_passes_an_equivariant_forecaster(motion, move):
    assert_equivariant(extrapolate, motion, under=move)
    assert_equivariant(lambda x: SimpleNamespace(positions=extrapolate(x)), motion.float())


@given(states(4, 6, 5))
def test_passes_a_layer_with_structured_state(state):
    def layer(state, gain):
        vectors, scalars = state
        return gain * vectors * scalars[..., None, :1], vectors.square().sum(-2)

    kinds = ("vectors", "scalars")
    assert_equivariant(layer, state, 2.0, takes=(kinds, "scalars"), returns=kinds)
    assert_equivariant(lambda state: layer(state, 1.0), state, takes=kinds, returns=kinds)


def with_handedness(motion):
    steps = motion.diff(dim=1)
    return motion[:, 2:] + torch.linalg.cross(steps[:, 1:], steps[:, :-1])


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("size", [1e-6, 1.0, 1e6])
@pytest.mark.parametrize(
    ("broken", "message"),
    [
        (lambda x: x.relu(), "rotation and a shift of 0:"),
        (with_handedness, "mirror"),
        (lambda x: 1.01 * x, "rotation and a shift of [^:]*[1-9]"),
        (lambda x: x * torch.nan, "not finite"),
        (lambda x: x * torch.inf, "not finite"),
    ],
)
def test_fails_for_each_broken_symmetry_at_any_scale(broken, message, size, dtype):
    with pytest.raises(AssertionError, match=message):
        assert_equivariant(lambda x: size * broken(x / size), size * torch.randn(2, 4, 5, 3, dtype=dtype))


def test_being_far_from_the_origin_hides_no_error():
    with pytest.raises(AssertionError):
        assert_equivariant(lambda x: x + torch.tensor([0, 0.05, 0]), torch.randn(2, 4, 5, 3) + 1000)


def test_fails_when_only_the_moved_result_is_nan():
    with pytest.raises(AssertionError, match="not finite"):
        assert_equivariant(lambda x: x + 0 * x.sqrt(), torch.rand(2, 4, 5, 3))


def test_dropout_is_judged_by_its_mask():
    vectors = torch.randn(4, 3, 8)
    kinds = {"takes": "vectors", "returns": "vectors"}
    assert_equivariant(lambda v: v * nn.functional.dropout(torch.ones(4, 1, 8)), vectors, **kinds)
    with pytest.raises(AssertionError):
        assert_equivariant(nn.Dropout(), vectors, **kinds)


def test_random_weights_expose_a_branch_that_starts_at_zero():
    branch = nn.Linear(3, 3, bias=False)
    nn.init.zeros_(branch.weight)
    motion = torch.randn(2, 4, 5, 3)
    assert_equivariant(lambda x: x + branch(x), motion)
    randomize_weights(branch)
    with pytest.raises(AssertionError):
        assert_equivariant(lambda x: x + branch(x), motion)


@pytest.mark.parametrize(
    ("kinds", "message"),
    [
        ({"takes": "vectors"}, r"shape \(2, 5, 3\)"),
        ({"takes": "vector"}, "expected one of"),
        ({"takes": "scalars"}, "No argument moves"),
        ({"returns": ("positions",) * 3}, "3 kinds"),
    ],
)
def test_wrong_kinds_are_explained(kinds, message):
    with pytest.raises(ValueError, match=message):
        assert_equivariant(lambda x: (x, x), torch.randn(2, 5, 3), **kinds)


def test_dicts_are_checked_key_by_key():
    def drift(system, leak=0):
        return {
            "energy": system["v"].square().sum(-1) + leak * system["v"][..., 0],
            "x": system["x"] + system["v"],
        }

    system = {"x": torch.randn(2, 5, 3), "v": torch.randn(2, 5, 3), "name": "five"}
    takes, returns = (
        {"name": "scalars", "v": "directions", "x": "positions"},
        {"x": "positions", "energy": "scalars"},
    )
    assert_equivariant(drift, system, takes=takes, returns=returns)
    assert_equivariant(lambda named: {"y": [named["x"]]}, {"x": system["x"]})
    with pytest.raises(AssertionError, match=r"result\['energy'\]"):
        assert_equivariant(drift, system, 0.1, takes=(takes, "scalars"), returns=returns)
    with pytest.raises(ValueError, match=r"keys \['energy', 'x'\]"):
        assert_equivariant(drift, system, takes=takes, returns={"x": "positions"})


def test_a_named_tuple_with_positions_is_checked_whole_when_each_field_has_a_kind():
    result = namedtuple("Result", "positions height")
    with pytest.raises(AssertionError, match=r"result\[1\]"):
        assert_equivariant(
            lambda x: result(x, x[..., 2]), torch.randn(5, 3), returns=("positions", "scalars")
        )


@given(isometries())
def test_tensors_turn_on_both_axes(move):
    a, b = torch.randn(2, 4, 3, 1, dtype=torch.float64)
    torch.testing.assert_close(move(a @ b.mT, "tensors"), move(a, "vectors") @ move(b, "vectors").mT)


def test_a_function_of_tensors_may_multiply_them_but_not_their_entries():
    strain, kinds = torch.randn(4, 3, 3), {"takes": "tensors", "returns": "tensors"}
    assert_equivariant(lambda t: t @ t.mT + torch.eye(3), strain, **kinds)
    with pytest.raises(AssertionError, match="'tensors'"):
        assert_equivariant(lambda t: t * t.mT, strain, **kinds)
    with pytest.raises(ValueError, match=r"\(\.\.\., 3, 3\)"):
        assert_equivariant(lambda t: t, strain[:, :2], **kinds)


def test_permutations_follow_particles_pairs_indices_and_totals():
    def springs(x, stiffness, edge_index):
        offsets = x[:, :, None] - x[:, None]
        lengths = offsets[:, edge_index[0], edge_index[1]].norm(dim=-1)
        return (
            (stiffness[..., None] * offsets).sum(2),
            offsets,
            lengths,
            x.mean(1),
            stiffness.sum((0, 1)).argmax(),
        )

    assert_equivariant(
        springs,
        *(torch.randn(2, 5, 3), torch.rand(2, 5, 5), torch.tensor([[0, 1, 4], [2, 3, 0]])),
        takes=("positions", "pair scalars", "indices"),
        returns=("directions", "pair directions", "global scalars", "global positions", "indices"),
        permute=1,
    )


@pytest.mark.parametrize(
    "broken", [lambda x: x.roll(1, 1), lambda x: x[:, -1:].expand_as(x), lambda x: x.flip(1)]
)
def test_depending_on_the_order_fails_only_when_permuted(broken):
    assert_equivariant(broken, torch.randn(2, 6, 3))
    with pytest.raises(AssertionError, match="permutation"):
        assert_equivariant(broken, torch.randn(2, 6, 3), permute=1)


def test_permutations_alone_can_be_checked_and_their_mistakes_are_explained():
    kinds = {"takes": "scalars", "returns": "scalars"}
    assert_equivariant(lambda h: h.softmax(0), torch.randn(6, 4), permute=0, **kinds)
    with pytest.raises(ValueError, match="'global scalars'"):
        assert_equivariant(lambda h: h.sum(0), torch.randn(6, 4), permute=0, **kinds)
    with pytest.raises(ValueError, match="2 particles or more"):
        assert_equivariant(lambda h: h, torch.randn(1, 4), permute=0, **kinds)


@given(isometries())
def test_isometries_keep_distances(move):
    points = torch.randn(6, 3, dtype=torch.float64)
    torch.testing.assert_close(torch.pdist(move(points)), torch.pdist(points))


def test_strategies_reach_mirrors_long_shifts_and_rest():
    assert isinstance(find(isometries(), lambda m: bool(m.matrix.det() < 0 < m.shift.norm() - 100)), Isometry)
    assert find(motions(3, 2), lambda motion: not motion.diff(dim=1).any()).shape == (2, 3, 2, 3)


def test_only_the_strategies_need_hypothesis():
    code = (
        "import sys; sys.modules['hypothesis'] = None\n"
        "import torch; from implicitmotion import testing\n"
        "testing.assert_equivariant(lambda x: x, torch.randn(4, 3)); print('checked')\n"
        "testing.isometries()"
    )
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert run.stdout == "checked\n"
    assert "implicitmotion[test]" in run.stderr
