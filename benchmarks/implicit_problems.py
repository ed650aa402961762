"""Synthetic fixed-point problems for comparing implicit layers: random weights, fixed seeds."""

from collections.abc import Callable, Iterator
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from implicitmotion import load
from implicitmotion.data.synthetic import synthetic_clips


@dataclass
class Case:
    """The fixed point of `cell(z, inputs)` from `start`, wanted to a relative residual of `rtol`."""

    name: str
    cell: nn.Module
    start: Any
    inputs: Any
    rtol: float = 1e-4

    @property
    def leaves(self) -> tuple[Tensor, ...]:
        return self.start if isinstance(self.start, tuple) else (self.start,)

    @property
    def shape(self) -> tuple[int, int]:
        """The batch, and the numbers in one sample's state."""
        return len(self.leaves[0]), sum(leaf[0].numel() for leaf in self.leaves)

    def in_float64(self) -> Case:
        start, inputs = tree_map_only(Tensor, Tensor.double, (self.start, self.inputs))
        return replace(self, cell=deepcopy(self.cell).double(), start=start, inputs=inputs)


class Cell(nn.Module):
    """`tanh(mix(z) + x)`. A small x leaves the units unsaturated, which makes a sample hard."""

    def __init__(self, mix: nn.Module) -> None:
        super().__init__()
        self.mix = mix

    def forward(self, z: Tensor, x: Tensor) -> Tensor:
        return torch.tanh(self.mix(z) + x)


class GraphMix(nn.Module):
    """Averages over each node's neighbours in a random sparse graph, then mixes the channels."""

    def __init__(self, nodes: int, channels: int) -> None:
        super().__init__()
        ring = torch.arange(nodes)[:, None] + torch.tensor([-1, 0, 1])
        self.neighbours = torch.cat([ring % nodes, torch.randint(nodes, (nodes, 1))], dim=1)
        self.linear = nn.Linear(channels, channels, bias=False)

    def forward(self, z: Tensor) -> Tensor:
        around = z.index_select(1, self.neighbours.flatten()).unflatten(1, self.neighbours.shape)
        return self.linear(around.mean(dim=2))


def _tanh_case(name: str, mix: nn.Module, shape: tuple[int, ...], mixed: bool, gain: float = 0.9) -> Case:
    """With a gain below 1 the map is about stable at zero, and the inputs set the difficulty."""
    for weight in mix.parameters():
        nn.init.normal_(weight, std=gain * weight[0].numel() ** -0.5)
    scales = torch.logspace(-1, 0.5, shape[0]) if mixed else torch.full(shape[:1], 0.3)
    x = torch.randn(shape) * scales.view(-1, *[1] * (len(shape) - 1))
    return Case(name + ", mixed" * mixed, Cell(mix), torch.zeros(shape), x)


def dense(batch: int, width: int, mixed: bool = False) -> Case:
    return _tanh_case("dense", nn.Linear(width, width, bias=False), (batch, width), mixed)


def convolutional(batch: int, channels: int, side: int, mixed: bool = False) -> Case:
    mix = nn.Conv2d(channels, channels, 3, padding=1, bias=False)
    # Some spatial frequencies get more than the mean gain, and at 0.9 they leave no stable fixed point.
    return _tanh_case("convolutional", mix, (batch, channels, side, side), mixed, gain=0.8)


def graph(batch: int, nodes: int, channels: int, mixed: bool = False) -> Case:
    return _tanh_case("graph", GraphMix(nodes, channels), (batch, nodes, channels), mixed)


def with_slow_modes(case: Case) -> Case:
    """Make the channel mixing symmetric with a norm of 0.99, and the inputs weak.

    The random weights above spread the Jacobian's eigenvalues over a disc, where acceleration saves
    little. Here they are real and reach towards 1, as in diffusion or energy minimisation.
    """
    (weight,) = case.cell.parameters()
    with torch.no_grad():
        square = weight @ weight.T
        weight.copy_(0.99 * square / torch.linalg.matrix_norm(square, 2))
    return Case(f"{case.name}, slow modes", case.cell, case.start, 0.1 * case.inputs)


def motion(batch: int) -> Case:
    """The trained `humanoid` model's cell on windows of synthetic motion, at that model's tolerance."""
    model = load("humanoid")
    clips = [
        clip.subset(model.skeleton.names).resample(model.fps).positions
        for clip in synthetic_clips(8, seconds=4, seed=0)
    ]
    windows = torch.cat([clip.unfold(0, model.past, 1).movedim(-1, 1) for clip in clips])
    arguments = []
    with torch.no_grad(), model.layer.register_forward_pre_hook(lambda _, given: arguments.extend(given)):
        model(windows[torch.randperm(len(windows))[:batch]])
    return Case("motion", model.layer.cell, tuple(arguments[0]), arguments[1], rtol=1e-3)


