"""Training settings, and each model's defaults."""

import math
from dataclasses import dataclass, replace
from typing import Literal, get_args, get_origin, get_type_hints


@dataclass(frozen=True)
class Recipe:
    """How a model is trained. `RECIPES` holds each model's, and `--set NAME=VALUE` changes a field.

    Attributes:
        pace: the default budget, in steps, is this times the square root of the number of windows.
        batch: windows a step, over all processes.
        balance: 1 draws actions equally often, and 0 draws windows equally often.
        tuned_for: the number of windows beyond which `for_data` eases the regularisation; 0 for never.
        learning_rate: AdamW's peak rate, for the parameters that Muon does not train.
        matrix_learning_rate: Muon's peak rate, for the hidden matrices. At 0, AdamW trains those too.
        weight_decay: the decoupled weight decay of both optimisers.
        warmup: the steps over which the rates rise, though never more than a tenth of the run.
        epoch_decay: what the rates are multiplied by every `decay_epochs`; None is a linear decay to zero.
        decay_epochs: the epochs between two such decays.
        clip: the largest gradient norm, or 0 for none.
        loss: each joint's error, or its square, in typical movements a frame, so that units do not matter.
        horizon_power: future frame t is weighted by t to minus this, so that far frames do not drown near ones.
        speed_power: a window is weighted by its speed to minus this, so that lively ones do not drown calm ones.
        sliding_weight: the weight of the velocity error of joints that are truly at rest, which plants feet.
        count_copies: weight a joint by the number of scored joints that lie on it, as the score does.
        residual_weight: the weight of the solver's relative residual, which trains for convergence.
        correction_weight: the weight of each earlier iterate that sparse correction supervises.
        budget: the range from which each step draws its solver evaluations. None leaves the model's own.
        long_solves: the share of steps with three times the largest budget, so that the loss sees stalls.
        dropout: the rate of the model's `dropout_mask`, which is held through a solve.
        mirror: the share of windows with left and right swapped.
        reverse: the share of windows played backwards.
        speed_change: three windows in four are sped up or slowed, by a factor of up to e to this power.
        blend: the most that a window is blended with another.
        blend_share: the share of windows that are blended.
        other_bodies: the share of `HUMANOID` windows moved onto other proportions.
        in_place: the share of `HUMANOID` windows that lose their travel.
        gestures: the share of `HUMANOID` windows in which little but the arms moves.
        holds: the share of windows in which one pose is held.
        noise: the share of histories with sensor noise.
        noise_level: the largest deviation of that noise, in body radii.
        gaps: the share of histories with unseen joints, for a model that `handles_missing`.
        precision: that of the forward pass. "auto" is bfloat16 autocast where the hardware has it.
        compile: whether to use `torch.compile`. None does where a compiler works, from 2,500 steps on.
    """

    pace: float = 54.0
    batch: int = 64
    balance: float = 1.0
    tuned_for: int = 0

    learning_rate: float = 0.003
    matrix_learning_rate: float = 0.01
    weight_decay: float = 0.1
    warmup: int = 100
    epoch_decay: float | None = None
    decay_epochs: int = 1
    clip: float = 1.0

    loss: Literal["distance", "squared"] = "distance"
    horizon_power: float = 0.7
    speed_power: float = 0.0
    sliding_weight: float = 0.0
    count_copies: bool = False
    residual_weight: float = 1.0
    correction_weight: float = 0.8
    budget: tuple[int, int] | None = (1, 4)
    long_solves: float = 0.0
    dropout: float = 0.1

    mirror: float = 0.5
    reverse: float = 0.3
    speed_change: float = 0.25
    blend: float = 0.5
    blend_share: float = 0.5
    other_bodies: float = 0.0
    in_place: float = 0.0
    gestures: float = 0.0
    holds: float = 0.0
    noise: float = 0.0
    noise_level: float = 0.02
    gaps: float = 0.2

    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    compile: bool | None = None

    def __post_init__(self) -> None:
        for name, hint in get_type_hints(Recipe).items():
            value = getattr(self, name)
            if get_origin(hint) is Literal and value not in get_args(hint):
                raise ValueError(f"{name} must be one of {', '.join(get_args(hint))}, not {value!r}")
            if hint in (int, float) and not (isinstance(value, int | hint) and 0 <= value < math.inf):
                raise ValueError(f"{name} must be a finite {hint.__name__} of 0 or more, not {value!r}")
        if min(self.batch, self.decay_epochs) < 1 or self.dropout >= 1:
            raise ValueError(
                "batch and decay_epochs must be 1 or more and dropout under 1, "
                f"not {self.batch}, {self.decay_epochs} and {self.dropout}"
            )
        decay = self.epoch_decay
        if decay is not None and not (isinstance(decay, int | float) and 0 < decay <= 1):
            raise ValueError(f"epoch_decay must be None or a factor in (0, 1], not {decay!r}")
        if not isinstance(self.compile, bool | None):
            raise ValueError(f"compile must be true, false or null, not {self.compile!r}")
        match self.budget:
            case None:
                pass
            case [int(fewest), int(most)] if 1 <= fewest <= most:
                object.__setattr__(self, "budget", (fewest, most))
            case _:
                raise ValueError(
                    f"budget must be [fewest, most] evaluations, such as [1, 4], not {self.budget!r}"
                )

    def default_steps(self, windows: int) -> int:
        """More data earns more steps, but fewer epochs."""
        return max(100, int(round(self.pace * math.sqrt(windows), -2)))

    def for_data(self, windows: int) -> Recipe:
        """This recipe for so many training windows. What keeps a model from overfitting few holds it back on many.

        Beyond `tuned_for` windows, dropout and blending fade, to nothing at eight times as many, and weight
        decay and reversal fall with the square root of their number. The batch grows with that root, in
        powers of two up to four, and the number of windows drawn in all with the cube root.
        """
        if not 0 < self.tuned_for < windows:
            return self
        plenty = windows / self.tuned_for
        fade, growth = max(0.0, 1 - math.log(plenty, 8)), 2 ** min(2, round(math.log(plenty, 4)))
        return replace(
            self,
            tuned_for=0,
            dropout=round(self.dropout * fade, 4),
            blend=round(self.blend * fade, 4),
            reverse=round(self.reverse / math.sqrt(plenty), 4),
            weight_decay=round(self.weight_decay / math.sqrt(plenty), 4),
            batch=self.batch * growth,
            pace=round(self.pace / growth / plenty ** (1 / 6), 4),
        )

    def for_fine_tuning(self) -> Recipe:
        """A gentler and shorter run, for weights that already know something."""
        return replace(
            self,
            pace=self.pace / 4,
            learning_rate=self.learning_rate / 100,
            matrix_learning_rate=self.matrix_learning_rate / 100,
            weight_decay=0.0,
        )


