"""MotionDEQ, by name."""

from dataclasses import asdict, replace
from typing import Any, Literal

import torch
from torch import Tensor, nn

from implicitmotion import equivariant
from implicitmotion.backward import IFT, JFB, Backward, Neumann
from implicitmotion.codecs import BodyFrame
from implicitmotion.data import Skeleton
from implicitmotion.equivariant import CorrectionAdapter, State
from implicitmotion.layers import ImplicitLayer, evenly_spaced
from implicitmotion.models.forecaster import Forecast, Forecaster
from implicitmotion.models.presets import Preset, default_design, fast_parts, paper_parts
from implicitmotion.solvers import Anderson, FixedPoint, Solver, Stop

AdapterKind = Literal["published", "directed"]

_SOLVERS: dict[str, Solver] = {
    "plain": FixedPoint(),
    "anderson": Anderson(period=1),
    "delayed": Anderson(delay=12, period=1),
}
_GRADIENTS: dict[str, Backward] = {
    "neumann": Neumann(1),
    "jfb": JFB(),
    "ift": IFT(stop=Stop(rtol=1e-3, max_steps=20, strict=False)),
}
# Dropping finished windows costs more than it saves in smaller batches.
_COMPACT_FROM = 16


class MotionDEQ(Forecaster):
    """Wei et al., "Progressive Guessing to Fixed Point", CVPR 2026: a forecast read from a cell's fixed point.

    It follows rotations, mirrors, shifts and changes of unit. Options left at None are the preset's.

    Args:
        preset: "paper" has EqMotion's layer as its cell; "fast" has our per-joint one.
        channels, features: vectors (C) and scalars (D) per joint.
        solver: "plain", "anderson", or "delayed": Anderson for the few windows that 12 plain steps leave.
        gradient: "neumann" (two steps), "jfb" or "ift".
        iterations, train_iterations: the most evaluations of the cell in `.eval()` and `.train()` mode.
        corrections: how many earlier iterates training supervises (sparse correction).
        geometric_injection, pattern_injection: whether the cell is given X_G and X_H.
        first_guess: start from the last pose, not from zero.
        learned_injection: the paper's injection, not a sum.
        dct: read and write DCT coefficients, not frames.
        adapter: the kind of `CorrectionAdapter` for streams, if any.

    >>> model = MotionDEQ(Skeleton(["hip", "knee", "ankle"], [-1, 0, 1]), past=10, future=25)
    >>> model(torch.randn(2, 10, 3, 3)).positions.shape
    torch.Size([2, 25, 3, 3])
    """

    name = "motiondeq"

    def __init__(
        self,
        skeleton: Skeleton,
        past: int = 10,
        future: int = 25,
        preset: Preset = "fast",
        *,
        channels: int | None = None,
        features: int | None = None,
        solver: Literal["plain", "anderson", "delayed"] | None = None,
        gradient: Literal["neumann", "jfb", "ift"] = "neumann",
        iterations: int = 30,
        train_iterations: int = 20,
        corrections: int | None = None,
        geometric_injection: bool = True,
        pattern_injection: bool = True,
        first_guess: bool | None = None,
        learned_injection: bool | None = None,
        dct: bool | None = None,
        adapter: AdapterKind | None = None,
    ) -> None:
        if first_guess is None and not geometric_injection:
            first_guess = True  # Or the vectors would start at zero and stay there.
        chosen: dict[str, Any] = {
            "channels": channels,
            "features": features,
            "solver": solver,
            "corrections": corrections,
            "first_guess": first_guess,
            "learned_injection": learned_injection,
            "dct": dct,
        }
        design = replace(default_design(preset, future), **{k: v for k, v in chosen.items() if v is not None})
        options = asdict(design) | {
            "preset": preset,
            "gradient": gradient,
            "iterations": iterations,
            "train_iterations": train_iterations,
            "geometric_injection": geometric_injection,
            "pattern_injection": pattern_injection,
            "adapter": None,
        }
        super().__init__(skeleton, past, future, options)
        self.design = design
        parts = fast_parts if preset == "fast" else paper_parts
        self.encoder, cell, self.decoder = parts(
            skeleton, past, future, design, geometric=geometric_injection, pattern=pattern_injection
        )
        self.layer = ImplicitLayer(
            cell,
            solver=_choose("solver", design.solver, _SOLVERS),
            backward=_choose("gradient", gradient, _GRADIENTS),
            stop=Stop(rtol=1e-3, max_steps=min(train_iterations, iterations), strict=False),
            eval_stop=Stop(rtol=1e-3, max_steps=iterations, strict=False),
        )
        self.adapter: CorrectionAdapter | None = None
        if adapter is not None:
            self.add_adapter(adapter)

    def forward(
        self,
        history: Tensor,
        *,
        start: State | None = None,
        stop: Stop | None = None,
        error: Tensor | None = None,
        mask: Tensor | None = None,
    ) -> Forecast:
        """Forecast from `history` `(B, past, J, 3)`.

        Args:
            start: an earlier forecast's `solution.value`, in place of the first guess.
            stop: another tolerance or budget for this call.
            error: the last round's forecast minus what happened, `(B, future, J, 3)`, for the adapter.
            mask: dropout for the fast cell's hidden units, `(B, 1, hidden)`.
        """
        history = self.check_history(history)
        frame = BodyFrame.of(history)
        history = frame.encode(history)
        condition = self.encoder(history, self.speed)._replace(mask=mask)
        supervised = self.design.corrections if self.training and torch.is_grad_enabled() else 0
        solution = self.layer(
            self._first_guess(history) if start is None else start,
            condition,
            stop=stop,
            record=evenly_spaced(supervised, (stop or self.layer.stop).max_steps),
            # A compiled cell, as in training, is specialised to one batch size.
            compact=not self.training and len(history) >= _COMPACT_FROM,
        )

        def decode(state: State) -> Tensor:
            if error is not None and self.adapter is not None:
                state = self.adapter(state, error[:, -self.adapter.frames :] / (frame.size * self.speed))
            return self.check_forecast(frame.decode(self.decoder(state, condition, history, self.speed)))

        return Forecast(decode(solution.value), solution, tuple(map(decode, solution.iterates)))

    def add_adapter(self, kind: AdapterKind) -> None:
        """Attach a new correction adapter, which changes nothing until it is trained."""
        directed = _choose("adapter", kind, {"published": False, "directed": True})
        sizes = len(self.skeleton), min(self.past, self.future), self.design.channels, self.design.features
        self.adapter = CorrectionAdapter(*sizes, directed=directed).to(self.speed)
        self.options["adapter"] = kind

    def hot_modules(self) -> list[nn.Module]:
        parts = self.encoder, self.layer.cell, self.decoder, self.adapter
        return [part for part in parts if isinstance(part, nn.Module)]

    def output_layers(self) -> list[nn.Module]:
        last = [part for part in self.decoder.children() if isinstance(part, nn.Linear)]
        return [*last, *(self.adapter.last_layers if self.adapter else ())]

    def _first_guess(self, history: Tensor) -> State:
        channels, features = self.design.channels, self.design.features
        if self.design.first_guess:
            return equivariant.first_guess(history, channels, features)
        batch, _, joints, _ = history.shape
        return history.new_zeros(batch, joints, 3, channels), history.new_zeros(batch, joints, features)


def _choose(option: str, name: str, choices: dict[str, Any]) -> Any:
    if name not in choices:
        raise ValueError(f"there is no {option} {name!r}; choose from {', '.join(choices)}")
    return choices[name]
