"""The two-layer perceptron that the papers apply to invariant scalars."""

from torch import Tensor, nn
from torch.nn.functional import silu


class MLP(nn.Module):
    """Two linear layers with SiLU between them and, if `activated` (the papers' MLP'), after them."""

    def __init__(self, inputs: int, hidden: int, outputs: int, *, activated: bool = False) -> None:
        super().__init__()
        self.first = nn.Linear(inputs, hidden)
        self.second = nn.Linear(hidden, outputs)
        self.activated = activated

    def forward(self, scalars: Tensor) -> Tensor:
        result = self.second(silu(self.first(scalars)))
        return silu(result) if self.activated else result
