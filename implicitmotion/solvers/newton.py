"""Newton's method, as a map for the loop to judge and a line search along its steps."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Self

import torch
from torch import Tensor
from torch.compiler import is_exporting

from implicitmotion.solvers.base import Evaluation, Run, Solver
from implicitmotion.solvers.control import choose, everywhere, somewhere
from implicitmotion.solvers.derivatives import check_derivative, differences, linearise, transpose
from implicitmotion.solvers.history import inner
from implicitmotion.solvers.linear import (
    Product,
    as_matrix,
    eliminate,
    gmres,
    is_rounding,
    length,
    nonzero,
    scrambled,
)
from implicitmotion.solvers.problem import Problem
from implicitmotion.solvers.state import Layout, State
from implicitmotion.solvers.stop import Stop, check_count

INNER_RTOL = 1e-4  # The step's length is the test of convergence, so the step must be accurate.
TRUSTED = 1e-2  # A linear solve that ends with a larger error proves nothing.


@dataclass(frozen=True)
class Newton(Solver):
    """Newton's method with a line search: the solver of `root_find` and `argmin`. It also finds fixed points.

    The tolerance applies to the Newton step, which estimates the distance to the answer whatever the scale
    of the equations. Every point tried counts as a step. The derivatives come from autograd.

    Args:
        dense: A sample with at most this many unknowns has its Jacobian built and factored. A larger one,
            and any with `segments`, uses only products with it: in GMRES, or in conjugate gradients for `argmin`.
        max_products: The budget of each such Krylov solve.
        restart: The directions that GMRES keeps. Each takes two states of memory.

    Example:
        >>> from implicitmotion import fixed_point
        >>> fixed_point(lambda z: 10 - z**3, torch.tensor([50.0]), solver=Newton()).value.round(decimals=3)
        tensor([2.])
    """

    dense: int = 64
    max_products: int = 2000
    restart: int = 100
    # After this many steps without progress, a leap is forced, to leave a local minimum of `|g|`.
    patience: ClassVar[float] = 8

    def __post_init__(self) -> None:
        check_count("dense", self.dense, 0)
        check_count("max_products", self.max_products, 2)
        check_count("restart", self.restart, 1)

    @property
    def retries(self) -> int:
        return 40

    def prepare(self, problem: Problem, stop: Stop) -> Problem:
        if problem.linear:
            raise TypeError(
                "Newton is not for IFT's adjoint system, which is linear. Use IFT(solver=GMRES())."
            )
        if problem.differentiable:
            raise TypeError(
                "Unrolled and Reversible cannot differentiate Newton's steps. Use backward=IFT()."
            )
        return NewtonMap(problem, self, stop)

    def start(self, first: Evaluation) -> Run:
        assert isinstance(first, Trial)
        scalar = first.layout.segments is None and first.z.shape[1] == 1
        return (_BracketedSearch if scalar else _LineSearch)(first, self.patience)

    def is_dense(self, layout: Layout) -> bool:
        """Whether to build this state's Jacobian."""
        return layout.segments is None and sum(layout.widths) <= self.dense

    def equation(self, z: Tensor, fz: Tensor) -> Tensor:
        """The `g(z)` that must vanish, given what the problem's function returned."""
        return z - fz

    def has_fallen(self, merit: Tensor, first: Tensor, share: Tensor) -> Tensor:
        """Whether the merit befits a point that has only this share of the way from the start left to go."""
        return merit <= first * share

    def plan(self, problem: NewtonMap, z: Tensor) -> Plan:
        """The step that solves `G step = -g`, with `G = dg/dz`."""
        layout, dense = problem.layout, self.is_dense(problem.layout)
        if dense and is_exporting():
            scale = 0.01 * length(layout, z) + 0.001 * problem.at_start("size")
            g, jacobian = problem.equation(z), differences(problem.equation, z, scale)
        else:
            g, pull = linearise(problem.equation, z, nested=not dense)
            if dense:
                jacobian = as_matrix(pull, z).detach()
        merit = length(layout, g)
        unit = g / nonzero(merit)
        if dense:
            step, error = eliminate(layout, jacobian, -g)
            trusted, uphill = error <= TRUSTED, (unit[:, :, None] * jacobian).sum(dim=1)
            push: Product = lambda v: (jacobian * v[:, None]).sum(dim=2)  # noqa: E731
            effects = jacobian.abs().sum(dim=1)
        else:
            push, uphill = transpose(layout, problem.equation, pull, z), pull(unit).detach()
            step, error, _, gain = gmres(layout, push, -g, INNER_RTOL, self.max_products, self.restart)
            trusted = (error <= TRUSTED) | is_rounding(error * merit, gain, length(layout, z))
            effects = pull(scrambled(layout, z)).detach()
        slope = length(layout, uphill)
        uphill = uphill / nonzero(slope)
        response = nonzero(length(layout, push(uphill)))
        corner = uphill * (-(merit / response) * (slope / response))
        usable = length(layout, step) < torch.inf
        trusted = trusted & usable
        if not everywhere(trusted):
            # Where G is singular, go down |g|. Where G is zero, as for a cubic at 0, any move will do.
            fallback = torch.where(slope > 0, corner, -unit * nonzero(length(layout, z)))
            step, trusted = torch.where(usable & (error < 0.99), step, fallback), trusted | (merit == 0)
        return Plan(step, corner, merit, merit, trusted, count_live(layout, effects), unit[:, :1])


