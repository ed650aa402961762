"""The layer beside the rest of PyTorch: parametrizations, memory formats, checkpointing and several processes."""

import copy
import datetime

import pytest
import torch
from e3nn import o3
from torch import distributed, func, nn
from torch.utils import _pytree as pytree
from torch.utils.checkpoint import checkpoint

from implicitmotion import ImplicitLayer, fixed_point
from implicitmotion.backward import IFT, JFB
from implicitmotion.layers import jacobian_loss, spectral_norm, spectral_radius, weight_norm
from implicitmotion.solvers import Stop
from tests.solvers.problems import Cell, assert_near, problem, unroll


@pytest.mark.parametrize("normalise", [weight_norm, nn.utils.parametrizations.weight_norm])
def test_a_state_that_is_a_normalised_layers_weights_is_not_frozen(normalise):
    layer, x = normalise(nn.Linear(3, 1, bias=False).double()), torch.randn(9, 3, dtype=torch.float64)
    prior = {name: weight.detach() for name, weight in layer.named_parameters()}

    def descend(weights):
        slopes = func.grad(lambda w: (func.functional_call(layer, w, x) - 1).square().mean())(weights)
        return {name: (weights[name] + prior[name]) / 2 - 0.02 * slopes[name] for name in prior}

    found = fixed_point(descend, prior, batched=False, stop=Stop(1e-10)).value
    torch.testing.assert_close(found, unroll(descend, prior), rtol=1e-7, atol=1e-9)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_cells_that_write_in_place_are_refused(mode):
    x, buffer = torch.ones(1, 3), torch.empty(1, 3)
    for cell in (lambda z: z.mul_(0.5).add_(x), lambda z: torch.add(x, z, alpha=0.5, out=buffer)):
        with mode(), pytest.raises(ValueError, match="in place"):
            fixed_point(cell, torch.zeros(1, 3))


def test_a_cell_that_enables_grad_keeps_no_graph_from_step_to_step():
    x = torch.ones(1, requires_grad=True)

    def descend(z):
        with torch.enable_grad():
            z = z if z.requires_grad else z.detach().requires_grad_()
            return z - 0.25 * torch.autograd.grad((z - x).square().sum(), z, create_graph=True)[0]

    for backward, expected in ((JFB(), 0.5), (IFT(), 1.0)):
        value = fixed_point(descend, torch.zeros(1), backward=backward).value
        assert torch.autograd.grad(value, x)[0].item() == pytest.approx(expected, abs=1e-3)


def test_the_diagnostics_work_under_inference_mode():
    with torch.inference_mode():
        z = torch.zeros(2, 5)
        assert spectral_radius(lambda z, x: 0.7 * z + x, z, z + 1).tolist() == pytest.approx([0.7, 0.7], 1e-4)
        assert jacobian_loss(lambda z: 0.5 * z, z).tolist() == pytest.approx([0.25, 0.25])


@pytest.mark.parametrize(
    ("build", "shape"),
    [
        (lambda: nn.Conv2d(2, 2, 3, padding=1, bias=False), (1, 2, 6, 6)),
        (lambda: nn.Conv1d(2, 2, 5, padding=2, padding_mode="replicate", bias=False), (1, 2, 9)),
        (lambda: nn.ConvTranspose1d(2, 3, 4, stride=2, bias=False), (1, 2, 9)),
        (lambda: o3.Linear("3x0e + 2x1o", "3x0e + 2x1o"), (1, 9)),
    ],
)
def test_the_spectral_bound_holds_for_the_layer_as_a_map(build, shape):
    layer = build()
    nn.init.constant_(layer.weight, 1.0)  # Equal entries stretch the most.
    jacobian = torch.autograd.functional.jacobian(spectral_norm(layer, bound=0.9), torch.zeros(shape))
    assert 0.3 < torch.linalg.matrix_norm(jacobian.view(-1, torch.Size(shape).numel()), 2) <= 0.9001


def test_spectral_norm_reaches_attention_and_recurrent_weights():
    cell = spectral_norm(nn.ModuleList([nn.MultiheadAttention(4, 2), nn.GRUCell(4, 4)]), bound=0.5)
    for weight in (cell[0].in_proj_weight, cell[0].out_proj.weight, cell[1].weight_ih, cell[1].weight_hh):
        assert torch.linalg.matrix_norm(weight, 2).item() == pytest.approx(0.5, 1e-3)


