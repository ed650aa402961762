import gc

import pytest
import torch
from hypothesis import given, settings

from examples import streaming as example
from implicitmotion import Stream, load
from implicitmotion.data.synthetic import synthetic_clips
from implicitmotion.models import ProgressiveTransformer
from implicitmotion.streaming import MissingFrameWarning
from implicitmotion.testing import assert_equivariant, isometries, motions, randomize_weights
from tests.models.small import FUTURE, LEGS, PAST, small_deq, wandering


@pytest.fixture(autouse=True)
def no_grad():
    """As in a stream. With gradients, a model takes two more steps after its solve."""
    with torch.no_grad():
        yield


def trained(**options):
    return randomize_weights(small_deq(**options)).double().eval()


def play(stream, frames, size=1):
    return [stream.push(piece) for piece in frames.split(size, dim=1)]


def frames_of(people, count):
    return wandering(people, count, torch.float64)


@pytest.mark.parametrize("build", [trained, lambda: ProgressiveTransformer(LEGS, PAST, FUTURE).double()])
def test_a_stream_forecasts_what_the_model_does(build):
    model, frames = build(), frames_of(2, 9)
    forecasts = play(Stream(model, rtol=1e-3), frames)
    assert forecasts[: PAST - 1] == [None] * (PAST - 1)
    assert forecasts[PAST - 1].positions.equal(model(frames[:, :PAST]).positions)
    torch.testing.assert_close(forecasts[-1].positions, model(frames[:, -PAST:]).positions, atol=1e-3, rtol=0)


def test_warm_starts_save_evaluations_at_the_same_tolerance():
    model, clip = load("humanoid"), synthetic_clips(1, seconds=1)[0]
    frames = clip.subset(model.skeleton.names).positions[None]
    warm = torch.cat([each.solution.steps for each in play(Stream(model, rtol=1e-3), frames)[15:]])
    cold = model(frames[0].unfold(0, 15, 1).movedim(-1, 1)[1:]).solution.steps
    assert warm.sum() < cold.sum()


def test_one_person_is_reset_without_the_others():
    model, frames = trained(), frames_of(2, 14)
    stream = Stream(model)
    play(stream, frames[:, :7])
    stream.reset([1])
    after = play(stream, frames[:, 7:])
    assert [each.ready.tolist() for each in after] == [[True, False]] * 4 + [[True, True]] * 3
    assert after[0].positions[1].isnan().all()
    torch.testing.assert_close(after[-1].positions[:1], play(Stream(model), frames[:1])[-1].positions)
    torch.testing.assert_close(after[-1].positions[1:], play(Stream(model), frames[1:, 7:])[-1].positions)


@pytest.mark.parametrize("gap", [None, torch.full((1, 1, 5, 3), torch.inf)], ids=["dropped", "infinite"])
def test_a_missing_frame_is_signalled_and_forgotten(gap):
    model, frames = trained(), frames_of(1, 12)
    stream = Stream(model)
    play(stream, frames[:, :6])
    with pytest.warns(MissingFrameWarning, match=r"people \[0\]"):
        assert stream.push(gap) is None
    assert stream.missing.tolist() == [True]
    *waiting, first, _ = play(stream, frames[:, 6:])
    assert waiting == [None] * (PAST - 1)
    assert first.positions.equal(model(frames[:, 6:11]).positions)


def test_a_bad_push_is_refused_and_changes_nothing():
    model, frames = trained(), frames_of(2, 7)
    stream = Stream(model)
    play(stream, frames[:, :6])
    with pytest.raises(ValueError, match="has 2 people, but got 1"):
        stream.push(frames[:1, 6:])
    with pytest.raises(ValueError, match="5 joints"):
        stream.push(frames[:, 6])
    with pytest.raises(ValueError, match="cannot reset"):
        stream.reset([2])
    assert stream.push(frames[:, 6:]).positions.equal(play(Stream(model), frames)[-1].positions)


def test_rounds_give_the_adapter_the_last_error():
    model, frames = trained(adapter="directed"), frames_of(2, PAST + FUTURE)
    stream = Stream(model)
    first, second = stream.push(frames[:, :PAST]), stream.push(frames[:, PAST:])
    expected = model(frames[:, -PAST:], start=first.solution.value, error=first.positions - frames[:, PAST:])
    torch.testing.assert_close(second.positions, expected.positions)
    assert not torch.allclose(second.positions, model(frames[:, -PAST:]).positions, atol=1e-3)


@pytest.mark.parametrize(("size", "adapter"), [(1, None), (FUTURE, "published"), (FUTURE, "directed")])
@settings(max_examples=5)
@given(frames=motions(16, len(LEGS)), move=isometries())
def test_the_whole_stream_is_equivariant_while_the_body_travels(size, adapter, frames, move):
    model = trained(adapter=adapter)
    travelling = frames + torch.arange(16.0).view(-1, 1, 1) * torch.tensor([0.3, 0.0, 0.1])
    assert_equivariant(
        lambda x: play(Stream(model), x, size)[-1].positions, travelling, under=move, rtol=1e-6
    )


def test_a_stream_accumulates_nothing():
    def tensors_alive():
        gc.collect()
        return sum(type(thing) is torch.Tensor for thing in gc.get_objects())

    stream, frames = Stream(trained(adapter="directed")), frames_of(1, 100)
    play(stream, frames[:, :20])
    before = tensors_alive()
    play(stream, frames)
    assert tensors_alive() <= before


@pytest.mark.filterwarnings("ignore::implicitmotion.streaming.MissingFrameWarning")
def test_the_example_loses_one_person_for_half_a_second():
    first, second = zip(*example.main(seconds=2), strict=True)
    assert all(first)
    assert (second[0], second[20], second[-1]) == (True, False, True)