class NewtonRoot(Newton):
    """`Newton` for a problem whose function is g itself. Going through `z - g` would round a small g away."""

    goal = "root"
    remedy = "Try another start, a larger max_steps, float64, or an atol if the root is zero"

    def equation(self, z: Tensor, fz: Tensor) -> Tensor:
        check_derivative("g", z, fz)
        return fz


class Plan(NamedTuple):
    """What the derivatives at a point propose. The first two are (B, N), and the rest (B, 1).

    Attributes:
        step: The full step.
        corner: Where the path of shorter steps bends: it runs straight to here, and then to `step`.
        merit: What the line search lowers.
        promise: The rate at which the merit starts to fall, per full step. Zero asks for the whole step.
        trusted: Whether a short step shows that the answer is near.
        live: How many unknowns have any effect here. One that has saturated has none.
        sign: That of the first equation, or zero if a change of sign does not bracket an answer.
    """

    step: Tensor
    corner: Tensor
    merit: Tensor
    promise: Tensor
    trusted: Tensor
    live: Tensor
    sign: Tensor


class Trial(Evaluation):
    """An evaluation of the Newton map, with the plan behind it and (B, 1) the length of the plan's step."""

    def __init__(self, point: State, image: State, step: int, plan: Plan, stride: Tensor) -> None:
        super().__init__(point, image, step, linear=False)
        self.plan, self.stride = plan, stride

    def map(self, change: Callable[[Tensor], Tensor]) -> Self:
        point, image, plan = self.point.map(change), self.image.map(change), [change(x) for x in self.plan]
        return type(self)(point, image, self.step, Plan(*plan), change(self.stride))