@pytest.mark.parametrize("seed", range(4))
def test_sinkhorns_potentials_have_a_gradient_though_they_are_not_unique(seed):
    torch.manual_seed(seed)
    points = torch.rand(1, 30, 2, requires_grad=True)
    cost = torch.cdist(points, torch.rand(1, 30, 2)).square()

    def soft_minimum(potential, cost):
        return -0.1 * torch.logsumexp((potential[:, None] - cost) / 0.1 - torch.tensor(30.0).log(), dim=2)

    def sweep(potential):
        return soft_minimum(soft_minimum(potential, cost), cost.mT)

    gradients = [
        torch.autograd.grad(
            potential.mean() + soft_minimum(potential, cost).mean(), points, retain_graph=True
        )[0]
        for potential in (fixed_point(sweep, torch.zeros(1, 30)).value, unroll(sweep, torch.zeros(1, 30)))
    ]
    assert_near(*gradients, 2e-3)


def test_checkpointing_around_a_layer_repeats_the_solve_once():
    (cell, start, x), calls = problem(), []
    cell.register_forward_hook(lambda *_: calls.append(None))
    value = checkpoint(lambda x: fixed_point(cell, start, x).value, x, use_reentrant=False)
    forward = len(calls)
    (found,) = torch.autograd.grad(value.sum(), x)
    assert len(calls) <= 2 * forward
    assert_near(found, torch.autograd.grad(unroll(cell, start, x).sum(), x)[0], 1e-3)


def test_channels_last_is_kept_at_every_step():
    mix, kept = nn.Conv2d(3, 3, 3, padding=1), []
    x = torch.randn(2, 3, 5, 5).contiguous(memory_format=torch.channels_last)

    def cell(z):
        kept.append(z.is_contiguous(memory_format=torch.channels_last))
        return torch.tanh(mix(z) + x)

    assert fixed_point(cell, torch.zeros_like(x)).value.is_contiguous(memory_format=torch.channels_last)
    assert len(kept) > 7
    assert all(kept)


def test_a_truncated_solve_gives_its_adjoint_the_same_budget():
    x = torch.randn(2, 30, requires_grad=True)
    solution = fixed_point(lambda z: 0.99 * z.roll(1, 1) + x, 0 * x, stop=Stop(max_steps=5, strict=False))
    solution.value.sin().sum().backward()
    assert solution.adjoint.steps.tolist() == [5, 5]


def test_a_skipped_sample_that_overflowed_leaves_the_weights_gradient_finite():
    gain, x = torch.tensor(0.1, requires_grad=True), torch.tensor([1.0, 50.0])
    with pytest.warns(RuntimeWarning, match="1 of 2 samples"):
        solution = fixed_point(lambda z: gain * z.exp() + x, torch.zeros(2), stop=Stop(1e-6, strict="skip"))
    expected = torch.autograd.grad(unroll(lambda z: gain * z.exp() + 1, torch.zeros(1)), gain)[0]
    assert_near(torch.autograd.grad(solution.value.sum(), gain)[0], expected, 1e-4)


def test_a_solution_is_a_pytree():
    solution = fixed_point(torch.cos, torch.zeros(3), record=[2])
    first = pytree.tree_map(lambda x: x[:1], solution)
    assert (first.value, first.steps, first.iterates[0]) == (
        solution.value[0],
        solution.steps[0],
        solution.iterates[0][0],
    )


def train_on_two_ranks(rank, store):
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard

    distributed.init_process_group("gloo", f"file://{store}", datetime.timedelta(seconds=60), 2, rank)
    torch.manual_seed(0)
    layer, x = ImplicitLayer(Cell(8, 0.95), stop=Stop(1e-9)), torch.randn(2, 4, 8, dtype=torch.float64)
    x, mesh = (
        x * torch.tensor([0.1, 20.0])[:, None, None],
        init_device_mesh("cpu", (2,)),
    )  # So the steps differ.
    (expected,) = torch.autograd.grad(
        layer(0 * x.flatten(0, 1), x.flatten(0, 1)).value.mean(), layer.cell.linear.weight
    )

    replicated = nn.parallel.DistributedDataParallel(copy.deepcopy(layer), static_graph=True)
    for _ in range(2):
        replicated.zero_grad()
        replicated(0 * x[rank], x[rank]).value.mean().backward()
    assert_near(replicated.module.cell.linear.weight.grad, expected, 1e-7)

    sharded = fully_shard(copy.deepcopy(layer), mesh=mesh)
    sharded(0 * x[rank], x[rank]).value.mean().backward()
    assert_near(sharded.cell.linear.weight.grad.full_tensor(), expected, 1e-7)
    fully_shard(layer.cell, mesh=mesh)
    with pytest.raises(RuntimeError, match="Shard the ImplicitLayer"):
        layer(0 * x[rank], x[rank])
    distributed.destroy_process_group()


def test_ddp_and_fsdp_average_gradients_when_ranks_take_different_steps(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    torch.multiprocessing.spawn(train_on_two_ranks, (tmp_path / "store",), nprocs=2)
