import json
import shutil
from dataclasses import fields, replace

import pytest
import torch

from implicitmotion import evaluate, fit, load
from implicitmotion.data import Motion
from implicitmotion.models import MotionDEQ
from implicitmotion.training import RECIPES, Recipe, default_recipe, evaluate_rounds, fit_adapter, objective
from implicitmotion.training.evaluation import validation_error
from implicitmotion.training.inputs import as_dataset
from implicitmotion.training.loop import Trainer
from implicitmotion.training.objective import Objective
from tests.models.small import FUTURE, PAST, leg_clips, small_deq

QUICK = Recipe(batch=8, precision="float32")


def train(out=None, steps=45, data=None, recipe=QUICK, **options):
    return fit(small_deq(), data or leg_clips(), out, steps=steps, recipe=recipe, progress=False, **options)


def same_weights(first, second):
    return all(map(torch.equal, first.state_dict().values(), second.state_dict().values(), strict=False))


def has_learnt(model, data=None):
    """Whether it clearly beats the weights that `train` starts from, at the same typical speed."""
    untrained, data = small_deq(), data or leg_clips()
    untrained.speed.copy_(model.speed)
    return evaluate(model, data).mean < 0.9 * evaluate(untrained, data).mean


def interfere(monkeypatch, at, action):
    step = Trainer.step

    def hooked(trainer, number):
        if number == at:
            action(trainer)
        return step(trainer, number)

    monkeypatch.setattr(Trainer, "step", hooked)


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    return train(folder), folder


def test_training_beats_the_baselines_on_unseen_clips():
    model = train(steps=160, data=leg_clips(24), recipe=Recipe(batch=32, dropout=0.0, blend=0.0))
    report = evaluate(model, leg_clips(seed=1))
    assert report.mean < min(map(report.headline, report.baselines.values()))
    assert (model.fps, model.units, model.training) == (30, "mm", False)


