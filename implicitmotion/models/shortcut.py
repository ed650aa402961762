"""A short way through an easy solve, for ONNX graphs.

Eagerly, the solver skips the tests that a step does not need. A graph runs them all, and they cost it three
times what a small cell does. So an exported solve first takes plain steps with one cheap test. Unless every
sample then clearly passes the solver's own tests, the real loop runs from the same start.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from implicitmotion.backward import JFB
from implicitmotion.solvers import Anderson, FixedPoint, Problem, Solution, Solver, Stop
from implicitmotion.solvers.base import LARGEST_SAFE, SMALLEST_SAFE
from implicitmotion.solvers.verdict import FAR, PART_SLACK

_DOMAIN = "implicitmotion"


class Shortcut(JFB):
    """A layer's `backward` while it is exported. `add_branches` must then finish the graph."""

    def solve(
        self, f: Problem, solver: Solver, stop: Stop, record: Sequence[int], compact: bool, trace: bool
    ) -> Solution:
        layout, budget = f.layout, _plain_budget(solver, stop)
        simple = layout.batched and layout.segments is None and not (record or trace or stop.atol)
        if not (f.traced and simple and budget > 1):
            return super().solve(f, solver, stop, record, compact, trace)
        clear, quick = plain_solve(f, stop, budget)
        full = super().solve(f, solver, stop, record, compact, trace)
        parts = [[each.status, each.steps, each.residual, *each.value] for each in (quick, full)]
        status, steps, residual, *value = torch.onnx.ops.symbolic_multi_out(
            f"{_DOMAIN}::Either",
            [clear.all(), *parts[0], *parts[1]],
            dtypes=[part.dtype for part in parts[1]],
            shapes=[part.shape for part in parts[1]],
            version=1,
        )
        return Solution(value, status, steps, residual)


def _plain_budget(solver: Solver, stop: Stop) -> int:
    """How many of the solver's first evaluations are those of plain iteration."""
    if type(solver) not in (FixedPoint, Anderson) or solver.damping != 1:
        return 0
    first_mixture = solver.delay + max(solver.period, 2) if type(solver) is Anderson else stop.max_steps
    return min(first_mixture, stop.max_steps)


def plain_solve(f: Problem, stop: Stop, budget: int) -> tuple[Tensor, Solution]:
    """Iterate until the residual meets the tolerance. `(B,)` says whose solution is surely the solver's too."""
    first, layout, rtol = f.first(), f.layout, stop.tolerance
    columns = len(layout.widths) + 1

    def measure(point: Sequence[Tensor], image: Sequence[Tensor]) -> Tensor:
        """`(B, 2, columns)` the norms of the residual and the image, of the whole state and of each tensor."""
        leaves = [*(fz - z for z, fz in zip(point, image, strict=True)), *image]
        leaves = [leaf[:, None] if leaf.ndim == 1 else leaf for leaf in leaves]
        norms = [torch.linalg.vector_norm(leaf, dim=tuple(range(1, leaf.ndim))) for leaf in leaves]
        parts = torch.stack(norms, dim=1).view(-1, 2, columns - 1)
        return torch.cat([torch.linalg.vector_norm(parts, dim=2, keepdim=True), parts], dim=2)

    def step(
        count: Tensor, active: Tensor, steps: Tensor, earlier: Tensor, last: Tensor, *point: Tensor
    ) -> Any:
        image = f(list(point))
        now, moving = measure(point, image), active[:, None, None]
        going_on = active & (now[:, 0, 0] > rtol * now[:, 1, 0])
        following = layout.where(active if stop.advance else going_on, image, list(point))
        earlier, now = torch.where(moving, last, earlier), torch.where(moving, now, last)
        return count + 1, going_on, steps + active, earlier, now, *following

    start, ones = measure(layout.start, first.image.leaves), first.z.new_ones(layout.batch, dtype=torch.int64)
    _, active, steps, earlier, last, *value = torch.while_loop(
        lambda count, active, *_: (count < budget) & active.any(),
        step,
        (ones.new_ones(()), ones > 0, ones, start.clone(), start.clone(), *first.image.leaves),
    )

    # These imply `Verdict`'s tests: the steps shrink fast enough for the fixed point to be near, no tensor
    # hides behind a larger one, and the state has neither leapt far out nor all but vanished.
    move, (norm, size), eps = earlier[:, 0], last.unbind(1), torch.finfo(last.dtype).eps
    near = move - norm - 8 * eps * size > move * (norm / size + eps) / max(10 * rtol, FAR)
    clear = (near & (norm <= PART_SLACK * rtol * size)).all(1) & ~active
    norm, size, scale = norm[:, 0], size[:, 0], start[:, :, 0].amax(1)
    clear = clear & (norm + eps * size <= 10 * rtol * scale) & (size > rtol * scale)
    clear = clear & (size > SMALLEST_SAFE) & (size < LARGEST_SAFE)
    return clear, Solution(value, 0 * steps, steps, norm / size)


def add_branches(model: Any) -> None:
    """Turn each choice of an `onnx_ir.Model` into an `If`, with the nodes that only the real loop needs inside.

    torch's exporter cannot put a loop in a branch itself.
    """
    import onnx_ir as ir

    graph = model.graph
    for choice in [node for node in graph if node.domain == _DOMAIN]:
        clear, *parts = choice.inputs
        quick, full = (
            [ir.node("Identity", [part]) for part in half]
            for half in (parts[: len(parts) // 2], parts[len(parts) // 2 :])
        )
        branch = ir.node("If", [clear], num_outputs=len(choice.outputs))
        ir.convenience.replace_nodes_and_values(
            graph, choice, [choice], [branch], choice.outputs, branch.outputs
        )
        inside = set(full)
        moved: list[Any] = []
        for node in reversed(graph):
            users = {use.node for value in node.outputs for use in value.uses()}
            if users and users <= inside and not any(value.is_graph_output() for value in node.outputs):
                inside.update(ir.traversal.RecursiveGraphIterator([node]))  # type: ignore[arg-type]
                moved.insert(0, node)
        graph.remove(moved)
        for name, before, ends in (("then_branch", [], quick), ("else_branch", moved, full)):
            body = ir.Graph([], [end.outputs[0] for end in ends], nodes=[*before, *ends], name=name)
            branch.attributes[name] = ir.AttrGraph(name, body)
    graph.opset_imports.pop(_DOMAIN, None)
    ir.passes.common.NameFixPass()(model)
