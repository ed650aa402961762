"""How MotionDEQ starts its iteration and feeds the observation into every step of it."""

from torch import Tensor, nn

from implicitmotion.equivariant.mlp import MLP
from implicitmotion.equivariant.state import Condition, State
from implicitmotion.equivariant.vectors import VectorLinear, centroid


def first_guess(history: Tensor, channels: int, features: int) -> State:
    """The last pose of a centred `history` `(B, T, J, 3)` held still in every channel, and zero scalars.

    >>> import torch
    >>> [tuple(part.shape) for part in first_guess(torch.randn(2, 10, 17, 3), 8, 16)]
    [(2, 17, 3, 8), (2, 17, 16)]
    """
    pose = history[:, -1]
    return pose.unsqueeze(-1).repeat(1, 1, 1, channels), pose.new_zeros(*pose.shape[:2], features)


class Injection(nn.Module):
    """Merges the condition into the state: `(G, H)` to `(P, Q)`.

    Geometric injection: `g = W1 (G - Gbar) + Gbar`, then `P = W2 (g + X_G - gbar - X_Gbar) + X_Gbar`.
    Pattern injection: `Q = MLP(MLP(H) + X_H)`.

    `geometric=False` leaves X_G out and `pattern=False` leaves X_H out. The learned maps stay, so that
    an ablation changes what the cell is told and not how large it is (our reading of the paper's).
    """

    def __init__(self, channels: int, features: int, *, geometric: bool = True, pattern: bool = True) -> None:
        super().__init__()
        self.geometric, self.pattern = geometric, pattern
        self.state_vectors = VectorLinear(channels, channels)
        self.merged_vectors = VectorLinear(channels, channels)
        self.state_scalars = MLP(features, features, features)
        self.merged_scalars = MLP(features, features, features)

    def forward(self, state: State, condition: Condition) -> State:
        vectors, scalars = state
        given_vectors, given_scalars = condition.masked((condition.vectors, condition.scalars))
        present = condition.present()
        centre = centroid(vectors, present)
        # Gbar cancels in g - gbar, so it is never added back.
        vectors = self.state_vectors(vectors - centre)
        if self.geometric:
            vectors, centre = vectors + given_vectors, centroid(given_vectors, present)
        scalars = self.state_scalars(scalars)
        if self.pattern:
            scalars = scalars + given_scalars
        return self.merged_vectors(vectors - centroid(vectors, present)) + centre, self.merged_scalars(
            scalars
        )
