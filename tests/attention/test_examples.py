import torch

from benchmarks import transformer as benchmark
from examples import implicit_transformer, progressive_transformer
from implicitmotion.models import ProgressiveTransformer
from implicitmotion.solvers import Stop
from tests.attention.skeletons import HUMANOID, from_chains


def test_the_examples_output_equals_the_named_models():
    named, example = ProgressiveTransformer(HUMANOID), progressive_transformer.Transformer(HUMANOID)
    example.load_state_dict(named.state_dict())
    history = torch.randn(3, 10, len(HUMANOID), 3)
    assert torch.equal(example(history).positions, named(history).positions)


def test_the_example_learns_to_beat_zero_velocity():
    report = progressive_transformer.main(steps=60, width=16, clips=8).as_dict()
    assert sum(report["mpjpe"]) < 0.9 * sum(report["baselines"]["zero-velocity"])


def test_the_implicit_transformer_trains_and_converges():
    report = implicit_transformer.main(steps=40, width=16, clips=4, batch=8).as_dict()
    assert sum(report["mpjpe"]) < 0.9 * sum(report["baselines"]["zero-velocity"])
    assert report["converged"] == 1


def test_gradients_through_the_implicit_block_equal_those_of_unrolling():
    model = implicit_transformer.ImplicitTransformer(from_chains("a b c"), width=8).double()
    embedded = torch.randn(2, 3, 8, dtype=torch.float64, requires_grad=True)
    weights, state = torch.randn_like(embedded), torch.zeros_like(embedded)
    solved = model.layer(state, embedded, stop=Stop(rtol=1e-8)).value
    for _ in range(60):
        state = model.layer.cell(state, embedded)
    ours, unrolled = (torch.autograd.grad(z, embedded, weights)[0] for z in (solved, state))
    assert (ours - unrolled).norm() < 5e-3 * unrolled.norm()


def test_the_benchmark_prints_a_row_for_each_task(capsys):
    benchmark.main(quick=True)
    assert capsys.readouterr().out.count("| 1 |") == 2 + benchmark.BFLOAT16
