"""MotionDEQ: the two presets of `EquilibriumForecaster`."""

from dataclasses import replace
from typing import Any, Literal

from implicitmotion.backward import IFT, JFB, Backward, Neumann
from implicitmotion.data import Skeleton
from implicitmotion.data.rigs import HUMANOID
from implicitmotion.equivariant import Uncertainty
from implicitmotion.layers import ImplicitLayer
from implicitmotion.models.equilibrium import EquilibriumForecaster
from implicitmotion.models.forecaster import check_window
from implicitmotion.models.presets import Preset, default_design, fast_parts, paper_parts
from implicitmotion.models.recipes import RECIPES
from implicitmotion.solvers import Anderson, FixedPoint, Solver, Stop

LARGE_DATA = 150_000
"""From this many training windows on, the `train` command gives the fast preset a `BodyContext`."""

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


class MotionDEQ(EquilibriumForecaster):
    """Wei et al., "Progressive Guessing to Fixed Point", CVPR 2026: a forecast read from a cell's fixed point.

    It follows rotations, mirrors, shifts and changes of unit. Options left at None are the preset's.

    Args:
        preset: "paper" has EqMotion's layer as its cell; "fast" has our per-joint one.
        channels, features: vectors (C) and scalars (D) per joint.
        solver: a `Solver`, or "plain", "anderson" or "delayed": Anderson for windows that 12 plain steps leave.
        gradient: a `Backward`, or "neumann" (two steps), "jfb" or "ift".
        iterations, train_iterations: the most evaluations of the cell in `.eval()` and `.train()` mode.
        corrections: how many earlier iterates training supervises (sparse correction).
        geometric_injection, pattern_injection: whether the cell is given X_G and X_H.
        first_guess: start from the last pose, not from zero.
        learned_injection: the paper's injection, not a sum.
        dct: read and write DCT coefficients, not frames.
        body: the width of a `BodyContext` in the encoder, or 0 for none. It repays large data sets.
        missing: forecast from histories in which NaN means "not seen". `fit` then trains it with gaps.
        uncertainty: add an `Uncertainty`, for `Forecast.radius` and samples.
        adapter: the kind of `CorrectionAdapter` for streams, if any.

    >>> import torch
    >>> model = MotionDEQ(Skeleton(["hip", "knee", "ankle"], [-1, 0, 1]), past=10, future=25)
    >>> model(torch.randn(2, 10, 3, 3)).positions.shape
    torch.Size([2, 25, 3, 3])
    """

    name = "motiondeq"
    recipe = RECIPES["motiondeq"]

    def __init__(
        self,
        skeleton: Skeleton,
        past: int = 10,
        future: int = 25,
        preset: Preset = "fast",
        *,
        channels: int | None = None,
        features: int | None = None,
        solver: Solver | Literal["plain", "anderson", "delayed"] | None = None,
        gradient: Backward | Literal["neumann", "jfb", "ift"] = "neumann",
        iterations: int = 30,
        train_iterations: int = 20,
        corrections: int | None = None,
        geometric_injection: bool = True,
        pattern_injection: bool = True,
        first_guess: bool | None = None,
        learned_injection: bool | None = None,
        dct: bool | None = None,
        body: int = 0,
        missing: bool = False,
        uncertainty: bool = False,
        adapter: Literal["published", "directed"] | None = None,
    ) -> None:
        check_window(past, future)
        if uncertainty and preset == "paper":
            raise ValueError("uncertainty is an option of the fast preset, not of the paper's")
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
            "body": body,
            "missing": missing,
        }
        design = replace(default_design(preset, future), **{k: v for k, v in chosen.items() if v is not None})
        parts = fast_parts if preset == "fast" else paper_parts
        encoder, cell, decoder = parts(
            skeleton, past, future, design, geometric=geometric_injection, pattern=pattern_injection
        )
        layer = ImplicitLayer(
            cell,
            solver=_choose("solver", design.solver, _SOLVERS),
            backward=_choose("gradient", gradient, _GRADIENTS),
            stop=Stop(rtol=1e-3, max_steps=min(train_iterations, iterations), strict=False),
            eval_stop=Stop(rtol=1e-3, max_steps=iterations, strict=False),
            compact=True,
        )
        super().__init__(
            skeleton,
            past,
            future,
            encoder,
            layer,
            decoder,
            first_guess=design.first_guess,
            corrections=design.corrections,
            missing=missing,
            uncertainty=Uncertainty(len(skeleton), design.features, future) if uncertainty else None,
        )
        self.options |= vars(design)
        if preset == "paper":
            self.name = "motiondeq-paper" if type(self) is MotionDEQ else self.name
            if self.recipe is MotionDEQ.recipe:  # A subclass may have declared its own.
                self.recipe = RECIPES["motiondeq-paper"]
        if missing and skeleton == HUMANOID and self.recipe is MotionDEQ.recipe:
            self.recipe = RECIPES["humanoid"]
        if adapter is not None:
            self.add_adapter(adapter)

    @classmethod
    def default_options(cls, skeleton: Skeleton, windows: int, given: dict[str, Any]) -> dict[str, Any]:
        """A `BodyContext` for large data, and all that live use needs for a model on `HUMANOID`."""
        if given.get("preset") == "paper":
            return {}
        live = skeleton == HUMANOID
        return {"body": 256 if windows >= LARGE_DATA else 0, "missing": live, "uncertainty": live}


def _choose(option: str, given: Any, choices: dict[str, Any]) -> Any:
    """The part that a name stands for. An object stands for itself."""
    if not isinstance(given, str):
        return given
    if given not in choices:
        raise ValueError(f"there is no {option} {given!r}; choose from {', '.join(choices)}")
    return choices[given]
