"""What sets a user's model apart: how it is declared, rebuilt and named."""

import json
import pickle
from dataclasses import dataclass, replace
from functools import partial

import pytest
import torch
from torch import nn

from implicitmotion import ImplicitLayer, Stream, fit, load, save
from implicitmotion.backward import IFT, JFB, Neumann
from implicitmotion.equivariant import DCTDecoder, GatedCell, KinematicEncoder
from implicitmotion.models import EquilibriumForecaster, MotionDEQ
from implicitmotion.models.checkpoints import read_tensors, write_tensors
from implicitmotion.solvers import Anderson, Broyden, FixedPoint, Stop
from implicitmotion.training import RECIPES, evaluate_rounds, fit_adapter
from tests.models.own import ByHand, Explicit, Narrow, TenLines
from tests.models.small import FUTURE, LEGS, PAST, leg_clips, small_deq, wandering


def test_solver_and_gradient_objects_are_used_and_saved(tmp_path):
    model = small_deq(solver=Broyden(memory=5), gradient=Neumann(3))
    save(model, tmp_path)
    for each in (model, load(tmp_path)):
        assert (each.layer.solver, each.layer.backward) == (Broyden(memory=5), Neumann(3))


@pytest.mark.parametrize("gradient", [JFB(), IFT(solver=Broyden(), stop=Stop(rtol=1e-2), order=2)], ids=str)
def test_settings_swapped_after_building_are_saved(gradient, tmp_path):
    model = small_deq()
    swapped = {"solver": Anderson(memory=3), "backward": gradient, "eval_stop": Stop(1e-5, max_steps=7)}
    vars(model.layer).update(swapped)
    save(model, tmp_path)
    assert {name: getattr(load(tmp_path).layer, name) for name in swapped} == swapped


@dataclass(frozen=True)
class Mine(FixedPoint):
    pass


def test_a_solver_of_ones_own_never_reverts_in_silence(tmp_path):
    model = small_deq()
    model.layer.solver = Mine(0.5)
    save(model, tmp_path)
    with pytest.raises(ValueError, match="built with a <Mine>"):
        load(tmp_path)
    save(small_deq(solver=Mine(0.5)), tmp_path)
    assert load(tmp_path, cls=partial(MotionDEQ, solver=Mine(0.5))).layer.solver == Mine(0.5)
    with pytest.raises(ValueError, match="built with a <Mine>"):
        load(tmp_path, cls=partial(MotionDEQ, solver=Mine(0.9)))


def test_an_object_among_the_arguments_must_be_given_again(tmp_path):
    model, history = Explicit(LEGS, activation=nn.Tanh), wandering()
    save(model, tmp_path)
    with pytest.raises(ValueError, match="<Tanh> as its activation"):
        load(tmp_path, cls=Explicit)
    loaded = load(tmp_path, cls=partial(Explicit, activation=nn.Tanh))
    assert loaded(history).positions.equal(model(history).positions)


def test_an_assembly_of_mixed_parts_trains_and_loads_through_a_function(tmp_path):
    def assemble(skeleton, past, future):
        layer = ImplicitLayer(GatedCell(8, 16), Broyden(), Neumann(2), Stop(rtol=1e-3, strict=False))
        encoder = KinematicEncoder(skeleton.parents, past, 8, 16)
        return EquilibriumForecaster(skeleton, past, future, encoder, layer, DCTDecoder(8, future))

    model, history = (
        fit(assemble(LEGS, PAST, FUTURE), leg_clips(), tmp_path, steps=2, progress=False),
        wandering(),
    )
    with pytest.raises(ValueError, match="as its encoder"):
        load(tmp_path, cls=EquilibriumForecaster)
    assert load(tmp_path, cls=assemble)(history).positions.equal(model(history).positions)


def test_a_subclass_is_never_loaded_as_its_parent_or_as_a_stranger(tmp_path):
    class Impostor(MotionDEQ):
        name = "motiondeq"

    save(Impostor(LEGS, PAST, FUTURE, channels=8, features=16), tmp_path)
    with pytest.raises(ValueError, match=r"Impostor.*never imports code.*cls="):
        load(tmp_path)
    save(small_deq(), tmp_path)
    assert type(load(tmp_path, cls=Impostor)) is Impostor
    save(ByHand(LEGS), tmp_path)
    with pytest.raises(ValueError, match="holds a by hand, not a motiondeq"):
        load(tmp_path, cls=MotionDEQ)


def test_a_checkpoint_cannot_name_anything_else_to_build(tmp_path):
    save(small_deq(), path := tmp_path / "m.safetensors")
    tensors, metadata = read_tensors(path)
    config = json.loads(metadata["config"]) | {"solver": {"__type__": "builtins.open", "file": "x"}}
    write_tensors(path, tensors, metadata | {"config": json.dumps(config)})
    with pytest.raises(ValueError, match="cannot hold"):
        load(path)


@torch.no_grad()
@pytest.mark.parametrize("build", [TenLines, Narrow])
def test_a_model_that_takes_a_start_streams_warm_for_each_person(build):
    model, frames = (
        build(LEGS, PAST, FUTURE).eval(),
        wandering(2, 1) + 0.03 * torch.arange(16.0).view(-1, 1, 1),
    )
    stream, cold = Stream(model, rtol=1e-3), model(frames[:, -PAST:])
    stream.push(frames[:, :10])
    stream.reset([1])
    for frame in frames[:, 10:15].split(1, dim=1):
        mixed = stream.push(frame)
    assert mixed.solution.steps[0] < cold.solution.steps[0] / 2
    assert mixed.solution.steps[1] == cold.solution.steps[1]
    torch.testing.assert_close(stream.push(frames[:, 15:]).positions, cold.positions, atol=1e-3, rtol=0)


def test_a_model_is_given_the_budgets_and_masks_that_it_takes():
    model, seen = ByHand(LEGS, PAST, FUTURE), []
    model.register_forward_pre_hook(lambda _, __, keywords: seen.append(keywords), with_kwargs=True)
    fit(
        model,
        leg_clips(),
        steps=1,
        recipe=replace(RECIPES["motiondeq"], batch=4, budget=(2, 2), long_solves=0.0),
    )
    assert (seen[0]["stop"].max_steps, seen[0]["mask"].shape) == (2, (4, 1, 32))
    with pytest.raises(ValueError, match="TenLines takes no dropout mask"):
        fit(TenLines(LEGS, PAST, FUTURE), leg_clips(), steps=1, recipe=RECIPES["motiondeq"])


def test_a_subclass_gets_an_adapter_and_keeps_it(tmp_path):
    recipe = replace(RECIPES["adapter"], batch=4)
    model = fit_adapter(
        Narrow(LEGS, PAST, FUTURE), leg_clips(), tmp_path, steps=2, recipe=recipe, progress=False
    )
    errors = evaluate_rounds(load(tmp_path, cls=Narrow), leg_clips(1), rounds=2)
    assert errors == evaluate_rounds(model, leg_clips(1), rounds=2)
    assert errors["with"] != errors["without"]
    with pytest.raises(ValueError, match="TenLines has no place"):
        fit_adapter(TenLines(LEGS, PAST, FUTURE), leg_clips())


@pytest.mark.parametrize("preset", ["fast"])
def test_a_model_can_be_sent_to_a_worker_process(preset):
    model, history = small_deq(preset=preset), wandering()
    copy = pickle.loads(pickle.dumps(model))
    assert copy.config() == model.config()
    assert copy(history).positions.equal(model(history).positions)
