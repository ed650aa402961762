"""The function whose fixed point is sought, with its inputs and whatever it holds through one solve."""

import threading
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_compiling

from implicitmotion.solvers import internals
from implicitmotion.solvers.base import Evaluation
from implicitmotion.solvers.control import somewhere
from implicitmotion.solvers.internals import pytree, set_in_graph, whole_or_eager
from implicitmotion.solvers.segments import SegmentedLayout, Segments
from implicitmotion.solvers.state import Layout, Leaves, State


class InPlaceError(ValueError):
    """`f` wrote to a tensor that the solve still needs."""


class _Call:
    """One evaluation in progress, which counts the tensors that it has held."""

    def __init__(self, problem: Problem) -> None:
        self.problem, self.drawn = problem, 0


class _Thread(threading.local):
    def __init__(self) -> None:  # With a class attribute instead, torch.compile's guards would fail.
        self.call: _Call | None = None


_thread = _Thread()


class Problem:
    """`f(z, *inputs, **kwargs)` as a function from a list of tensors to a list of tensors.

    Attributes:
        linear: Whether `f` is known to be affine.
        differentiable: Whether the solve keeps the derivatives of its steps.
        rows: The samples being evaluated, as rows of the whole batch, or None for all of them.
        skipped: (B,) samples to pin at the start, so that no gradient passes through them, or None.
    """

    def __init__(
        self,
        f: Callable[..., Any],
        z0: Any,
        inputs: tuple[Any, ...] = (),
        batched: bool = True,
        linear: bool = False,
        kwargs: Mapping[str, Any] | None = None,
        segments: Segments | None = None,
    ) -> None:
        self.layout = Layout(z0, batched) if segments is None else SegmentedLayout(z0, segments)
        self.f, self.linear, self.traced = f, linear, is_compiling()
        self.rows: Tensor | None = None
        self.skipped: Tensor | None = None
        self._arguments = self._all_arguments = inputs, dict(kwargs or {})
        self.differentiable, self._tangents = False, not self.traced and internals.carrying_tangents()
        self._outer = _thread.call
        self._context, self._grad_mode = internals.autograd_context(), torch.is_grad_enabled()
        self._held: list[Tensor] = []
        self._computed: list[tuple[object, tuple[Tensor, ...], Any]] = []
        self._generator: tuple[torch.Generator, Tensor] | None = None  # With its state before the first draw.

    def __call__(self, point: Leaves, f: Callable[..., Any] | None = None) -> Leaves:
        layout = self.layout
        image = layout.take(self.apply(self.f if f is None else f, point), like=point)
        return image if self.skipped is None else layout.where(self.skipped, layout.start, image)

    def apply(self, function: Callable[..., Any], point: Leaves) -> Any:
        """`function(z, *inputs, **kwargs)`, under this solve's masks and weights."""
        if self.skipped is not None:
            point = self.layout.where(self.skipped, self.layout.start, point)
        # Activation checkpointing recomputes outside the solve, from the random state that it saw here.
        # Rewinding that state makes it draw the held masks again.
        rewound = self._generator if self._generator and torch.is_grad_enabled() else None
        if rewound:
            now = rewound[0].get_state()
            rewound[0].set_state(rewound[1])
        outer, assign = _thread.call, set_in_graph if self.traced else setattr
        assign(_thread, "call", _Call(self))
        try:
            return function(self.layout.pack(point), *self._arguments[0], **self._arguments[1])
        finally:
            assign(_thread, "call", outer)
            if rewound:
                rewound[0].set_state(now)

    def first(self) -> Evaluation:
        """Evaluate a copy of the start, and let the layout take on the kind of tensors that `f` returns.

        It runs in the caller's grad mode, so that any weights which `f` caches keep their gradient.
        """
        layout, (inputs, kwargs) = self.layout, self._arguments
        given = layout.conform(layout.given) if self.differentiable else layout.start
        point = [leaf.clone() for leaf in given]
        watched = (
            [] if self.traced else [x for x in (*point, *inputs, *kwargs.values()) if isinstance(x, Tensor)]
        )
        before = _snapshot(watched, thorough=True)
        image = layout.unpack(self.apply(self.f, point), like=point)
        _check_unchanged(watched, before)
        layout.adopt(image)
        image = layout.conform(image if self.differentiable else [leaf.detach() for leaf in image])
        image = image if self.skipped is None else layout.where(self.skipped, layout.start, image)
        start = layout.conform(given) if self.differentiable else layout.start
        return Evaluation(State(layout, start), State(layout, image), 1, self.linear)

    def evaluate(self, point: State, step: int) -> Evaluation:
        """Evaluate a point. Unless `differentiable`, no derivative of either kind is kept."""
        leaves = point.leaves
        watched = [] if self.traced else leaves
        before = _snapshot(watched, thorough=step == 2)
        image = self(leaves)
        _check_unchanged(watched, before)
        if not self.differentiable:
            image = [leaf.detach() if leaf.requires_grad or self._tangents else leaf for leaf in image]
        return Evaluation(point, State(self.layout, image), step, self.linear)

    def rounds(self, latest: Evaluation, start: Tensor, asked: Tensor) -> Tensor:
        """(B, 1) whether the residual of the samples `asked` is rounding. `start` is a finite copy of the point.

        Rounding makes `f` a staircase with stairs as high as the residual. A smooth map that merely cycles or
        wanders is straight over so short a step, and evaluating the middle and end of a plain step tells which.
        """
        end = torch.where(asked, latest.fz, start)
        middle, last = [self.evaluate(State(self.layout, matrix=z), 0).fz for z in ((start + end) / 2, end)]
        return latest.length(middle - (latest.fz + last) / 2) > 0.15 * latest.measure()[0]

    def check_per_sample(self) -> None:
        """Refuse inputs whose rows cannot be dropped along with the state's."""
        inputs, kwargs = self._all_arguments
        for position, given in (*enumerate(inputs), *kwargs.items()):
            for leaf in pytree.tree_leaves(given):
                if isinstance(leaf, Tensor) and leaf.shape[:1] != (self.layout.batch,):
                    raise ValueError(
                        f"compact=True needs every tensor in inputs to have the batch of {self.layout.batch} "
                        f"as its first axis, but input {position!r} holds shape {tuple(leaf.shape)}. "
                        "Let f close over tensors that the samples share."
                    )

    def select(self, rows: Tensor | None) -> None:
        """Go on with these rows of the whole batch, or with all of it."""
        self.rows, self._arguments = rows, self._all_arguments
        if rows is not None:
            self._arguments = pytree.tree_map_only(Tensor, lambda x: x.index_select(0, rows), self._arguments)

    def skip(self, samples: Tensor) -> None:
        """From now on pin these samples at the start. NaN in the inputs is cleared, as zero times NaN is NaN."""

        def cleared(x: Tensor) -> Tensor:
            floating = x.layout == torch.strided and (x.is_floating_point() or x.is_complex())
            return x.masked_fill(lost, 0) if floating and somewhere(lost := x.isnan()) else x

        self.skipped = samples
        self._arguments = self._all_arguments = pytree.tree_map_only(Tensor, cleared, self._all_arguments)


