"""What every model promises: ours, the examples' and a user's."""

from dataclasses import replace
from functools import partial

import pytest
import torch
from hypothesis import given, settings

from examples import motion_deq as example
from examples import progressive_transformer
from implicitmotion import Stream, evaluate, fit, load, predict, save
from implicitmotion.data import Skeleton
from implicitmotion.models import CellStack, EqMotion, MotionDEQ, ProgressiveTransformer
from implicitmotion.models.checkpoints import layer_settings
from implicitmotion.solvers import Stop
from implicitmotion.testing import assert_equivariant, isometries, motions, randomize_weights
from implicitmotion.training.loop import Trainer
from tests.models import own
from tests.models.small import FUTURE, LEGS, PAST, leg_clips, small_deq, wandering

FAST = {
    "fast": small_deq,
    "fast with the paper's options": lambda: small_deq(
        first_guess=True, learned_injection=True, dct=True, corrections=2, solver="anderson"
    ),
    "stack": lambda: CellStack(LEGS, PAST, FUTURE, channels=8, features=16),
}
MODELS = FAST | {
    "paper": lambda: small_deq(preset="paper"),
    "eqmotion": lambda: EqMotion(LEGS, PAST, FUTURE, channels=8, features=16),
    "progressive": lambda: ProgressiveTransformer(LEGS, PAST, FUTURE, width=16),
    "example DEQ": lambda: example.DEQ(LEGS, PAST, FUTURE, channels=8, features=16),
    "example transformer": lambda: progressive_transformer.Transformer(LEGS, PAST, FUTURE, width=16),
    "ten lines": lambda: own.TenLines(LEGS, PAST, FUTURE, feedback=0.3),
    "subclass": lambda: own.Narrow(LEGS, PAST, FUTURE),
    "explicit": lambda: own.Explicit(LEGS),
    "by hand": lambda: own.ByHand(LEGS, PAST, FUTURE),
}
every_model = pytest.mark.parametrize("name", MODELS)


def reload(model, path):
    return load(path, cls=None if type(model).__module__.startswith("implicitmotion") else type(model))


@every_model
def test_it_trains_resumes_scores_predicts_and_streams(name, tmp_path, monkeypatch):
    def train(out=None, **options):
        torch.manual_seed(0)
        model = MODELS[name]()
        recipe = replace(model.recipe, batch=8, learning_rate=0.02, precision="float32")
        return fit(model, clips, out, steps=24, recipe=recipe, progress=False, **options)

    def stop_late(trainer, number, step=Trainer.step):
        if number == 21:
            raise KeyboardInterrupt
        return step(trainer, number)

    clips, untrained = leg_clips(), MODELS[name]()
    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "step", stop_late)
        with pytest.raises(KeyboardInterrupt):
            train(tmp_path)
    resumed = train(tmp_path, resume=True)
    model = reload(resumed, tmp_path)
    torch.testing.assert_close(model.state_dict(), resumed.state_dict(), atol=0, rtol=0)
    assert (tmp_path / "metrics.jsonl").read_text().count("validation") == 2
    untrained.speed.copy_(model.speed)
    assert evaluate(model, clips).mpjpe[0] < 0.9 * evaluate(untrained, clips).mpjpe[0]

    stream, frames = Stream(model, rtol=1e-3), clips[0].positions[None]
    stream.push(frames[:, :-1])
    streamed, predicted = stream.push(frames[:, -1:]).positions[0], predict(model, clips[0]).positions
    assert (streamed - predicted).norm() < 0.01 * (predicted - frames[0, -1]).norm()


@pytest.mark.parametrize("name", ["fast", "progressive", "ten lines"])
def test_map_coordinates_are_centred_before_any_cast(name):
    model, history = MODELS[name]().eval(), wandering(dtype=torch.float64)
    shift = torch.tensor([[0.0, 0, 0], [5e5, 0, 5.4e6]], dtype=torch.float64).view(2, 1, 1, 3)
    near = model(history).positions
    assert near.dtype == torch.float32
    torch.testing.assert_close(model(history + shift).positions - shift, near.double(), atol=1e-4, rtol=0)


@every_model
def test_every_parameter_gets_a_gradient(name):
    model = MODELS[name]()
    model(wandering(4)).positions.square().sum().backward()
    assert [key for key, p in model.named_parameters() if p.grad is None or not p.grad.any()] == []


@every_model
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_checkpoints_round_trip(name, dtype, tmp_path):
    model, history = randomize_weights(MODELS[name]()).to(dtype).eval(), wandering(dtype=dtype)
    model.fps, model.units = 25.0, "cm"
    save(model, tmp_path / "m.safetensors")
    loaded = reload(model, tmp_path / "m.safetensors")
    assert (loaded.skeleton, loaded.fps, loaded.units) == (LEGS, 25.0, "cm")
    assert loaded(history).positions.dtype == dtype
    assert loaded(history).positions.equal(model(history).positions)


