"""Who hears whom in a set of particles: edge lists, cutoffs and padding, at a cost linear in the edges."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor


class EdgeList(NamedTuple):
    """Directed edges between particles, as `neighbours` makes them.

    Every field is batch first, so a solve may drop finished samples. Without the batch axis, it is one graph.
    """

    senders: Tensor
    """`(B, E)`, the particle that each edge starts from."""
    receivers: Tensor
    """`(B, E)`, the particle that hears it."""
    weights: Tensor
    """`(B, E)`, from 1 down to 0 at the cutoff, and 0 for an edge that only pads the list."""
    mask: Tensor
    """`(B, N)`, False for a particle that only pads the batch."""
    features: Tensor | None = None
    """`(B, E, F)`, invariants for a cell to read. Attach them with `with_features`."""

    def with_features(self, features: Tensor) -> EdgeList:
        """The same edges with `features` `(B, E, F)`. Those of padding are dropped, and may be NaN."""
        if features.shape[:-1] != self.weights.shape:
            edges = ", ".join(map(str, self.weights.shape))
            raise ValueError(f"expected edge features ({edges}, F), got {tuple(features.shape)}")
        return self._replace(features=torch.where(self.weights.unsqueeze(-1) > 0, features, 0))

    def masked(self, values: Tensor) -> Tensor:
        """`values` `(B, N, ...)` with zero, in place of anything, for the particles that pad the batch."""
        if values.shape[: self.mask.ndim] != self.mask.shape:
            particles = ", ".join(map(str, self.mask.shape))
            raise ValueError(
                f"expected a row for each particle, ({particles}, ...), got {tuple(values.shape)}"
            )
        return torch.where(_spread(self.mask, values), values, 0)

    def sent(self, values: Tensor) -> Tensor:
        """`values` `(B, N, ...)` at each edge's sender, `(B, E, ...)`."""
        return self._gather(values, self.senders)

    def received(self, values: Tensor) -> Tensor:
        """`values` `(B, N, ...)` at each edge's receiver, `(B, E, ...)`."""
        return self._gather(values, self.receivers)

    def offsets(self, values: Tensor) -> Tensor:
        """The receiver's `values` minus the sender's, `(B, E, ...)`."""
        return self.received(values) - self.sent(values)

    def sum(self, messages: Tensor) -> Tensor:
        """Weigh `messages` `(B, E, ...)` and add them up at their receivers, `(B, N, ...)`."""
        messages = messages * _spread(self.weights, messages).to(messages.dtype)
        return self._scatter(messages)

    def mean(self, messages: Tensor) -> Tensor:
        """`sum`, over each receiver's total weight if that exceeds 1, so that a last neighbour still fades out."""
        total = self.sum(messages)
        return total / _spread(self._scatter(self.weights).clamp_min(1), total).to(total.dtype)

    def _rows(self, particles: Tensor) -> Tensor:
        # Indexing whole rows of the flattened batch is several times faster than gathering along its axis 1.
        if particles.ndim == 1:
            return particles
        samples = torch.arange(particles.shape[0], device=particles.device)
        return (particles + self.mask.shape[1] * samples.unsqueeze(1)).flatten()

    def _gather(self, values: Tensor, particles: Tensor) -> Tensor:
        rows = self.masked(values).flatten(0, particles.ndim - 1).index_select(0, self._rows(particles))
        return rows.reshape(*particles.shape, *rows.shape[1:])

    def _scatter(self, messages: Tensor) -> Tensor:
        rows = messages.flatten(0, self.mask.ndim - 1)
        totals = rows.new_zeros(self.mask.numel(), *rows.shape[1:]).index_add(
            0, self._rows(self.receivers), rows
        )
        return totals.reshape(*self.mask.shape, *rows.shape[1:])