def _snapshot(tensors: Leaves, thorough: bool) -> tuple[list[int], list[tuple[Tensor, Tensor]]]:
    """Inference tensors do not count their writes, so a thorough snapshot copies them."""
    copied = (
        [(x, x.clone()) for x in tensors if x.is_inference() and x.layout == torch.strided]
        if thorough
        else []
    )
    return internals.versions(tensors), copied


def _differ(now: Tensor, before: Tensor) -> bool:
    same = not internals.inside_transform() and torch.equal(now, before)
    return not same and somewhere((now != before) & (before == before))  # NaN differs from itself.


def _check_unchanged(tensors: Leaves, snapshot: tuple[list[int], list[tuple[Tensor, Tensor]]]) -> None:
    versions, copied = snapshot
    if versions != internals.versions(tensors) or (copied and any(_differ(*pair) for pair in copied)):
        raise InPlaceError(
            "f changed its state or an input in place, or wrote its result over an earlier one, which hides "
            "the residual. Write z = z + x, not z += x, and return a new tensor from each call."
        )


@whole_or_eager
def hold(draw: Callable[[], Tensor]) -> Tensor:
    """A random tensor, batch first, that stays the same through one solve.

    Inside `f`, the first evaluation calls `draw()` and the later ones get its result again, cut to the
    samples that remain. Calls are told apart by their order within an evaluation. Outside a solve,
    every call draws afresh.
    """
    return _hold(_thread.call, draw)


def _hold(call: _Call | None, draw: Callable[[], Tensor]) -> Tensor:
    if call is None:
        return draw()
    problem = call.problem
    if call.drawn == len(problem._held):
        if not problem._held and not is_compiling():
            device = problem.layout.start[0].device
            on_gpu = device.type == "cuda"
            generator = torch.cuda.default_generators[device.index] if on_gpu else torch.default_generator
            problem._generator = generator, generator.get_state()
        problem._held.append(_hold(problem._outer, draw))  # A solve inside another's cell is held by both.
    elif problem._generator and torch.is_grad_enabled():
        draw()  # This moves the rewound generator on, as the first evaluation did.
    held = problem._held[call.drawn]
    call.drawn += 1
    if problem.rows is None:
        return held
    if held.shape[:1] != (problem.layout.batch,):
        raise ValueError(
            f"compact=True needs dropout masks with the batch of {problem.layout.batch} as their first "
            f"axis, but one has shape {tuple(held.shape)}. Apply dropout batch first, or do not compact."
        )
    return held.index_select(0, problem.rows)


def once[T](owner: object, sources: tuple[Tensor, ...] | None, compute: Callable[[], T]) -> T:
    """`compute()`, once a solve for this owner, and for as long as it is made from the very same `sources`.

    With no sources the result must have no graph, so that it also serves inside checkpointing and `torch.func`.
    """
    if _thread.call is None:
        return compute()
    problem = _thread.call.problem
    if sources is not None and (
        is_compiling() != problem.traced or internals.autograd_context() != problem._context
    ):
        return compute()
    for known, known_sources, result in problem._computed:
        if known is owner:
            same = all(a is b for a, b in zip(known_sources, sources or (), strict=True))
            return result if same else compute()
    with torch.set_grad_enabled(problem._grad_mode):
        result = compute()
    problem._computed.append((owner, sources or (), result))
    return result