class NewtonMap(Problem):
    """`z -> z + step(z)` for another problem, whose inputs, masks and cached weights it shares."""

    def __init__(self, problem: Problem, solver: Newton, stop: Stop) -> None:
        problem.first()  # This settles the state's dtypes, and draws whatever the function holds.
        for name, value in vars(problem).items():
            setattr(self, name, value)
        self.solver, self.stop = solver, stop
        start = self.layout.flatten(self.layout.start)
        self._start = {"z": start, "size": nonzero(length(self.layout, start))}

    def equation(self, z: Tensor) -> Tensor:
        """`g(z)` as a function of the (B, N) matrix."""
        return self.solver.equation(z, self.layout.flatten(self(self.layout.unflatten(z))))

    def at_start(self, name: str) -> Tensor:
        """The start's "z", "merit", "live" or "size". A size of zero counts as 1, for want of any other scale."""
        return self._start[name] if self.rows is None else self._start[name][self.rows]

    def short(self, size: Tensor) -> Tensor:
        """(B, 1) a length that no step passes the tolerance with, from a point of this size."""
        rtol = self.stop.tolerance
        return (3 * rtol + 0.03) * size + ((4 * rtol + 1e-6) * self.at_start("size") + 2 * self.stop.atol)

    def first(self) -> Trial:
        return self.evaluate(State(self.layout, self.layout.start), 1)

    def evaluate(self, point: State, step: int) -> Trial:
        layout, z = self.layout, point.matrix
        with torch.no_grad():
            plan = self.solver.plan(self, z)
        stride, judged, short = length(layout, plan.step), plan.step, self.short(length(layout, z))
        if step == 1:  # The loop takes its scale from the first step, which a nearly singular G makes huge.
            judged = judged * (2 * self.at_start("size") / nonzero(stride)).clamp_max(1)
            self._start["merit"], self._start["live"] = plan.merit, plan.live.clamp_min(1)
        if somewhere(close := stride <= short):
            # After a leap far out, or on to a plateau, a step may be short though nothing has improved.
            share = short / (moved := length(layout, z - self.at_start("z")))
            fallen = (share >= 1) | self.solver.has_fallen(plan.merit, self.at_start("merit"), share)
            # Far along `exp(z)` or a sigmoid, g rounds to exactly zero, and so does its slope.
            alive = (plan.live >= self.at_start("live")) | (moved == 0)
            # A step that proves nothing is shown to the loop as too long to pass.
            if somewhere(doubtful := close & ~(plan.trusted & fallen & alive)):
                heading = torch.where(stride > 0, plan.step / stride, 1 / layout.norm(torch.ones_like(z)))
                judged = torch.where(doubtful, heading * short, judged)
        image = z + judged + 0 * plan.merit  # A merit that is not finite puts the point outside the domain.
        return Trial(point, State(layout, matrix=image), step, plan, stride)

    def rounds(self, latest: Evaluation, start: Tensor, asked: Tensor) -> Tensor:
        """Whether g ignores its own derivative over a sliver of the step, ahead, behind and across.

        The Newton map is itself far from straight wherever there is no root, so it cannot be asked.
        """
        sliver = torch.where(asked, latest.residual / 64, 0.0)
        g, ahead, behind = [self.equation(z).detach() for z in (start, start + sliver, start - sliver)]
        size = length(self.layout, g)
        misses = [
            length(self.layout, 64 * fall - g) for fall in (g - ahead, behind - g, (behind - ahead) / 2)
        ]
        return torch.stack(misses).amin(dim=0) > 0.5 * size


class _LineSearch(Run):
    """Steps from the last accepted point `z`. One that fails is shortened along Powell's dogleg.

    Attributes:
        radius: How far to go. It is remembered, since every try costs a Jacobian.
        mark, idle: The merit when it last fell by a fifth, and the steps since.
        leap: The last move that was forced.
    """

    def __init__(self, first: Trial, patience: float) -> None:
        self.z, self.plan, self.stride = first.z, list(first.plan), first.stride
        self.radius = torch.full_like(first.stride, torch.inf)
        self.patience, self.mark, self.idle = patience, first.plan.merit, torch.zeros_like(first.stride)
        self.leap = torch.zeros_like(first.z)

    def propose(self, evaluation: Evaluation) -> Tensor:
        if not isinstance(evaluation, Trial):  # The function raised for some samples, so they try nearer.
            inside = evaluation.measure()[0] < torch.inf
            self.radius = torch.where(inside, self.radius, 0.25 * self.radius.minimum(self.stride))
        elif evaluation.step > 1:
            self._judge(evaluation)
        plan = Plan(*self.plan)
        if everywhere((self.radius >= self.stride) | ~evaluation.active):
            return self.z + plan.step
        return self.z + _dogleg(evaluation.layout, plan, self.stride, self.radius)

    def _judge(self, trial: Trial) -> None:
        base, size = Plan(*self.plan), length(trial.layout, self.z)
        taken, finite = self.radius.minimum(self.stride), trial.measure()[0] < torch.inf
        expected, fall = base.promise * (taken / self.stride), base.merit - trial.plan.merit
        rounding = 8 * torch.finfo(fall.dtype).eps * base.merit.abs()
        # A step that saturates an unknown may lower the merit, but leaves no slope to come back by.
        forced, barred = self.idle > self.patience, trial.plan.live < base.live
        # Near the answer the merit may be lost in rounding, while the steps still show progress.
        closing = base.trusted & trial.plan.trusted & (self.stride < 0.03 * size) & (trial.stride < taken / 2)
        accepted = (
            finite & ~barred & ((fall + rounding >= 1e-4 * expected) | closing | forced | ~trial.active)
        )

        shorter = torch.where(fall > -10 * expected, 0.4, 0.1) * taken
        shorter = torch.where(
            barred & (taken == self.stride), 0.9 * taken, shorter
        )  # It may be a hinge's edge.
        shorter = torch.where(size > 0, shorter.minimum(10 * size), shorter)
        longer = torch.where(fall + rounding > 0.25 * expected, (3 * taken).maximum(self.radius), taken)
        longer = torch.where(trial.plan.promise > 0, longer, torch.inf)
        self.z, self.stride, *self.plan = [  # onnxruntime has no `where` for masks.
            choose(accepted, new, old) if new.is_floating_point() else (accepted & new) | (~accepted & old)
            for new, old in zip(
                [trial.z, trial.stride, *trial.plan], [self.z, self.stride, *self.plan], strict=True
            )
        ]
        gained = accepted & (forced | (trial.plan.merit < 0.8 * self.mark))
        self.mark, self.idle = torch.where(gained, trial.plan.merit, self.mark), (self.idle + 1) * ~gained
        self.radius = torch.where(accepted, longer, shorter)
        if somewhere(stuck := self.idle == self.patience + 1):
            self._plan_leap(trial.layout, stuck, 10 * nonzero(size))

    def _plan_leap(self, layout: Layout, stuck: Tensor, limit: Tensor) -> None:
        """Each leap goes twice as far as the last and the other way, so that none repeats a failure."""
        step, corner, *rest = self.plan
        heading, reach = step / nonzero(self.stride), self.stride.minimum(limit)
        reach = reach.maximum(2 * length(layout, self.leap))
        leap = heading * torch.where(inner(layout, heading, self.leap) > 0, -reach, reach)
        self.leap = torch.where(stuck, leap, self.leap)
        self.plan = [torch.where(stuck, leap, step), corner * ~stuck, *rest]
        self.stride, self.radius = [torch.where(stuck, reach, x) for x in (self.stride, self.radius)]


