"""Check that a function respects rotations, mirrors, shifts and permutations: ours, or your own.

The Hypothesis strategies need the `test` extra; `assert_equivariant` does not.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from types import ModuleType
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

if TYPE_CHECKING:
    from hypothesis.strategies import SearchStrategy

__all__ = ["Isometry", "Kinds", "assert_equivariant", "isometries", "motions", "randomize_weights", "states"]

type Kinds = str | tuple[Kinds, ...] | Mapping[Any, Kinds]
"""How each tensor moves: one kind for all, or kinds nested as the tensors are (see `assert_equivariant`)."""

_XYZ_AXES = {
    "positions": (-1,),
    "directions": (-1,),
    "points": (-2,),
    "vectors": (-2,),
    "tensors": (-2, -1),
    "scalars": (),
    "indices": (),
}
_SHIFTED = ("positions", "points")
_PARTICLE_AXES = {"": 1, "pair": 2, "global": 0}


@dataclass(frozen=True)
class Isometry:
    """The map x -> matrix x + shift, with an orthogonal (3, 3) `matrix` and a (3,) `shift`."""

    matrix: Tensor
    shift: Tensor

    @classmethod
    def random(cls, seed: int, *, mirror: bool = False, distance: float = 0.0) -> "Isometry":
        """A uniformly drawn rotation, mirrored if asked, then a shift of length `distance`."""
        draws = torch.randn(4, 3, dtype=torch.float64, generator=torch.Generator().manual_seed(seed))
        q, r = torch.linalg.qr(draws[:3])
        q = q * r.diagonal().sign()
        rotation = q * q.det().sign()
        return cls(-rotation if mirror else rotation, distance * draws[3] / draws[3].norm())

    def __call__(self, value: Any, kind: Kinds = "positions") -> Any:
        """Move a tensor, or nested tuples, lists and dicts of them, as `kind` says (see `assert_equivariant`)."""
        return _map(self._move, value, kind, "value")

    def _move(self, leaf: _Leaf) -> Tensor:
        if not leaf.xyz_axes:
            return leaf.tensor
        moved, matrix = leaf.tensor.double(), self.matrix.to(leaf.tensor.device, torch.float64)
        for axis in leaf.xyz_axes:
            turned = moved.movedim(axis, -1) @ matrix.T
            moved = (turned + self.shift.to(turned) if leaf.kind in _SHIFTED else turned).movedim(-1, axis)
        return moved.to(leaf.tensor.dtype).contiguous()


def assert_equivariant(
    function: Callable[..., Any],
    *arguments: Any,
    takes: Kinds = "positions",
    returns: Kinds = "positions",
    under: Isometry | Iterable[Isometry] | None = None,
    permute: int | None = None,
    rtol: float | None = None,
    atol: float = 0.0,
) -> None:
    """Raise AssertionError unless moving the arguments moves the finite result in the same way.

    | Kind | Shape | Turns | Shifts |
    |---|---|---|---|
    | "positions" | (..., 3) | yes | yes |
    | "directions" | (..., 3) | yes | no |
    | "points" | (..., 3, C) | yes | yes |
    | "vectors" | (..., 3, C) | yes | no |
    | "tensors" | (..., 3, 3) | as `R T R^T` | no |
    | "scalars" | anything | no | no |
    | "indices" | particles' numbers, such as an `edge_index` | no | no |

    Args:
        function: Every call sees the same random numbers, for dropout. A forecast stands for its `.positions`.
        *arguments: Tensors, or tuples, lists and dicts of them.
        takes: One kind for everything, or a tuple with one for each argument, nested as the arguments are.
        returns: Likewise for the result.
        under: By default a rotation, a mirror and a shift of 10 times the arguments' extent (1,000 in float64).
        permute: The axis that lists the particles, to check that their order does not matter either. A kind
            such as "pair scalars" has them on the next axis too, and one such as "global tensors" on none.
        rtol: The largest error must be within `atol + rtol * extent` for every result. The extent of positions
            is taken from their centre, so that being far away hides nothing. By default 3 sqrt(eps).
        atol: For a result that may be zero.

    Example:
        >>> motion = torch.randn(2, 10, 5, 3)
        >>> assert_equivariant(lambda x: 2 * x[:, -1] - x[:, -2], motion)
        >>> assert_equivariant(lambda v: {"stress": v.mT @ v}, motion[:, 0], takes="directions",
        ...                    returns={"stress": "global tensors"}, permute=1)
    """
    if len(arguments) == 1 and not (isinstance(takes, tuple) and len(takes) == 1):
        takes = (takes,)
    inputs = _leaves(arguments, takes, "input").values()
    moves = []
    if moving := [leaf for leaf in inputs if leaf.xyz_axes]:
        if under is None:
            lengths = 1000 if all(leaf.tensor.dtype == torch.float64 for leaf in moving) else 10
            distance = lengths * max(leaf.extent() for leaf in moving)
            under = [
                Isometry.random(0),
                Isometry.random(1, mirror=True),
                Isometry.random(2, distance=distance),
            ]
        for isometry in [under] if isinstance(under, Isometry) else under:
            turn = "mirror" if isometry.matrix.det() < 0 else "rotation"
            moves.append((f"a {turn} and a shift of {isometry.shift.norm():.3g}", isometry._move))
    if permute is not None:
        moves += [("a permutation", partial(_permute, order, permute)) for order in _orders(inputs, permute)]
    if not moves:
        raise ValueError("No argument moves, so nothing would be checked; set `takes` to a kind with xyz.")

    def finite_result(inputs: tuple[Any, ...]) -> dict[str, _Leaf]:
        with torch.random.fork_rng():
            result = function(*inputs)
        if not isinstance(result, tuple) or isinstance(returns, str):
            result = getattr(result, "positions", result)
        if not (leaves := _leaves(result, returns, "result")):
            raise ValueError(
                "The function returned no numbers to check; return a tensor, or a tuple or dict of them."
            )
        for name, leaf in leaves.items():
            if not leaf.tensor.isfinite().all():
                raise AssertionError(f"The {name} is not finite, so its symmetry cannot be judged.")
        return leaves

    reference = finite_result(arguments)
    for what, move in moves:
        results = finite_result(_map(move, arguments, takes, "input"))
        if _shapes(results) != _shapes(reference):
            raise AssertionError(f"Under {what} the shapes {_shapes(reference)} become {_shapes(results)}.")
        for name, before in reference.items():
            eps = torch.finfo(before.tensor.dtype).eps if before.tensor.is_floating_point() else 0.0
            expected = move(replace(before, tensor=before.tensor.double()))
            rounding = 4 * eps * expected.abs().max().item()
            allowed = atol + rounding + (3 * eps**0.5 if rtol is None else rtol) * before.extent()
            error = (results[name].tensor.double() - expected).abs().max().item()
            if not error <= allowed:
                raise AssertionError(
                    f"The {name} does not move as {before.kind!r} under {what}: "
                    f"it is off by {error:.3g}, where {allowed:.3g} is allowed."
                )


def randomize_weights[Module: nn.Module](module: Module, noise: float = 0.5) -> Module:
    """Perturb every parameter in place by `noise` times its size, as training would; return the module.

    Weights that start at zero or tiny would otherwise hide a broken branch from the check.
    """
    with torch.no_grad():
        for parameter in module.parameters():
            usual = (3 * parameter.shape[-1]) ** -0.5 if parameter.ndim > 1 else 0.1
            size = parameter.square().mean().sqrt().clamp_min(usual)
            parameter.add_(noise * size * torch.randn_like(parameter))
    return module


def isometries(*, max_distance: float = 1000.0) -> "SearchStrategy[Isometry]":
    """A Hypothesis strategy for rotations and mirrors followed by a shift of up to `max_distance`."""
    st = _strategies()
    return st.builds(Isometry.random, _seeds(), mirror=st.booleans(), distance=st.floats(0, max_distance))


def motions(
    frames: int, joints: int, *, batch: int = 2, dtype: torch.dtype = torch.float64
) -> "SearchStrategy[Tensor]":
    """A strategy for (batch, frames, joints, 3) motion of unit size: moving, partly still or at rest."""

    def build(seed: int, still_share: float) -> Tensor:
        generator = torch.Generator().manual_seed(seed)
        pose, drift = torch.randn(2, batch, 1, joints, 3, generator=generator, dtype=dtype)
        steps = 0.03 * drift + 0.01 * torch.randn(batch, frames, joints, 3, generator=generator, dtype=dtype)
        moves = torch.rand(batch, 1, joints, 1, generator=generator) >= still_share
        return pose + (steps * moves).cumsum(1)

    st = _strategies()
    return st.builds(build, _seeds(), st.sampled_from([0.0, 0.5, 1.0]))


def states(
    joints: int, channels: int, features: int, *, batch: int = 2, dtype: torch.dtype = torch.float64
) -> "SearchStrategy[tuple[Tensor, Tensor]]":
    """A strategy for vectors (batch, joints, 3, channels), at times zero, with scalars (batch, joints, D)."""

    def build(seed: int, size: float) -> tuple[Tensor, Tensor]:
        generator = torch.Generator().manual_seed(seed)
        vectors = torch.randn(batch, joints, 3, channels, generator=generator, dtype=dtype)
        return size * vectors, torch.randn(batch, joints, features, generator=generator, dtype=dtype)

    st = _strategies()
    return st.builds(build, _seeds(), st.sampled_from([1.0, 0.1, 3.0, 0.0]))


def _strategies() -> ModuleType:
    try:
        from hypothesis import strategies
    except ImportError as error:
        raise ImportError(
            "The strategies need the extra implicitmotion[test]: pip install hypothesis"
        ) from error
    return strategies


def _seeds() -> "SearchStrategy[int]":
    return _strategies().integers(0, 2**31 - 1)


@dataclass(frozen=True)
class _Leaf:
    """One tensor of the arguments or the result, with how it moves."""

    name: str
    tensor: Tensor
    kind: str
    particle_axes: int

    @property
    def xyz_axes(self) -> tuple[int, ...]:
        return _XYZ_AXES[self.kind]

    def extent(self) -> float:
        tensor = self.tensor.double()
        if self.kind in _SHIFTED:
            rows = tensor.movedim(self.xyz_axes[0], -1).reshape(-1, 3)
            tensor = rows - rows.nanmean(0) if len(rows) > 1 else rows
        return tensor.nan_to_num(0, 0, 0).abs().max().item()


def _map(change: Callable[[_Leaf], Tensor], value: Any, kinds: Kinds, name: str) -> Any:
    """`value` with `change` applied to each tensor in it."""
    if isinstance(value, Mapping):
        kinds = dict.fromkeys(value, kinds) if isinstance(kinds, str) else kinds
        if not isinstance(kinds, Mapping) or kinds.keys() != value.keys():
            raise ValueError(
                f"Got the kinds {kinds} for the {name}; give a dict with the keys {list(value)}."
            )
        return {key: _map(change, part, kinds[key], f"{name}[{key!r}]") for key, part in value.items()}
    if isinstance(value, tuple | list):
        kinds = (kinds,) * len(value) if isinstance(kinds, str) else kinds
        if isinstance(kinds, Mapping) or len(kinds) != len(value):
            raise ValueError(
                f"Got {len(kinds)} kinds {kinds} for {len(value)} values; give a tuple, one for each."
            )
        parts = [_map(change, part, kinds[index], f"{name}[{index}]") for index, part in enumerate(value)]
        return value._make(parts) if hasattr(value, "_make") else type(value)(parts)
    if value is None:
        return None

    scope, _, kind = kinds.rpartition(" ") if isinstance(kinds, str) else ("", "", "")
    if kind not in _XYZ_AXES or scope not in _PARTICLE_AXES:
        raise ValueError(
            f"Got the kind {kinds!r} for one value; expected one of {list(_XYZ_AXES)}, "
            "alone or after 'pair' or 'global'."
        )
    axes = _XYZ_AXES[kind]
    shape = value.shape if isinstance(value, Tensor) else ()
    if any(len(shape) < -axis or shape[axis] != 3 for axis in axes):
        found = f"shape {tuple(value.shape)}" if isinstance(value, Tensor) else f"a {type(value).__name__}"
        wanted = {(-1,): "(..., 3)", (-2,): "(..., 3, C)", (-2, -1): "(..., 3, 3)"}[axes]
        raise ValueError(f"Got {found} where {kind!r} needs a {wanted} tensor; check `takes` and `returns`.")
    if not isinstance(value, Tensor):
        return value
    return change(_Leaf(name, value, kind, 0 if kind == "indices" else _PARTICLE_AXES[scope]))


def _leaves(value: Any, kinds: Kinds, name: str) -> dict[str, _Leaf]:
    found = {}

    def note(leaf: _Leaf) -> Tensor:
        if leaf.tensor.numel():
            found[leaf.name] = replace(leaf, tensor=leaf.tensor.detach())
        return leaf.tensor

    _map(note, value, kinds, name)
    return found


def _shapes(leaves: dict[str, _Leaf]) -> dict[str, tuple[int, ...]]:
    return {name: tuple(leaf.tensor.shape) for name, leaf in leaves.items()}


def _orders(inputs: Iterable[_Leaf], axis: int) -> list[Tensor]:
    """A swap and a cycle, which between them generate every order of the particles, and a shuffle."""
    sizes = [
        leaf.tensor.shape[axis] for leaf in inputs if leaf.particle_axes and 0 <= axis < leaf.tensor.ndim
    ]
    if not sizes or sizes[0] < 2:
        raise ValueError(
            f"permute={axis} must count from 0 to an axis of the arguments with 2 particles or more."
        )
    count = sizes[0]
    shuffle = torch.randperm(count, generator=torch.Generator().manual_seed(0))
    return [torch.tensor([1, 0, *range(2, count)]), torch.arange(count).roll(1), shuffle]


def _permute(order: Tensor, first_axis: int, leaf: _Leaf) -> Tensor:
    tensor, order = leaf.tensor, order.to(leaf.tensor.device)
    if leaf.kind == "indices":  # Negative numbers are padding.
        return torch.where(tensor < 0, tensor, order.argsort()[tensor.long().clamp_min(0)].to(tensor.dtype))
    for axis in range(first_axis, first_axis + leaf.particle_axes):
        if tensor.shape[axis : axis + 1] != order.shape:
            raise ValueError(
                f"The {leaf.name} has shape {tuple(tensor.shape)}, without the {len(order)} particles on axis "
                f"{axis}; if it is not per particle, call it 'global {leaf.kind}'."
            )
        tensor = tensor.index_select(axis, order)
    return tensor
