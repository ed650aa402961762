"""Products with the Jacobian of `f` at a point."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor

from implicitmotion.solvers import Problem, internals


class Linearisation:
    """Products with `J = df/dz`, from the graph of one evaluation.

    That graph is recorded in the forward pass and `f` is never called again, so masks and closed-over
    variables may change before the backward pass. It is ordinary autograd's graph, beneath any
    `torch.func` transform, which lets one solve serve them all.

    Attributes:
        image: `f(state)`, differentiable in the caller's own terms.
        mapped: How many axes of `vmap` lead the vectors that the products take.
    """

    def __init__(self, f: Problem, state: list[Tensor]) -> None:
        plain, levels = zip(*map(internals.unwrap, state), strict=True)
        self._point, self.mapped = [_new_leaf(leaf) for leaf in plain], len(levels[0])
        self._saved: list[Callable[[], Tensor]] = []
        self._transposed: tuple[list[Tensor], list[Tensor]] | None = None
        with torch.enable_grad(), internals.own_compiled_graph(), self._unpacking_once():
            point = [internals.rewrap(leaf, levels[0]) for leaf in self._point]
            self.image = f(point)
            if self.mapped:  # A constant part of the image must be mapped too.
                self.image = [fz + z.new_zeros(()) for z, fz in zip(point, self.image, strict=True)]
            self._image = [internals.unwrap(leaf)[0] for leaf in self.image]
            if internals.inside_transform() and not internals.unwrap(point[0] * 1)[0].requires_grad:
                raise RuntimeError(
                    "IFT cannot record its Jacobian when torch.func.grad, vjp or jacrev is called under "
                    "torch.no_grad(). Call the transform outside no_grad, and detach its result."
                )

    def restore(self) -> None:
        """Have activation checkpointing recompute the graph now, and not again for each product."""
        for unpack in self._saved:
            unpack()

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

    def reach(self, vectors: Sequence[Tensor]) -> float:
        """The norm of the gradient that these cotangents of the image give to the parameters."""
        gradients = _pull_back(self._image, list(self.parameters()), vectors, create_graph=False)
        return sum(float(gradient.norm()) for gradient in gradients)

    def parameters(self) -> Iterator[Tensor]:
        """The tensors that the graph reaches and that want a gradient, the state aside."""
        own = {id(leaf) for leaf in self._point}
        yield from (x for x in self._image if x.requires_grad and x.is_leaf and id(x) not in own)
        pending = [leaf.grad_fn for leaf in self._image if leaf.grad_fn is not None]
        seen = set(pending)
        while pending:
            node = pending.pop()
            if hasattr(node, "variable") and id(node.variable) not in own:
                yield node.variable
            fresh = {child for child, _ in node.next_functions if child is not None} - seen
            seen |= fresh
            pending += fresh

    def _unpacking_once(self) -> Any:
        if (hooks := internals.saving_hooks()) is None:
            return nullcontext()
        saved = self._saved  # The graph holds the hooks, so they must not hold this object in turn.

        def pack(tensor: Tensor) -> Callable[[], Tensor]:
            saved.append(cache(partial(hooks[1], hooks[0](tensor))))
            return saved[-1]

        return torch.autograd.graph.saved_tensors_hooks(pack, lambda unpack: unpack())


def _new_leaf(tensor: Tensor) -> Tensor:
    with internals.outside_transforms():
        leaf = tensor.detach()
    leaf.requires_grad = True  # Unlike the method, the attribute may be set while a transform runs.
    return leaf


def _pull_back(
    outputs: list[Tensor], inputs: list[Tensor], vectors: Sequence[Tensor], create_graph: bool
) -> list[Tensor]:
    """A vector-Jacobian product that keeps the graph, with zeros where an output ignores an input."""
    live = [(output, vector) for output, vector in zip(outputs, vectors, strict=True) if output.requires_grad]
    products: Sequence[Tensor | None] = [None] * len(inputs)
    if live and inputs:
        ends, cotangents = zip(*live, strict=True)
        products = torch.autograd.grad(ends, inputs, cotangents, True, create_graph, allow_unused=True)
    return [
        torch.zeros_like(x) if product is None else product
        for x, product in zip(inputs, products, strict=True)
    ]