_BASE = Recipe()
_FAST = replace(
    _BASE,
    pace=81.0,
    tuned_for=50_000,
    learning_rate=0.006,
    matrix_learning_rate=0.02,
    count_copies=True,
    long_solves=0.1,
    dropout=0.15,
    blend=0.4,
)
_HUMANOID = replace(
    _FAST,
    balance=0.5,
    horizon_power=0.3,
    speed_power=0.4,
    sliding_weight=4.0,
    budget=(1, 3),
    reverse=0.2,
    blend=0.15,
    dropout=0.1,
    other_bodies=0.6,
    in_place=0.07,
    gestures=0.07,
    holds=0.02,
    noise=0.2,
    noise_level=0.06,
    gaps=0.15,
)
# EqMotion's layer is costly, so these runs are short, and nothing but the residual loss makes it contract.
_PAIRWISE = replace(_BASE, pace=10.0, batch=16, budget=(1, 3), residual_weight=10.0, dropout=0.0, blend=0.0)
RECIPES: dict[str, Recipe] = {
    "default": replace(_BASE, dropout=0.0),
    "motiondeq": _FAST,
    "stack": _FAST,
    "humanoid": _HUMANOID,
    "motiondeq-paper": _PAIRWISE,
    "eqmotion": _PAIRWISE,
    "progressive": replace(_BASE, dropout=0.0),
    "adapter": replace(_BASE, pace=10.0, budget=(5, 5), dropout=0.0, residual_weight=0.0),
    "as-published": Recipe(
        batch=100,
        balance=0.0,
        learning_rate=5e-4,
        matrix_learning_rate=0.0,
        weight_decay=0.0,
        warmup=0,
        epoch_decay=0.98,
        decay_epochs=2,
        clip=0.0,
        loss="squared",
        horizon_power=0.0,
        residual_weight=0.0,
        budget=None,
        dropout=0.0,
        mirror=0.0,
        reverse=0.0,
        speed_change=0.0,
        blend=0.0,
        precision="float32",
    ),
}
