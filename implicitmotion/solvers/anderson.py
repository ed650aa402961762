"""Anderson acceleration, kept to the fixed point that plain iteration is drawn to."""

from contextlib import nullcontext
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_compiling

from implicitmotion.solvers.base import Evaluation, Run, Solver
from implicitmotion.solvers.control import choose, everywhere, somewhere
from implicitmotion.solvers.internals import carrying_tangents, inside_transform
from implicitmotion.solvers.stop import check_count, check_damping

SLACK = 1e-3  # It lets a history of low rank pass for positive definite.
PATIENCE = 18  # Mixing has stalled once this many steps cut the residual by less than a tenth.
OSCILLATION, EXPLOSION = 1.9, 100  # By how many times its own size a plain step changes the residual.
FIRST_REST = 24  # The plain steps after a first failure. Each later rest is twice as long.


@dataclass(frozen=True)
class Anderson(Solver):
    """Anderson acceleration: mix the last few steps so that their residuals cancel (Anderson, 1965).

    With R the recent changes in the residual r and P those in the plain step p, the next point is
    `p - P w` for the w that minimises `|r - R w|^2 + ridge * sum_i |R_i|^2 w_i^2`. A sample mixes only
    where its history shows no direction that repels. If mixing stalls it, or leaves the domain of `f`, it
    goes back to plain iteration's own path. If its plain steps oscillate, they are damped.

    Args:
        memory: The changes kept. Each takes two states of memory.
        damping: The share of the residual in a plain step, `p = z + damping r`.
        ridge: Keeps w bounded when the changes are nearly dependent. It is relative, so scale never matters.
        delay: Plain steps to take first, so that only the samples that need mixing pay for it.
        period: Mix at every so many steps (Banerjee et al., 2016), which on a contraction takes about as few
            evaluations for less work.

    Example:
        >>> from implicitmotion import fixed_point
        >>> fixed_point(lambda z: 0.999 * z + 1, torch.zeros(1), solver=Anderson()).steps <= 10
        tensor([True])
    """

    memory: int = 6
    damping: float = 1.0
    ridge: float = 1e-4
    delay: int = 0
    period: int = 8

    def __post_init__(self) -> None:
        check_count("memory", self.memory, 1)
        check_count("delay", self.delay, 0)
        check_count("period", self.period, 1)
        check_damping(self.damping)
        if not 0 < self.ridge < float("inf"):
            raise ValueError(f"ridge must be positive and finite, such as 1e-4, but got {self.ridge!r}")

    @property
    def retries(self) -> int:
        return self.delay + 4 * self.period

    def start(self, first: Evaluation) -> Run:
        return _AndersonRun(self, first)


