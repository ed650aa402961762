"""The Jacobian of `f` at a point, and linear solves with it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor

from implicitmotion.solvers import Problem
from implicitmotion.solvers.transforms import beneath_transforms, inside_transform


class Linearisation:
    """Products with `J = df/dz`, from the graph of one evaluation.

    That graph is recorded in the forward pass and `f` is never called again, so masks and closed-over
    variables may change before the backward pass. It is ordinary autograd's graph, beneath any
    `torch.func` transform, which lets one solve serve them all.

    Attributes:
        image: `f(state)`, differentiable in the caller's own terms.
    """

    def __init__(self, f: Problem, state: list[Tensor]) -> None:
        self._point = [beneath_transforms(leaf, _new_leaf) for leaf in state]
        with torch.enable_grad(), _own_compiled_graph():
            self.image = f(self._point)
            recording = not inside_transform() or beneath_transforms(self._point[0] * 1).requires_grad
        if not recording:
            raise RuntimeError(
                "IFT cannot record its Jacobian when torch.func.grad, vjp or jacrev is called under "
                "torch.no_grad(). Call the transform outside no_grad, and detach its result."
            )
        self._image = [beneath_transforms(leaf) for leaf in self.image]
        self._transposed: tuple[list[Tensor], list[Tensor]] | None = None

    def vjp(self, vectors: Sequence[Tensor], create_graph: bool = False) -> list[Tensor]:
        """`J^T v`."""
        return _pull_back(self._image, self._point, vectors, create_graph)

    def jvp(self, vectors: Sequence[Tensor]) -> list[Tensor]:
        """`J v`, as the transpose of the linear map `v -> J^T v`."""
        if self._transposed is None:
            with torch.enable_grad():
                probes = [_new_leaf(torch.zeros_like(leaf)) for leaf in self._image]
                self._transposed = self.vjp(probes, create_graph=True), probes
        return _pull_back(*self._transposed, vectors, create_graph=False)

    def depends_on_more_than_state(self) -> bool:
        """Whether the graph reaches any tensor that wants a gradient, the state aside."""
        own = {id(leaf) for leaf in self._point}
        if any(leaf.requires_grad and leaf.is_leaf and id(leaf) not in own for leaf in self._image):
            return True
        pending = [leaf.grad_fn for leaf in self._image if leaf.grad_fn is not None]
        seen = set(pending)
        while pending:
            node = pending.pop()
            if hasattr(node, "variable") and id(node.variable) not in own:
                return True
            fresh = {child for child, _ in node.next_functions if child is not None} - seen
            seen |= fresh
            pending += fresh
        return False


@contextmanager
def _own_compiled_graph() -> Iterator[None]:
    """Make a compiled `f` use a graph that no other backward mode shares, in memory or in the disk cache.

    A compiled backward pass that first ran without `retain_graph` overwrites its saved tensors, and then
    refuses to be repeated. Both caches are keyed on this flag, which means nothing while determinism is off.
    """
    enabled = torch.are_deterministic_algorithms_enabled()
    warn_only = torch.is_deterministic_algorithms_warn_only_enabled()
    torch._C._set_deterministic_algorithms(enabled, warn_only=warn_only or not enabled)
    try:
        yield
    finally:
        torch._C._set_deterministic_algorithms(enabled, warn_only=warn_only)


def _new_leaf(tensor: Tensor) -> Tensor:
    leaf = tensor.detach()
    leaf.requires_grad = True  # Unlike the method, the attribute may be set while a transform runs.
    return leaf


def _pull_back(
    outputs: list[Tensor], inputs: list[Tensor], vectors: Sequence[Tensor], create_graph: bool
) -> list[Tensor]:
    """A vector-Jacobian product that keeps the graph, with zeros where an output ignores an input."""
    live = [index for index, output in enumerate(outputs) if output.requires_grad]
    products: Sequence[Tensor | None] = [None] * len(inputs)
    if live:
        products = torch.autograd.grad(
            [outputs[index] for index in live],
            inputs,
            [vectors[index] for index in live],
            retain_graph=True,
            create_graph=create_graph,
            allow_unused=True,
        )
    return [
        torch.zeros_like(x) if product is None else product
        for x, product in zip(inputs, products, strict=True)
    ]
