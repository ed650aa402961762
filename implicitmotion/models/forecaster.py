"""The contract between a model and everything that trains, saves, scores or streams it."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import torch
from torch import Tensor, nn

from implicitmotion.codecs import BodyFrame
from implicitmotion.data import Skeleton
from implicitmotion.data.origin import far_origin
from implicitmotion.equivariant import GatedCell
from implicitmotion.layers import ImplicitLayer
from implicitmotion.models.options import constructor_arguments, keywords_of
from implicitmotion.models.recipes import RECIPES, Recipe
from implicitmotion.solvers import Solution, Stop

DEFAULT_SPEED = 0.02
"""Everyday movement at 30 to 60 Hz, in body sizes a frame."""


@dataclass(frozen=True)
class Forecast:
    """A model's answer, in the input's coordinates and units. It is a pytree."""

    positions: Tensor
    """`(B, future, J, 3)`."""
    solution: Solution | None = None
    """The solve behind it, for an implicit model."""
    iterates: tuple[Tensor, ...] = ()
    """The forecasts of the earlier iterates that sparse correction supervises."""
    radius: Tensor | None = None
    """`(B, future, J)`, where the model has one: the truth lies within it 9 times in 10."""
    samples: Tensor | None = None
    """`(B, n, future, J, 3)`: another plausible future for each of the `codes` that the model was given."""


torch.export.register_dataclass(Forecast, serialized_type_name="implicitmotion.Forecast")


class Forecaster(nn.Module):
    """Maps `past` frames `(B, past, J, 3)` to a `Forecast` of the next `future`.

    A subclass is built as `cls(skeleton, past, future, **options)` and starts `forward` with `check_history`.
    `forward` declares what else the model can be given by naming these keywords, each None by default:

    | Keyword | Given by | Value |
    |---|---|---|
    | `stop` | `fit`, `Stream` | A `Stop` for the implicit layer: a short budget, or a warm tolerance |
    | `start` | `Stream` | The last forecast's `solution.value`: any pytree of tensors, batch first |
    | `mask` | `fit` | The result of `dropout_mask` |
    | `error` | `Stream`, `fit_adapter` | The last round's forecast minus what happened, if there is an `adapter` |
    | `codes` | `predict` | `(B, n, code_size)` normal numbers, one row for each of `Forecast.samples` |

    Args:
        options: values to save beside the constructor's arguments, which are recorded anyway.

    Attributes:
        name: what checkpoints and reports call the model; by default its class's name.
        recipe: how `fit` trains it when given no other.
        equivariant: whether it follows rotations. If not, `fit` records the data's `up_axis`.
        handles_missing: whether it forecasts from a history in which NaN means "not seen".
        code_size: the length of a sample's code, or 0 if it gives no samples.
        angles: whether it forecasts joint angles; by default its `angles` option.
        takes: which keywords `forward` names.
        layer: the `ImplicitLayer`, if it has one.
        adapter: what `add_adapter` attached, if anything.
        speed: a buffer with the typical movement, in body sizes a frame.
        fps, units, up_axis: those of the data that it was trained on, or None.
        run: identifies the training run that gave its weights, or None if it is untrained.
    """

    name: str = "Forecaster"
    recipe: Recipe = RECIPES["default"]
    equivariant: ClassVar[bool] = True
    handles_missing: bool = False
    code_size: int = 0
    takes: ClassVar[frozenset[str]] = frozenset()
    speed: Tensor
    _arguments: dict[str, Any]

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        # A subclass is another model, so its checkpoints must not pass for its parent's.
        cls.name = vars(cls).get("name", cls.__name__)
        cls.takes = keywords_of(cls, "forward")

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        model = super().__new__(cls)
        model.__dict__["_arguments"] = constructor_arguments(cls, args, kwargs)
        return model

    def __init__(
        self, skeleton: Skeleton, past: int, future: int, options: dict[str, Any] | None = None
    ) -> None:
        super().__init__()
        check_window(past, future)
        self.skeleton, self.past, self.future = skeleton, past, future
        self.options = self._arguments | (options or {})
        self.angles = bool(self.options.get("angles", getattr(self, "angles", False)))
        self.layer: ImplicitLayer | None = None
        self.adapter: nn.Module | None = None
        self.adapter_kind: str | None = None
        self.fps: float | None = None
        self.units: str | None = None
        self.up_axis: str | None = None
        self.run: str | None = None
        self.register_buffer("speed", torch.tensor(DEFAULT_SPEED))

    def __call__(self, history: Tensor, *args: Any, **kwargs: Any) -> Forecast:
        """Run `forward`. Float64 map coordinates are centred before any cast, and answered in float64."""
        origin = None
        if not tracing() and not self.angles and self.speed.dtype != torch.float64:
            origin = far_origin(torch.as_tensor(history))
        if origin is None:
            return super().__call__(history, *args, **kwargs)
        forecast = super().__call__(torch.as_tensor(history) - origin, *args, **kwargs)
        return replace(
            forecast,
            positions=origin + forecast.positions.to(origin.device),
            iterates=tuple(origin + iterate.to(origin.device) for iterate in forecast.iterates),
            samples=None
            if forecast.samples is None
            else origin[:, None] + forecast.samples.to(origin.device),
        )

    @classmethod
    def default_options(cls, skeleton: Skeleton, windows: int, given: dict[str, Any]) -> dict[str, Any]:
        """Keywords that suit so many training windows. The `train` command adds them to those `given`."""
        return {}

    def widen_radius(self, factor: float) -> None:
        """Override this to multiply `Forecast.radius` by `factor`, which `fit` finds on the validation clips."""

    def config(self) -> dict[str, Any]:
        """The keywords from which this model's own class rebuilds it."""
        # A number or word is saved as it was given, whatever a parent class was told. For an object or a
        # None, `options` may hold what it came to.
        return {
            key: given if isinstance(given, int | float | str) else self.options.get(key, given)
            for key, given in self._arguments.items()
        }

    def implicit_layers(self) -> dict[str, ImplicitLayer]:
        """Every implicit layer, by name. Checkpoints hold their solvers, gradients and stops."""
        return {name: part for name, part in self.named_modules() if isinstance(part, ImplicitLayer)}

    def default_stop(self, *, training: bool) -> Stop | None:
        """The stop that `fit` and `Stream` vary, or None if `forward` takes none."""
        layers = self.implicit_layers()
        if "stop" not in self.takes or not layers:
            return None
        layer = layers.get("layer") or next(iter(layers.values()))
        return layer.stop if training else layer.eval_stop or layer.stop

    def dropout_mask(self, batch: int, rate: float) -> Tensor:
        """Draw the `mask` of one training step, batch first. By default it suits a `GatedCell`."""
        cell = next((part for part in self.modules() if isinstance(part, GatedCell)), None)
        if cell is None or "mask" not in self.takes:
            raise ValueError(f"{self.name} takes no dropout mask, so its recipe's dropout must be 0")
        return nn.functional.dropout(self.speed.new_ones(batch, 1, cell.hidden), rate)

    def add_adapter(self, kind: str) -> None:
        """Set `adapter`, which reads `forward`'s `error`, and `adapter_kind`. `fit_adapter` calls this."""
        raise ValueError(
            f"the adapter corrects a fixed point, and {self.name} has no place for one; "
            "use an EquilibriumForecaster, such as MotionDEQ"
        )

    def calibrate(self, history: Tensor, future: Tensor) -> None:
        """Set the typical speed from a sample of training windows. `fit` calls this once."""
        history = history if self.angles else BodyFrame.of(history).encode(history)
        if (speed := history.diff(dim=1).norm(dim=-1).mean()) > 0:
            self.speed.copy_(speed)

    def hot_modules(self) -> list[nn.Module]:
        """The submodules that `fit` compiles."""
        return []

    def output_layers(self) -> list[nn.Module]:
        """The linear maps that start small on purpose, which `fit` keeps away from Muon's full-size steps."""
        return []

    def check_history(self, history: Tensor) -> Tensor:
        """`history` in the model's dtype, or an error that says what is wrong with it.

        A traced graph cannot look at values, so there a gap shows as NaN in the forecast.
        """
        history = torch.as_tensor(history, dtype=self.speed.dtype, device=self.speed.device)
        expected = (self.past, len(self.skeleton), 3)
        if history.shape[1:] != expected:
            raise ValueError(
                f"expected a history of shape (batch, {expected[0]} frames, {expected[1]} joints, 3), "
                f"got {tuple(history.shape)}"
            )
        if tracing() or _is_finite(history):
            return history
        unusable = ~history.isfinite()
        if self.handles_missing:
            nothing_seen = unusable.any(3).flatten(1).all(1)
            unusable = history.isinf() | (unusable & nothing_seen.view(-1, 1, 1, 1))
        if unusable.any():
            window, frame, joint, _ = unusable.nonzero()[0].tolist()
            raise ValueError(
                f"window {window} has no finite position for {self.skeleton.names[joint]!r} in frame {frame}; "
                "fill the gap or leave the window out"
            )
        return history

    def check_codes(self, codes: Tensor, history: Tensor) -> Tensor:
        """`codes` in the dtype of a checked `history`, or an error that says what is wrong with them."""
        if not self.code_size:
            raise ValueError(f"this {self.name} gives no samples, so it takes no codes")
        if codes.ndim != 3 or codes.shape[0] != history.shape[0] or codes.shape[2] != self.code_size:
            raise ValueError(
                f"expected codes of shape ({history.shape[0]} windows, samples, {self.code_size}), "
                f"got {tuple(codes.shape)}"
            )
        return codes.to(history)

    def check_forecast(self, positions: Tensor) -> Tensor:
        """`positions`, unless they are not finite. A traced graph returns them as they are."""
        if not tracing() and not _is_finite(positions):
            raise FloatingPointError("the forecast is not finite: the model's weights or its solve diverged")
        return positions


def check_window(past: int, future: int) -> None:
    """Refuse a window that shows no movement or predicts nothing."""
    if past < 2 or future < 1:
        raise ValueError(f"a model needs past >= 2 and future >= 1 frames, got {past} and {future}")


def tracing() -> bool:
    """Whether `torch.compile`, an exporter or `vmap` is running this code, so that it cannot branch on data."""
    return torch.compiler.is_compiling() or torch._C._are_functorch_transforms_active()


def _is_finite(x: Tensor) -> bool:
    # One reduction settles the usual case; only an overflowing sum needs the full check.
    return bool(x.detach().sum().isfinite()) or bool(x.isfinite().all())
