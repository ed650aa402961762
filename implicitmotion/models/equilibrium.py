"""A forecast read from a fixed point: an encoder, an implicit layer and a decoder."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map

from implicitmotion import equivariant
from implicitmotion.codecs import BodyFrame, fill_gaps
from implicitmotion.data import Skeleton
from implicitmotion.equivariant import Condition, CorrectionAdapter, Uncertainty
from implicitmotion.layers import ImplicitLayer, evenly_spaced
from implicitmotion.models.forecaster import Forecast, Forecaster, tracing
from implicitmotion.solvers import Stop

# Dropping finished windows costs more than it saves in smaller batches.
_COMPACT_FROM = 16


class EquilibriumForecaster(Forecaster):
    """Encodes a history once, solves for the cell's fixed point, and decodes that.

    The parts see the history centred and at unit size, so the model follows shifts and changes of unit.

    Args:
        encoder: `(history, speed) -> condition`.
        layer: its cell is `(state, condition) -> state`. With `compact=True`, large batches drop their
            finished windows at inference.
        decoder: `(state, condition, history, speed) -> positions`.
        first_guess: start a `Condition`'s vectors from the last pose, not from zero.
        corrections: how many earlier iterates training supervises (sparse correction).
        missing: take NaN as "not seen". The encoder is then `(history, speed, seen)`, from `codecs.fill_gaps`.
        uncertainty: gives `Forecast.radius`, and `Forecast.samples` for `codes`.

    >>> from implicitmotion.equivariant import GatedCell, KinematicEncoder, VelocityDecoder
    >>> leg, layer = Skeleton(["hip", "knee", "ankle"], [-1, 0, 1]), ImplicitLayer(GatedCell(8, 16))
    >>> parts = KinematicEncoder(leg.parents, 10, 8, 16), layer, VelocityDecoder(8, 16, 25)
    >>> EquilibriumForecaster(leg, 10, 25, *parts)(torch.randn(2, 10, 3, 3)).positions.shape
    torch.Size([2, 25, 3, 3])
    """

    layer: ImplicitLayer
    adapter: CorrectionAdapter | None

    def __init__(
        self,
        skeleton: Skeleton,
        past: int,
        future: int,
        encoder: nn.Module,
        layer: ImplicitLayer,
        decoder: nn.Module,
        *,
        first_guess: bool = False,
        corrections: int = 0,
        missing: bool = False,
        uncertainty: Uncertainty | None = None,
    ) -> None:
        super().__init__(skeleton, past, future)
        if not isinstance(layer, ImplicitLayer):
            raise TypeError(f"layer must be an ImplicitLayer around the cell, not a {type(layer).__name__}")
        # The optimiser's saved state follows the order of these three.
        self.encoder, self.decoder, self.layer = encoder, decoder, layer
        self.first_guess, self.corrections = first_guess, corrections
        self.handles_missing, self.uncertainty = missing, uncertainty
        self.code_size = 0 if uncertainty is None else uncertainty.code_size

    def forward(
        self,
        history: Tensor,
        *,
        start: Any = None,
        stop: Stop | None = None,
        error: Tensor | None = None,
        mask: Tensor | None = None,
        codes: Tensor | None = None,
    ) -> Forecast:
        """Forecast from `history` `(B, past, J, 3)`. `Forecaster` describes the keywords."""
        history = self.check_history(history)
        history, *seen = fill_gaps(history) if self.handles_missing else (history,)
        frame = BodyFrame.of(history)
        history = frame.encode(history)
        condition = self.encoder(history, self.speed, *seen)
        if mask is not None:
            condition = condition._replace(mask=mask)
        supervised = self.corrections if self.training and torch.is_grad_enabled() else 0
        # A compiled cell, as in training, is specialised to one batch size.
        compact = self.layer.compact and not (self.training or tracing()) and len(history) >= _COMPACT_FROM
        solution = self.layer(
            self.cold_start(condition, history) if start is None else start,
            condition,
            stop=stop,
            record=evenly_spaced(supervised, (stop or self.layer.stop).max_steps) if supervised else (),
            compact=compact,
        )

        def decode(state: Any) -> Tensor:
            if error is not None and self.adapter is not None:
                recent = error[:, -self.adapter.frames :].to(history)
                state = self.adapter(state, recent / (frame.size * self.speed))
            return self.check_forecast(frame.decode(self.decoder(state, condition, history, self.speed)))

        positions, radius, samples = decode(solution.value), None, None
        if codes is not None:
            codes = self.check_codes(codes, history)
        if self.uncertainty is not None:
            radius, departures = self.uncertainty(solution.value, condition, self.speed, codes)
            radius = radius * frame.size[..., 0]
            if departures is not None:
                samples = positions.detach()[:, None] + departures * frame.size[:, None]
        return Forecast(positions, solution, tuple(map(decode, solution.iterates)), radius, samples)

    def cold_start(self, condition: Any, history: Tensor) -> Any:
        """The state from which a solve begins when it is given no `start`. Override it for another state.

        It is shaped like a `Condition`'s vectors and scalars, or like the whole of any other condition.
        """
        if isinstance(condition, Condition):
            if self.first_guess:
                return equivariant.first_guess(
                    history, condition.vectors.shape[-1], condition.scalars.shape[-1]
                )
            condition = condition.vectors, condition.scalars
        return tree_map(lambda like: history.new_zeros(like.shape), condition)

    def add_adapter(self, kind: str) -> None:
        """Attach a new "directed" or "published" `CorrectionAdapter`, which changes nothing until trained."""
        if kind not in ("published", "directed"):
            raise ValueError(f"there is no adapter {kind!r}; choose from published, directed")
        with torch.no_grad():
            condition = self.encoder(self.speed.new_zeros(1, self.past, len(self.skeleton), 3), self.speed)
        if not isinstance(condition, Condition):
            raise ValueError(f"the adapter corrects vectors and scalars, which are not {self.name}'s state")
        widths = condition.vectors.shape[-1], condition.scalars.shape[-1]
        self.adapter = CorrectionAdapter(
            len(self.skeleton), min(self.past, self.future), *widths, directed=kind == "directed"
        ).to(self.speed)
        self.adapter_kind = self.options["adapter"] = kind

    def widen_radius(self, factor: float) -> None:
        # A frozen head stays as it is, as when only an adapter is trained.
        if self.uncertainty is not None and self.uncertainty.departures.weight.requires_grad:
            self.uncertainty.widen(factor)

    def hot_modules(self) -> list[nn.Module]:
        parts = self.encoder, self.layer.cell, self.decoder, self.adapter, self.uncertainty
        return [part for part in parts if isinstance(part, nn.Module)]

    def output_layers(self) -> list[nn.Module]:
        last = [part for part in self.decoder.children() if isinstance(part, nn.Linear)]
        return last + [
            layer for part in (self.adapter, self.uncertainty) if part for layer in part.last_layers
        ]