def cases(quick: bool = False) -> Iterator[Case]:
    """Batches from 1 to 256 and states from 100 to 200,000 numbers."""
    builders: list[Callable[[], Case]] = [
        lambda: dense(1, 100),
        lambda: dense(256, 100, mixed=True),
        lambda: dense(64, 512),
        lambda: dense(256, 512, mixed=True),
        lambda: with_slow_modes(dense(32, 256, mixed=True)),
        lambda: convolutional(1, 32, 79),
        lambda: convolutional(16, 32, 16),
        lambda: convolutional(32, 8, 16, mixed=True),
        lambda: graph(1, 3125, 64),
        lambda: graph(64, 50, 32, mixed=True),
        lambda: with_slow_modes(graph(1, 1000, 32)),
        lambda: motion(1),
        lambda: motion(256),
    ]
    return _built(builders[:2] if quick else builders, seed=0)


def further_cases(quick: bool = False) -> Iterator[Case]:
    """The same families at other sizes and another seed, to show how far the results carry over."""
    builders: list[Callable[[], Case]] = [
        lambda: dense(1, 256),
        lambda: dense(128, 128, mixed=True),
        lambda: dense(32, 1024),
        lambda: dense(200, 384, mixed=True),
        lambda: with_slow_modes(dense(16, 400, mixed=True)),
        lambda: convolutional(1, 16, 100),
        lambda: convolutional(8, 64, 12),
        lambda: convolutional(64, 8, 12, mixed=True),
        lambda: graph(1, 2000, 96),
        lambda: graph(128, 30, 24, mixed=True),
        lambda: with_slow_modes(graph(1, 600, 48)),
        lambda: motion(4),
        lambda: motion(128),
    ]
    return _built(builders[:1] if quick else builders, seed=1)


class Formula(nn.Module):
    """A cell given as a function of its state, its input and some layers."""

    def __init__(self, formula: Callable[..., Tensor], *layers: nn.Module) -> None:
        super().__init__()
        self.formula, self.layers = formula, nn.ModuleList(layers)

    def forward(self, z: Tensor, x: Tensor) -> Tensor:
        return self.formula(z, x, *self.layers)


def other_families(quick: bool = False) -> Iterator[Case]:
    """Other kinds of map, added after the defaults were set."""

    def case(name: str, shape: tuple[int, ...], formula: Callable[..., Tensor], *layers: nn.Module) -> Case:
        return Case(name, Formula(formula, *layers), torch.zeros(shape), torch.randn(shape))

    def linear(weight: Tensor) -> nn.Module:
        layer = nn.Linear(*weight.shape[::-1], bias=False)
        layer.weight.data = weight
        return layer

    def markov_chain(states: int) -> nn.Module:
        distance = (torch.arange(states)[:, None] - torch.arange(states)).abs()
        return linear((torch.randn(states, states) - distance / 2).softmax(dim=1))

    def screened_diffusion(z: Tensor, x: Tensor, source: nn.Module) -> Tensor:
        return 0.96 * nn.functional.avg_pool2d(z, 3, 1, 1) + source(x) - 0.02 * z.tanh()

    def shrinkage(z: Tensor, x: Tensor, atoms: nn.Module) -> Tensor:
        return nn.functional.softshrink(0.95 * z - (atoms(z) - atoms(x)) @ atoms.weight, 0.02)

    builders: list[Callable[[], Case]] = [
        lambda: case("GRU", (32, 128), lambda z, x, gru: gru(x, z), nn.GRUCell(128, 128)),
        lambda: case(
            "transformer block",
            (8, 32, 64),
            lambda z, x, block: block(z + x),
            nn.TransformerEncoderLayer(64, 4, 128, 0.0, batch_first=True),
        ),
        lambda: case("policy values", (16, 400), lambda z, x, chain: x + 0.95 * chain(z), markov_chain(400)),
        lambda: case("diffusion", (4, 2, 48, 48), screened_diffusion, nn.Conv2d(2, 2, 1)),
        lambda: case("sparse coding", (64, 200), shrinkage, linear(torch.randn(100, 200) / 25)),
    ]
    return _built(builders[:1] if quick else builders, seed=2)


def _built(builders: list[Callable[[], Case]], seed: int) -> Iterator[Case]:
    for build in builders:
        torch.manual_seed(seed)
        yield build()


PROBLEM_SETS = {"first set": cases, "second set": further_cases, "third set": other_families}