def test_an_interrupted_run_resumes_to_the_same_weights_and_log(unbroken, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        interfere(patch, 33, interrupt)
        with pytest.raises(KeyboardInterrupt):
            train(tmp_path)
    with (tmp_path / "metrics.jsonl").open("a") as log:
        log.write('{"step": 4')
    assert same_weights(train(tmp_path, resume=True), unbroken[0])
    assert same_weights(load(tmp_path), unbroken[0])
    assert has_learnt(load(tmp_path))
    assert (tmp_path / "metrics.jsonl").read_text() == (unbroken[1] / "metrics.jsonl").read_text()


def test_a_run_from_before_the_recipe_gained_a_field_resumes(unbroken, tmp_path):
    folder = shutil.copytree(unbroken[1], tmp_path / "run")
    settings = json.loads((folder / "settings.json").read_text())
    for name in ("speed_power", "in_place", "gestures"):
        del settings["recipe"][name]
    (folder / "settings.json").write_text(json.dumps(settings))
    resumed = train(folder, resume=True)
    assert same_weights(resumed, unbroken[0])
    assert has_learnt(resumed)


def test_speed_power_weighs_a_calm_window_above_a_lively_one():
    model = MotionDEQ(leg_clips()[0].skeleton, 4, 2, channels=8, features=16)
    pose, step = torch.randn(1, 1, len(model.skeleton), 3), torch.tensor([1.0, 0, 0])

    def weight(speed):
        window = pose + speed * torch.arange(6.0).view(1, 6, 1, 1) * step
        recipes = (
            Recipe(speed_power=power, dropout=0.0, budget=None, residual_weight=0.0) for power in (1, 0)
        )
        weighted, plain = (Objective(model, recipe)(window[:, :4], window[:, 4:] + 1) for recipe in recipes)
        return (weighted / plain).item()

    assert [weight(0), weight(1), weight(2.15)] == pytest.approx([1.15 / 0.15, 1, 0.5], rel=1e-4)


def test_a_run_is_never_overwritten(unbroken):
    model, folder = unbroken
    with pytest.raises(FileExistsError, match="--resume"):
        train(folder)
    with pytest.raises(ValueError, match="seed was 0 and is now 1"):
        train(folder, resume=True, seed=1)
    with pytest.raises(ValueError, match="data checksum"):
        train(folder, data=leg_clips(seed=2), resume=True)
    assert same_weights(load(folder), model)


def test_divergence_stops_and_leaves_the_last_good_checkpoint(tmp_path, monkeypatch):
    interfere(
        monkeypatch, 25, lambda trainer: trainer.objective.model.layer.cell.expand.bias.data.fill_(torch.nan)
    )
    with pytest.raises(FloatingPointError, match=r"step 26.*not finite.*last good checkpoint"):
        train(tmp_path)
    with pytest.warns(UserWarning, match="only step 20 of 45"):
        assert has_learnt(load(tmp_path))


def interrupt(_):
    raise KeyboardInterrupt


def test_a_run_stopped_before_any_checkpoint_offers_no_model(tmp_path, monkeypatch):
    interfere(monkeypatch, 3, interrupt)
    with pytest.raises(KeyboardInterrupt):
        train(tmp_path)
    with pytest.raises(FileNotFoundError, match="no trained weights yet"):
        load(tmp_path)


@pytest.mark.filterwarnings("ignore:.*only step 20")
@pytest.mark.parametrize("reloaded", [False, True], ids=["the same object", "loaded from the folder"])
def test_a_run_resumes_from_its_own_half_trained_model(unbroken, reloaded, tmp_path, monkeypatch):
    model = small_deq()
    with monkeypatch.context() as patch:
        interfere(patch, 22, interrupt)
        with pytest.raises(KeyboardInterrupt):
            fit(model, leg_clips(), tmp_path, steps=45, recipe=QUICK, progress=False)
    model = load(tmp_path) if reloaded else model
    fit(model, leg_clips(), tmp_path, steps=45, recipe=QUICK, resume=True, progress=False)
    assert same_weights(model, unbroken[0])
    assert has_learnt(model)


def test_a_second_trainer_is_refused_while_the_first_runs(tmp_path, monkeypatch):
    interfere(monkeypatch, 1, lambda _: train(tmp_path, steps=2, resume=True))
    with pytest.raises(FileExistsError, match="another process is training"):
        train(tmp_path, steps=2)


def test_a_run_resumes_at_its_own_rate_and_from_its_own_base(unbroken, tmp_path):
    with pytest.raises(ValueError, match=r"fps was 30\.0 and is now 60"):
        train(unbroken[1], data=[replace(clip, fps=60) for clip in leg_clips()], resume=True)
    options = {"steps": 1, "recipe": replace(RECIPES["adapter"], batch=4), "progress": False}
    fit_adapter(load(unbroken[1]), leg_clips(), tmp_path, **options)
    fit_adapter(load(unbroken[1]), leg_clips(), tmp_path, resume=True, **options)
    with pytest.raises(ValueError, match="base was"):
        fit_adapter(train(steps=1), leg_clips(), tmp_path, resume=True, **options)


def test_validation_chooses_the_weights(tmp_path, monkeypatch):
    scores, real = iter([2.0, 1.0, 3.0]), []

    def scripted(model, dataset):
        real.append(validation_error(model, dataset))
        return next(scores)

    monkeypatch.setattr(objective, "validation_error", scripted)
    model = train(tmp_path)
    assert validation_error(model, as_dataset(leg_clips(), PAST + FUTURE)) == real[1] != real[2]
    assert same_weights(load(tmp_path), model)
    rows = [json.loads(line) for line in (tmp_path / "metrics.jsonl").read_text().splitlines()]
    assert [(row["step"], row["validation"]) for row in rows] == [(20, 2.0), (40, 1.0), (45, 3.0)]


def test_test_clips_play_no_part(unbroken):
    dataset = as_dataset(leg_clips(), PAST + FUTURE)
    with_test = replace(dataset, test=as_dataset(leg_clips(seed=5), PAST + FUTURE).train)
    model = train(data=with_test)
    assert same_weights(model, unbroken[0])
    assert has_learnt(model)


def test_fine_tuning_keeps_the_models_rate_and_speed(unbroken):
    model, folder = unbroken
    tuned = fit(load(folder), [clip.resample(60) for clip in leg_clips()], steps=20, progress=False)
    assert (tuned.fps, tuned.speed) == (30, model.speed)
    assert not same_weights(tuned, model)
    assert default_recipe(tuned).learning_rate < default_recipe(small_deq()).learning_rate / 10


def test_fine_tuning_never_returns_worse_weights(unbroken, tmp_path):
    ruinous = replace(QUICK, learning_rate=0.5, matrix_learning_rate=0.5)
    with pytest.warns(UserWarning, match="weights are unchanged"):
        tuned = fit(load(unbroken[1]), leg_clips(), tmp_path, steps=5, recipe=ruinous, progress=False)
    assert same_weights(tuned, unbroken[0])
    assert same_weights(load(tmp_path), unbroken[0])


def test_the_unit_does_not_matter(unbroken):
    # A power of two, which rounding cannot tell from no change at all.
    smaller = [Motion(clip.positions / 1024, clip.fps, clip.skeleton) for clip in leg_clips()]
    model = train(data=smaller)
    assert same_weights(model, unbroken[0])
    assert has_learnt(model, smaller)


def test_map_coordinates_train_as_well_as_any(unbroken):
    shift = torch.tensor([5e8, 0, 5.4e9], dtype=torch.float64)
    far = [replace(clip, positions=clip.positions + shift) for clip in leg_clips()]
    assert evaluate(train(data=far), far).mean == pytest.approx(
        evaluate(unbroken[0], leg_clips()).mean, rel=0.02
    )


def test_the_default_budget_grows_with_the_data_but_epochs_shrink():
    small, large = (Recipe().default_steps(windows) for windows in (34_000, 180_000))
    assert small < large < small * 180 / 34


@pytest.mark.parametrize(
    "setting", [{"batch": 0}, {"loss": "l3"}, {"budget": (4, 2)}, {"mirror": "yes"}], ids=str
)
def test_bad_recipes_are_refused(setting):
    with pytest.raises(ValueError, match=next(iter(setting))):
        Recipe(**setting)


def test_help_explains_each_field_of_a_recipe():
    assert [field.name for field in fields(Recipe) if f" {field.name}: " not in Recipe.__doc__] == []


def test_the_published_recipe_trains_the_paper_preset():
    model, before = small_deq(preset="paper"), small_deq(preset="paper")
    fit(model, leg_clips(), steps=2, recipe=replace(RECIPES["as-published"], batch=4), progress=False)
    assert not any(map(torch.equal, model.parameters(), before.parameters(), strict=False))


@pytest.mark.parametrize("kind", ["published", "directed"])
def test_an_adapter_trains_alone_and_corrects_later_rounds(unbroken, kind, tmp_path):
    base, folder = unbroken
    recipe = replace(RECIPES["adapter"], batch=8, precision="float32")
    fit_adapter(load(folder), leg_clips(), tmp_path, kind=kind, steps=4, recipe=recipe, progress=False)
    adapted = load(tmp_path)
    assert all(adapted.state_dict()[name].equal(weight) for name, weight in base.state_dict().items())
    errors = evaluate_rounds(adapted, leg_clips(2, seed=1), rounds=3)
    assert errors["without"] == evaluate_rounds(base, leg_clips(2, seed=1), rounds=3)["without"]
    assert [a == b for a, b in zip(errors["with"], errors["without"], strict=True)] == [True, False, False]