def neighbours(
    positions: Tensor,
    edge_index: Tensor | None = None,
    *,
    cutoff: float | None = None,
    mask: Tensor | None = None,
) -> EdgeList:
    """The edges among particles: those given, those within a cutoff, or else all pairs.

    Args:
        positions: `(B, N, 3)`, or `(N, 3)` for one graph.
        edge_index: Senders and then receivers, as in PyTorch Geometric: `(2, E)` for every sample, or
            `(B, 2, E)` with -1 to pad the shorter lists. Give both directions of a bond.
        cutoff: An edge of length r has the weight `(1 - (r / cutoff)^4)^3`, so that forces and their
            derivatives stay continuous. Without `edge_index`, a k-d tree finds the pairs.
        mask: `(B, N)` bool, False for padding. Whatever such a particle holds, even NaN, reaches no other.

    Example:
        >>> line = torch.tensor([[[0.0, 0, 0], [1, 0, 0], [5, 0, 0]]])
        >>> graph = neighbours(line, cutoff=2.0)
        >>> graph.senders.tolist(), graph.receivers.tolist()
        ([[1, 0]], [[0, 1]])
    """
    if positions.ndim not in (2, 3) or positions.shape[-1] != 3 or not positions.is_floating_point():
        raise ValueError(
            f"expected floating-point positions (B, N, 3) or (N, 3), got {positions.dtype} {tuple(positions.shape)}"
        )
    if positions.shape[-2] == 0:
        raise ValueError("there are no particles; for an empty system, pass one and leave it out with `mask`")
    if cutoff is not None and not 0 < cutoff < math.inf:
        raise ValueError(f"the cutoff must be a positive distance, or None, not {cutoff}")
    if mask is None:
        mask = torch.ones_like(positions[..., 0], dtype=torch.bool)
    elif mask.dtype != torch.bool or mask.shape != positions.shape[:-1]:
        raise ValueError(
            f"expected a bool mask {tuple(positions.shape[:-1])}, True for real particles, "
            f"got {mask.dtype} {tuple(mask.shape)}"
        )

    if edge_index is not None:
        _check_edge_index(edge_index, positions)
    elif cutoff is None or torch.onnx.is_in_onnx_export():  # ONNX has no k-d tree.
        edge_index = _all_pairs(positions.shape[-2], positions.device)
    else:
        edge_index = _pairs_within(positions.detach(), mask, cutoff)
    listed = edge_index.long().expand(*mask.shape[:-1], -1, -1)
    senders, receivers = listed[..., 0, :].clamp_min(0), listed[..., 1, :].clamp_min(0)
    # These gathers also refuse an index past N, which would otherwise reach into the next sample.
    real = (listed >= 0).all(-2) & mask.gather(-1, senders) & mask.gather(-1, receivers)
    graph = EdgeList(senders, receivers, real.to(positions.dtype), mask)
    if cutoff is None:
        return graph
    reach = (graph.offsets(positions) / cutoff).square().sum(-1).clamp_max(1)
    return graph._replace(weights=graph.weights * (1 - reach.square()) ** 3)


def _spread(leading: Tensor, like: Tensor) -> Tensor:
    return leading.reshape(*leading.shape, *[1] * (like.ndim - leading.ndim))


def _check_edge_index(edge_index: Tensor, positions: Tensor) -> None:
    integers = edge_index.dtype in (torch.int32, torch.int64)
    if not integers or edge_index.shape[:-1] not in ((2,), (*positions.shape[:-2], 2)):
        raise ValueError(
            f"expected an integer edge_index (2, E), or (B, 2, E) for positions {tuple(positions.shape)}, "
            f"got {edge_index.dtype} {tuple(edge_index.shape)}"
        )


def _all_pairs(particles: int, device: torch.device) -> Tensor:
    receivers = torch.arange(particles, device=device).unsqueeze(1)
    others = torch.arange(particles - 1, device=device)
    senders = others + (others >= receivers)
    return torch.stack([senders, receivers.expand_as(senders)]).flatten(1)


# As an operator of its own, the search stays linear under torch.compile, torch.export and vmap.
@torch.library.custom_op("implicitmotion::pairs_within", mutates_args=())
def _pairs_within(positions: Tensor, mask: Tensor, cutoff: float) -> Tensor:
    """The `edge_index` `(..., 2, E)` of the pairs within `cutoff`, sorted by receiver and padded with -1."""
    from scipy.spatial import KDTree

    samples, particles = math.prod(mask.shape[:-1]), mask.shape[-1]
    sample, particle = mask.cpu().reshape(samples, particles).nonzero().T
    points = positions.cpu()[mask.cpu()].double()
    if not points.isfinite().all():
        raise ValueError("some positions are not finite; leave those particles out with `mask`")
    # A fourth coordinate sets the samples more than a cutoff apart, so that one tree serves the batch.
    tree = KDTree(torch.column_stack([points, 2 * cutoff * sample.double()]).numpy())
    pairs = torch.from_numpy(tree.query_pairs(cutoff, output_type="ndarray")).T
    pairs = torch.cat([pairs, pairs.flip(0)], dim=1)
    pairs = pairs[:, (pairs[1] * len(points) + pairs[0]).argsort()]

    owner = sample[pairs[1]]
    counts = owner.bincount(minlength=max(samples, 1))
    slot = torch.arange(len(owner)) - (counts.cumsum(0) - counts)[owner]
    edge_index = torch.full((samples, 2, max(int(counts.max()), _FEWEST_EDGES)), -1)
    edge_index[owner, :, slot] = particle[pairs].T
    return edge_index.view(*mask.shape[:-1], *edge_index.shape[1:]).to(positions.device)


# Tracers treat sizes 0 and 1 as special cases, so a list of unknown length promises to be longer.
_FEWEST_EDGES = 2


@_pairs_within.register_fake
def _(positions: Tensor, mask: Tensor, cutoff: float) -> Tensor:
    edges = torch.library.get_ctx().new_dynamic_size(min=_FEWEST_EDGES)
    return mask.new_empty((*mask.shape[:-1], 2, edges), dtype=torch.long)


@_pairs_within.register_vmap
def _(info: Any, axes: tuple[int | None, ...], positions: Tensor, mask: Tensor, cutoff: float) -> Any:
    positions, mask = (
        tensor.expand(info.batch_size, *tensor.shape) if axis is None else tensor.movedim(axis, 0)
        for tensor, axis in zip((positions, mask), axes, strict=False)
    )
    return _pairs_within(positions, mask, cutoff), 0
