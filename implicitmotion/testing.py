"""Check that a function respects rotations, mirrors and shifts: ours, or your own layers and models.

The Hypothesis strategies need the `test` extra; `assert_equivariant` does not.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from types import ModuleType
from typing import TYPE_CHECKING, Any, Literal

import torch
from torch import Tensor, nn

if TYPE_CHECKING:
    from hypothesis.strategies import SearchStrategy

__all__ = ["Isometry", "Kinds", "assert_equivariant", "isometries", "motions", "randomize_weights", "states"]

Kind = Literal["positions", "directions", "vectors", "points", "scalars"]
Kinds = Kind | tuple["Kinds", ...]

_XYZ_AXIS = {"positions": -1, "directions": -1, "vectors": -2, "points": -2}
_SHIFTED = ("positions", "points")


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
        """Move a tensor, or nested tuples of tensors, as `kind` says (see `assert_equivariant`)."""
        if isinstance(value, tuple | list):
            moved = [self(part, part_kind) for part, part_kind in _with_kinds(value, kind)]
            return value._make(moved) if hasattr(value, "_make") else type(value)(moved)
        if kind == "scalars" or value is None:
            return value
        axis = _xyz_axis(value, kind)
        result = value.movedim(axis, -1).double() @ self.matrix.to(value.device, torch.float64).T
        if kind in _SHIFTED:
            result = result + self.shift.to(result)
        return result.movedim(-1, axis).to(value.dtype).contiguous()


def assert_equivariant(
    function: Callable[..., Any],
    *arguments: Any,
    takes: Kinds = "positions",
    returns: Kinds = "positions",
    under: Isometry | Iterable[Isometry] | None = None,
    rtol: float | None = None,
    atol: float = 0.0,
) -> None:
    """Raise AssertionError unless moving the arguments moves the finite result in the same way.

    `takes` and `returns` say how each tensor moves. One kind covers everything; a tuple gives one per
    argument or result, nested as they are. A forecast stands for its `.positions`.

    | Kind | Shape | Turns | Shifts |
    |---|---|---|---|
    | "positions" | (..., 3) | yes | yes |
    | "directions" | (..., 3) | yes | no |
    | "points" | (..., 3, C) | yes | yes |
    | "vectors" | (..., 3, C) | yes | no |
    | "scalars" | anything | no | no |

    By default the check is `under` a rotation, a mirror and a shift of 10 times the arguments' extent
    (1,000 in float64). The largest error must be within `atol + rtol * extent` for every result, where
    the extent of positions is taken from their centre, so that being far away hides nothing. `rtol`
    defaults to 3 sqrt(eps) of the result's dtype. Every call sees the same random numbers, for dropout.

    >>> motion = torch.randn(2, 10, 5, 3)
    >>> assert_equivariant(lambda x: 2 * x[:, -1] - x[:, -2], motion)
    >>> assert_equivariant(lambda x: x.diff(dim=1).norm(dim=-1), motion, returns="scalars")
    """
    if len(arguments) == 1 and not (isinstance(takes, tuple) and len(takes) == 1):
        takes = (takes,)
    moving = [(tensor, kind) for _, tensor, kind in _leaves(arguments, takes, "input") if kind != "scalars"]
    if not moving:
        raise ValueError("No argument moves, so nothing would be checked; set `takes` to a kind with xyz.")
    if under is None:
        lengths = 1000 if all(tensor.dtype == torch.float64 for tensor, _ in moving) else 10
        distance = lengths * max(_extent(tensor, kind) for tensor, kind in moving)
        under = [Isometry.random(0), Isometry.random(1, mirror=True), Isometry.random(2, distance=distance)]

    def finite_result(inputs: tuple[Any, ...]) -> list[tuple[str, Tensor, Kinds]]:
        with torch.random.fork_rng():
            result = function(*inputs)
        leaves = list(_leaves(getattr(result, "positions", result), returns, "result"))
        if not leaves:
            raise ValueError("The function returned no numbers to check; return a tensor or a tuple of them.")
        for name, tensor, _ in leaves:
            if not tensor.isfinite().all():
                raise AssertionError(f"The {name} is not finite, so its symmetry cannot be judged.")
        return leaves

    reference = finite_result(arguments)
    for move in [under] if isinstance(under, Isometry) else under:
        results = finite_result(move(arguments, takes))
        for (name, before, kind), (_, after, _) in zip(reference, results, strict=True):
            eps = torch.finfo(before.dtype).eps if before.is_floating_point() else 0.0
            expected = move(before.double(), kind)
            rounding = 4 * eps * expected.abs().max().item()
            allowed = atol + rounding + (3 * eps**0.5 if rtol is None else rtol) * _extent(before, kind)
            error = (after.double() - expected).abs().max().item()
            if not error <= allowed:
                turn = "mirror" if move.matrix.det() < 0 else "rotation"
                raise AssertionError(
                    f"The {name} does not move as {kind!r} under a {turn} and a shift of "
                    f"{move.shift.norm():.3g}: it is off by {error:.3g}, where {allowed:.3g} is allowed."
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


def _with_kinds(parts: tuple[Any, ...] | list[Any], kinds: Kinds) -> Iterable[tuple[Any, Kinds]]:
    if isinstance(kinds, str):
        return [(part, kinds) for part in parts]
    if len(kinds) != len(parts):
        raise ValueError(f"Got {len(kinds)} kinds {kinds} for {len(parts)} values; give one kind for each.")
    return zip(parts, kinds, strict=True)


def _leaves(value: Any, kind: Kinds, name: str) -> Iterator[tuple[str, Tensor, Kinds]]:
    if isinstance(value, tuple | list):
        for index, (part, part_kind) in enumerate(_with_kinds(value, kind)):
            yield from _leaves(part, part_kind, f"{name}[{index}]")
    elif value is not None:
        if kind != "scalars":
            _xyz_axis(value, kind)
        if isinstance(value, Tensor) and value.numel():
            yield name, value.detach(), kind


def _xyz_axis(value: Any, kind: Kinds) -> int:
    if not isinstance(kind, str) or kind not in _XYZ_AXIS:
        raise ValueError(f"Got the kind {kind!r} for one value; expected one of {[*_XYZ_AXIS, 'scalars']}.")
    axis = _XYZ_AXIS[kind]
    if not isinstance(value, Tensor) or value.ndim < -axis or value.shape[axis] != 3:
        found = f"shape {tuple(value.shape)}" if isinstance(value, Tensor) else f"a {type(value).__name__}"
        wanted = "(..., 3)" if axis == -1 else "(..., 3, C)"
        raise ValueError(f"Got {found} where {kind!r} needs a {wanted} tensor; check `takes` and `returns`.")
    return axis


def _extent(tensor: Tensor, kind: Kinds) -> float:
    tensor = tensor.double()
    if kind in _SHIFTED:
        rows = tensor.movedim(_xyz_axis(tensor, kind), -1).reshape(-1, 3)
        tensor = rows - rows.mean(0) if len(rows) > 1 else rows
    return tensor.abs().max().item()