class _BracketedSearch(_LineSearch):
    """For one unknown. Once g has been both `below` and `above` zero, bisection takes over from a poor step."""

    def __init__(self, first: Trial, patience: float) -> None:
        super().__init__(first, patience)
        self.below = self.above = torch.full_like(first.z, torch.nan)

    def propose(self, evaluation: Evaluation) -> Tensor:
        if isinstance(evaluation, Trial):
            self._narrow(evaluation)
        proposal = super().propose(evaluation)
        low, high = self.below.minimum(self.above), self.below.maximum(self.above)
        poor = (proposal < low) | (proposal > high) | ((self.idle > 4) & (low < high))
        if not somewhere(poor):
            return proposal
        # Halving would be slow where the ends are orders of magnitude apart.
        limit = 10 * nonzero(low.abs().minimum(high.abs()))
        return torch.where(poor, (low / 2 + high / 2).clamp(-limit, limit), proposal)

    def _narrow(self, trial: Trial) -> None:
        z, plan = trial.z, trial.plan
        # The sign also changes at a pole. There |g| soars, and Newton's step backs away by less than the gap.
        gaps = (z - torch.where(plan.sign < 0, self.above, self.below)) / plan.step
        pole = (gaps >= 1) & (plan.merit > 10 * self.mark)
        self.below = torch.where(plan.sign < 0, z, self.below.masked_fill(pole, torch.nan))
        self.above = torch.where(plan.sign > 0, z, self.above.masked_fill(pole, torch.nan))


def count_live(layout: Layout, effects: Tensor) -> Tensor:
    """(B, 1) how many of a sample's entries are neither zero nor subnormal."""
    live = ~(effects.abs() < torch.finfo(effects.dtype).tiny)
    return layout.total(live.sum(dim=1, keepdim=True, dtype=effects.dtype))


def _dogleg(layout: Layout, plan: Plan, stride: Tensor, radius: Tensor) -> Tensor:
    """The move of length `radius` on the path through `corner` to `step`, or `step` if that is shorter."""
    corner, onward = plan.corner / radius, (plan.step - plan.corner) / stride
    reach, overlap, square = layout.norm(corner), inner(layout, corner, onward), inner(layout, onward, onward)
    share = ((overlap.square() + square * (1 - reach.square())).sqrt() - overlap) / nonzero(square)
    bent = torch.where(reach >= 1, corner / reach, corner + share * onward)
    return torch.where(radius >= stride, plan.step, bent * radius)