@every_model
def test_any_unit_works(name):
    model, history = MODELS[name]().double(), wandering(dtype=torch.float64)
    torch.testing.assert_close(model(1000 * history).positions, 1000 * model(history).positions)


@every_model
def test_bad_histories_are_named(name):
    model, history = MODELS[name](), wandering()
    with pytest.raises(ValueError, match="5 frames, 5 joints"):
        model(history[:, 1:])
    history[1, 2, 3] = torch.nan
    with pytest.raises(ValueError, match=r"window 1 .* 'right_knee' in frame 2"):
        model(history)


@pytest.mark.parametrize("name", FAST)
@settings(max_examples=8)
@given(history=motions(PAST, len(LEGS)), move=isometries())
def test_forecasts_are_equivariant(name, history, move):
    assert_equivariant(randomize_weights(FAST[name]()).double().eval(), history, under=move, rtol=1e-6)


@pytest.mark.parametrize("preset", ["fast", "paper"])
@pytest.mark.parametrize(
    "ablation",
    [
        {"geometric_injection": False},
        {"pattern_injection": False},
        {"gradient": "jfb"},
        {"gradient": "ift"},
        {"iterations": 1},
    ],
    ids=str,
)
def test_each_ablation_changes_the_gradient(preset, ablation):
    def gradient(**options):
        model = small_deq(preset=preset, **options)
        model(history).positions.square().sum().backward()
        return torch.cat([p.grad.flatten() for p in model.encoder.parameters() if p.grad is not None])

    history = wandering()
    ablated, full = gradient(**ablation), gradient()
    assert ablated.isfinite().all()
    assert ablated.shape != full.shape or (ablated - full).norm() > 1e-5 * full.norm()


def test_sparse_correction_supervises_iterates_in_training_only():
    assert len(small_deq(corrections=3)(wandering()).iterates) == 3
    assert small_deq(corrections=3).eval()(wandering()).iterates == ()
    assert small_deq(preset="paper", corrections=0)(wandering()).iterates == ()


def test_a_window_does_not_depend_on_its_batch():
    model, history = randomize_weights(small_deq()).double().eval(), wandering(20, dtype=torch.float64)
    with torch.no_grad():
        together, alone = model(history), [model(window[None]) for window in history]
        assert model(history[:0]).positions.shape == (0, FUTURE, 5, 3)
    assert len(together.solution.steps.unique()) > 1
    torch.testing.assert_close(together.positions, torch.cat([each.positions for each in alone]))


def test_a_single_marker_at_rest_stays_where_it_is():
    history = torch.full((1, PAST, 1, 3), 2.5)
    forecast = MotionDEQ(Skeleton(["marker"], [-1]), PAST, FUTURE)(history)
    torch.testing.assert_close(forecast.positions, history[:, :FUTURE])


def test_a_non_finite_forecast_is_an_error():
    model = small_deq()
    model.decoder.velocities.weight.data[0, 0] = torch.inf
    with pytest.raises(FloatingPointError, match="not finite"):
        model(wandering())


@pytest.mark.parametrize("preset", ["fast", "paper"])
def test_the_example_equals_the_named_model(preset):
    named, history = randomize_weights(small_deq(preset=preset)), wandering()
    assembled = example.DEQ(LEGS, PAST, FUTURE, preset, channels=8, features=16)
    assembled.load_state_dict(named.state_dict())
    for training, stop in ((False, None), (True, Stop(max_steps=4, strict=False))):
        ours, theirs = (model.train(training)(history, stop=stop) for model in (assembled, named))
        torch.testing.assert_close((ours.positions, ours.iterates), (theirs.positions, theirs.iterates))


@pytest.mark.parametrize("preset", ["fast", "paper"])
def test_the_example_trains_and_reports(preset, monkeypatch):
    monkeypatch.setattr(example, "DEQ", partial(example.DEQ, channels=8, features=16))
    monkeypatch.setattr(example, "synthetic_clips", lambda count, seconds: leg_clips(count, 3))
    report = example.main(preset, steps=60, clips=12)
    assert report.mpjpe[1] < 0.6 * report.baselines["zero-velocity"][1]


@pytest.mark.parametrize(("preset", "future"), [("fast", 25), ("paper", 25), ("paper", 10)])
def test_the_example_has_the_presets_sizes_and_settings(preset, future):
    named, assembled = MotionDEQ(LEGS, 10, future, preset), example.DEQ(LEGS, 10, future, preset)
    assembled.load_state_dict(named.state_dict())
    assert (assembled.recipe, layer_settings(assembled)) == (named.recipe, layer_settings(named))
