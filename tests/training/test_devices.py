import pytest
import torch

from implicitmotion import fit
from implicitmotion.training import RECIPES, Recipe, devices
from implicitmotion.training.optimiser import Muon, Optimiser
from tests.models.small import leg_clips, small_deq


def test_each_process_gets_its_own_card(monkeypatch):
    monkeypatch.setenv("LOCAL_RANK", "3")
    chosen = [str(devices.choose_device(wanted)) for wanted in ("cuda", "cuda:1", "cpu")]
    assert chosen == ["cuda:3", "cuda:1", "cpu"]


def test_nothing_runs_in_bfloat16_where_it_would_be_emulated(monkeypatch):
    monkeypatch.setenv("ONEDNN_MAX_CPU_ISA", "AVX2")
    assert not devices.uses_bfloat16(Recipe(), torch.device("cpu"), torch.float32)
    assert type(Optimiser(small_deq(), Recipe(), 10, 1).optimisers[1]) is Muon


@pytest.mark.parametrize("shape", [(24, 8), (8, 24)])
def test_muon_in_float32_takes_torchs_steps(shape):
    start, gradients, moved = torch.randn(shape), torch.randn(3, *shape), []
    for kind in (Muon, torch.optim.Muon):
        weight = torch.nn.Parameter(start.clone())
        optimiser = kind([weight], 0.1, 0.2)
        for weight.grad in gradients:
            optimiser.step()
        moved.append(weight.detach() - start)
    assert (moved[0] - moved[1]).norm() < 0.03 * moved[1].norm()


def test_compiling_without_a_compiler_is_refused_before_anything_is_written(monkeypatch, tmp_path):
    monkeypatch.setattr(devices, "_compiler_works", lambda device: False)
    with pytest.raises(ValueError, match=r"needs a working C\+\+ compiler"):
        fit(small_deq(), leg_clips(), tmp_path / "run", steps=1, recipe=Recipe(compile=True))
    assert not (tmp_path / "run").exists()
    with pytest.warns(UserWarning, match="no working compiler"):
        assert not devices.uses_compiler(Recipe(), torch.device("cpu"), 10_000)


def test_the_published_recipe_decays_every_second_epoch_and_never_clips():
    model = small_deq()
    optimiser = Optimiser(model, RECIPES["as-published"], steps=100, epoch=10)
    assert [optimiser.rate(step) for step in (0, 19, 20, 39, 40)] == [1, 1, 0.98, 0.98, 0.98**2]
    weight = optimiser.parameters[0]
    weight.grad = torch.full_like(weight, 1000.0)
    optimiser.step(0)
    assert optimiser.tensors()["0.0.exp_avg"].unique().tolist() == pytest.approx([100])