class _AndersonRun(Run):
    """Plain steps, with a mixture after every `period` of them.

    Attributes:
        changes: The changes in the residual that the next mixture needs, newest first.
        leaps: The moves from each mixture's `z` to the next point remembered, over the damping. They carry what
            earlier mixtures learnt of the slow modes. A plain step's move is known from its residual.
        path: The furthest point known on plain iteration's own path, and `on_path` who still follows it.
        record, stalled: The lowest residual at a mixture, and the steps of mixing since.
        resting, rest: The plain steps still to take after a failure, and those that the next one brings.
    """

    def __init__(self, settings: Anderson, first: Evaluation) -> None:
        self.settings, self.residual, self.z, self.path = settings, first.residual, first.z, first.z
        self.window = min(settings.period, settings.memory)
        self.record, unknown = first.measure()[0], first.residual.new_zeros(()).expand_as(first.residual)
        self.changes = [unknown] * max(settings.memory - settings.period, 0)
        self.kept, self.leaps = len(self.changes), [unknown] * (settings.memory // self.window)
        self.stack: Tensor | None = None
        self.damping = torch.full_like(self.record, settings.damping)
        self.damped = settings.damping != 1 or is_compiling()
        self.stalled = self.resting = self.zeros = torch.zeros_like(self.record)
        self.rest, self.on_path = self.zeros + FIRST_REST, self.zeros == 0
        build = _LeastSquares if is_compiling() or inside_transform() else _cached_least_squares
        self.least_squares = build(
            settings.memory, self.window, settings.ridge, unknown.dtype, unknown.device
        )

    def propose(self, evaluation: Evaluation) -> Tensor | None:
        # The loop's checks come one plain step after a mixture, where a slow mode that it left behind shows.
        period, count = self.settings.period, evaluation.step - self.settings.delay
        if count == 1:
            self.z, self.residual = evaluation.z, evaluation.residual
        if count > 0 and -count % period < self.window:
            self.changes = [evaluation.residual - self.residual, *self.changes]
            self.residual = evaluation.residual
            if -count % period == self.window - 1:
                leap = evaluation.z - self.z
                self.leaps = [leap / self.damping if self.damped else leap, *self.leaps[:-1]]
        plain = torch.lerp(evaluation.z, evaluation.fz, self.damping) if self.damped else None
        if count <= 0 or count % period:
            return plain
        stack = torch.stack([*self.changes, self.residual, *self.leaps], dim=1, out=self.stack)
        if not (is_compiling() or inside_transform() or torch.is_grad_enabled() or carrying_tangents()):
            self.stack = stack  # Fresh memory of this size costs more than filling it does.
        self.z, self.changes = evaluation.z, self.changes[: self.kept]
        if count == 1:
            return plain
        return self._mix(evaluation, stack, evaluation.fz if plain is None else plain)

    def _mix(self, evaluation: Evaluation, stack: Tensor, plain: Tensor) -> Tensor:
        """The mixture for the samples that it serves, and a plain step or a retreat for the others."""
        (norm, size, unit), active = evaluation.measure(), evaluation.active
        scaled, noise = stack, size * self.least_squares.noise
        if unit is not None:
            scaled, noise = stack * unit[:, :, None], noise * unit
        products = evaluation.layout.total(torch.bmm(scaled, scaled[:, : self.settings.memory].mT))
        shares, stable, unclear = self.least_squares.solve(products, noise, evaluation.linear)
        gained, ready = norm < 0.9 * self.record, self.resting <= self.zeros
        if everywhere((gained & stable & ready) | ~active):
            self.path = torch.where(self.on_path, plain, self.path) if somewhere(self.on_path) else self.path
            self.record, self.stalled, self.on_path = norm, self.zeros, self.zeros > self.zeros
            return self._moved(plain, shares, stack, active)

        # The last step changed the residual by `swing` times its size: `1 - rate`, for a plain step.
        period, square = self.settings.period, products[:, 0, :1]
        overlap = products[:, self.settings.memory, :1]
        scaled_norm = norm if unit is None else norm * unit
        swing = (square / (scaled_norm.square() - 2 * overlap + square).abs()).sqrt().detach()
        swing = torch.where(gained | unclear[:, :1] | (self.window == 1), 0.0, swing)
        # A point between the last two plain steps goes against no direction, and calms an oscillation.
        between = overlap / torch.where(unclear[:, :1], torch.inf, square)
        shares = torch.where(stable, shares, between * self.least_squares.to_shares[:1].to(between.dtype))
        stable = stable | ((between > 0.3) & (between < 1))
        # If no change is clear, the map is too slow to measure, and a longer step will show its rate.
        stride = torch.minimum(scaled_norm / (2 * noise), 0.01 * size / norm).clamp_min(1).nan_to_num(1.0) - 1
        shares = (
            shares + (~gained & unclear.all(dim=1, keepdim=True)) * stride * self.least_squares.of_residual
        )
        mixture = self._moved(plain, shares, stack, active)

        # While a sample leaves a repelling region on plain steps, its residual has every right to rise.
        sound = (norm < torch.inf) & (swing < EXPLOSION)
        self.path = (
            torch.where(self.on_path & sound, plain, self.path) if somewhere(self.on_path) else self.path
        )
        self.record = torch.where(gained | (self.on_path & sound), norm, self.record)
        self.stalled = torch.where(gained | self.on_path | ~active, 0.0, self.stalled + period * stable)
        retreating = (~sound | (self.stalled >= PATIENCE)) & active
        # Plain iteration itself may explode or oscillate, and then only shorter steps can help.
        shorter = torch.where(sound, torch.where(swing >= OSCILLATION, swing, 1.0), 1 + 7 * self.on_path)
        self.damping = torch.where(active, self.damping / shorter, self.settings.damping)
        self.damped = not everywhere(self.damping == 1)

        mixing, failed = (stable & ready & ~retreating) | ~active, retreating & ~self.on_path
        self.resting = torch.where(failed, self.rest, self.resting - period)
        self.rest = torch.where(failed, 2 * self.rest, self.rest)
        self.on_path = retreating | (self.on_path & ~mixing)
        return choose(
            mixing, mixture, torch.where(retreating, self.path, plain) if somewhere(retreating) else plain
        )

    def _moved(self, plain: Tensor, shares: Tensor, stack: Tensor, active: Tensor) -> Tensor:
        shares = torch.where(active, shares * self.damping if self.damped else shares, self.zeros)
        return torch.baddbmm(plain[:, None], shares[:, None], stack)[:, 0]


class _LeastSquares:
    """A mixture's small algebra, from the products of the stack `[R; r; leaps]` with the changes R.

    With Z the recent moves, `-Z^T R` is `I - J` as seen from those directions. Where its symmetric part is not
    positive definite, some direction repels, and mixing would go against it. Both that matrix and `R^T R` are
    linear in the products, so one constant matrix builds them.
    """

    def __init__(
        self, memory: int, window: int, ridge: float, dtype: torch.dtype, device: torch.device
    ) -> None:
        self.memory, self.needed, self.noise = (
            memory,
            min(max(window - 1, 2), memory),
            4 * torch.finfo(dtype).eps,
        )
        # A GPU may round the factors of a float32 product to TF32, which is coarser than the ridge.
        like: dict[str, Any] = {"dtype": torch.float64 if device.type == "cuda" else dtype, "device": device}
        with torch.inference_mode(False) if not is_compiling() else nullcontext():
            rows = torch.eye(memory + 1 + memory // window, **like)
            changes, residual, leaps = rows.split([memory, 1, memory // window])
            moves = residual - changes.cumsum(0)  # A plain move is the residual that it started from.
            moves[window - 1 :: window] = leaps
            self.to_shares, self.of_residual = -(moves + changes), residual.to(dtype)

            units = torch.eye(rows.shape[0] * memory, **like).view(-1, rows.shape[0], memory)
            identity, seen = torch.eye(memory, **like), -(moves @ units)
            gram, symmetric = (
                units[:, :memory] * (1 + ridge * identity),
                (seen + seen.mT) * (1 + SLACK * identity),
            )
            self.to_systems = torch.stack([gram, symmetric], dim=1).flatten(1)
            self.diagonal = identity > 0

    def solve(self, products: Tensor, noise: Tensor, linear: bool) -> tuple[Tensor, Tensor, Tensor]:
        """Each row's share in the mixture, whether to trust it, and which changes were lost in rounding."""
        memory, dtype = self.memory, self.to_systems.dtype
        unclear = products.diagonal(dim1=1, dim2=2) <= noise * noise
        systems = (products.flatten(1).to(dtype) @ self.to_systems).view(-1, 2, memory, memory)
        systems = systems.masked_fill(
            self.diagonal & unclear.view(-1, 1, 1, memory), torch.finfo(dtype).max / 4
        )
        (gram, symmetric), overlaps = systems.unbind(1), products[:, memory].to(dtype)
        stable: Tensor | bool = True
        if not linear:
            # An old move may fail the test through curvature alone, so it is left out and vetoes nothing.
            passed = _positive_pivots(symmetric)
            stable = passed >= self.needed
            if not everywhere(passed == memory):
                failed = torch.arange(memory, device=passed.device) >= passed
                gram = gram.masked_fill(self.diagonal & failed[:, None], torch.finfo(dtype).max / 4)
        shares = (_solution(gram, overlaps) @ self.to_shares).to(products.dtype)
        return shares, (shares.sum(dim=1, keepdim=True) * 0 == 0) & stable, unclear


_cached_least_squares = lru_cache(maxsize=32)(_LeastSquares)


def _positive_pivots(matrix: Tensor) -> Tensor:
    """(B, 1) the size of the largest leading block that is positive definite."""
    if is_compiling():
        return ((_eliminate(matrix, matrix[:, 0])[1] > 0).logical_not().cumsum(1) == 0).sum(1, keepdim=True)
    return (torch.linalg.cholesky_ex(matrix.detach()).info[:, None] - 1) % (matrix.shape[1] + 1)


def _solution(matrix: Tensor, vector: Tensor) -> Tensor:
    if is_compiling() or matrix.requires_grad:  # LAPACK's gradient is NaN where a huge entry drops a change.
        return _eliminate(matrix, vector)[0]
    return torch.linalg.solve_ex(matrix, vector).result


def _eliminate(matrix: Tensor, vector: Tensor) -> tuple[Tensor, Tensor]:
    """The solution and the pivots by Gauss-Jordan elimination, for graphs: ONNX has no linear solver."""
    system, pivots = torch.cat([matrix, vector[:, :, None]], dim=2).permute(1, 2, 0), []
    for _ in range(matrix.shape[1]):
        pivots.append(system[0, 0])
        row = system[:1, 1:] / system[0, 0]
        system = torch.cat([system[1:, 1:] - system[1:, :1] * row, row])
    return system[:, 0].T, torch.stack(pivots, dim=1)
