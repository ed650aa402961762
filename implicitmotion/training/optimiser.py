"""Muon for the hidden matrices and AdamW for the rest, on one schedule."""

import torch
from torch import Tensor, nn

from implicitmotion.models.forecaster import Forecaster
from implicitmotion.models.recipes import Recipe
from implicitmotion.training.devices import has_bfloat16


class Muon(torch.optim.Muon):
    """torch's Muon, with its products in float32: torch's are always in bfloat16, even where it is emulated."""

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            (a, b, c), rate, momentum = group["ns_coefficients"], group["lr"], group["momentum"]
            for weight in (weight for weight in group["params"] if weight.grad is not None):
                velocity = self.state[weight].setdefault("momentum_buffer", torch.zeros_like(weight))
                update = weight.grad.lerp(velocity.lerp_(weight.grad, 1 - momentum), momentum)
                rows, columns = weight.shape
                # Newton-Schulz steps bring the singular values of the update, lying wide, to about 1.
                wide = (update.T if rows > columns else update) / update.norm().clamp(min=group["eps"])
                for _ in range(group["ns_steps"]):
                    gram = wide @ wide.T
                    wide = torch.addmm(wide, torch.addmm(gram, gram, gram, beta=b, alpha=c), wide, beta=a)
                weight.mul_(1 - rate * group["weight_decay"])
                weight.sub_(wide.T if rows > columns else wide, alpha=rate * max(1, rows / columns) ** 0.5)


class Optimiser:
    """Updates the trainable parameters of `model` over `steps` steps, of which `epoch` pass over the data once."""

    def __init__(self, model: Forecaster, recipe: Recipe, steps: int, epoch: float) -> None:
        self.recipe, self.steps, self.epoch = recipe, steps, epoch
        self.parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
        if not self.parameters:
            raise ValueError(f"{model.name} has no parameter to train")
        hidden = _hidden_matrices(model) if recipe.matrix_learning_rate else set()
        self.optimisers: list[torch.optim.Optimizer] = []
        if rest := [parameter for parameter in self.parameters if parameter not in hidden]:
            self.optimisers.append(
                torch.optim.AdamW(rest, recipe.learning_rate, weight_decay=recipe.weight_decay, fused=True)
            )
        if matrices := [parameter for parameter in self.parameters if parameter in hidden]:
            muon = torch.optim.Muon if has_bfloat16(matrices[0].device) else Muon
            self.optimisers.append(muon(matrices, recipe.matrix_learning_rate, recipe.weight_decay))

    def rate(self, step: int) -> float:
        """The share of the peak learning rates at `step`, counted from 0."""
        decay, period = self.recipe.epoch_decay, self.recipe.decay_epochs * self.epoch
        warmup = max(1, min(self.recipe.warmup, self.steps // 10))
        return min((step + 1) / warmup, 1 - step / self.steps if decay is None else decay ** (step // period))

    def step(self, step: int) -> None:
        """Apply and clear the gradients. If they are not finite, raise and leave the weights alone."""
        if not nn.utils.clip_grad_norm_(
            self.parameters, self.recipe.clip or torch.inf, foreach=True
        ).isfinite():
            raise FloatingPointError("the loss or its gradient is not finite")
        for optimiser in self.optimisers:
            optimiser.param_groups[0]["lr"] = optimiser.defaults["lr"] * self.rate(step)
            optimiser.step()
            optimiser.zero_grad()

    def tensors(self) -> dict[str, Tensor]:
        """The optimisers' state, by flat names."""
        return {
            f"{number}.{index}.{name}": tensor
            for number, optimiser in enumerate(self.optimisers)
            for index, state in optimiser.state_dict()["state"].items()
            for name, tensor in state.items()
        }

    def restore(self, tensors: dict[str, Tensor]) -> None:
        states = [optimiser.state_dict() for optimiser in self.optimisers]
        for key, tensor in tensors.items():
            number, index, name = key.split(".")
            states[int(number)]["state"].setdefault(int(index), {})[name] = tensor
        for optimiser, state in zip(self.optimisers, states, strict=True):
            optimiser.load_state_dict(state)


def _hidden_matrices(model: Forecaster) -> set[Tensor]:
    outputs = model.output_layers()
    layers = [layer for layer in model.modules() if isinstance(layer, nn.Linear) and layer not in outputs]
    return {
        weight
        for layer in layers
        for weight in layer.parameters()
        if weight.ndim == 2 and min(weight.shape) > 1
    }
