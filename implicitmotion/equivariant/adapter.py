"""Correcting a fixed point by what the last forecast got wrong."""

import torch
from torch import Tensor, nn

from implicitmotion.codecs import decompose
from implicitmotion.equivariant.mlp import MLP
from implicitmotion.equivariant.pairs import PairMLP, Pairs
from implicitmotion.equivariant.state import State
from implicitmotion.equivariant.vectors import VectorLinear, compress, limit_lengths


class CorrectionAdapter(nn.Module):
    """MotionDEQ's adapter for streams. It starts as the identity.

    `error` `(B, frames, J, 3)` is the last forecast minus what then happened, in typical movements a frame.
    With H' its invariant decomposition: `H += MLP(H')`; `m_ij = MLP([h_i; h_j; |G_i - G_j|])`;
    `G_i += mean over j != i of MLP(m_ij) (G_i - G_j)`.

    That discards the error's direction. `directed` (ours) also maps the error to vectors E, lets the
    scalars read `<E, G>`, and adds a gated E to G.

    >>> state = torch.randn(2, 17, 3, 8), torch.randn(2, 17, 16)
    >>> CorrectionAdapter(17, 10, 8, 16)(state, torch.randn(2, 10, 17, 3))[0].equal(state[0])
    True
    """

    def __init__(
        self,
        joints: int,
        frames: int,
        channels: int,
        features: int,
        *,
        directed: bool = True,
        width: int = 32,
    ) -> None:
        super().__init__()
        if frames < 2:
            raise ValueError(f"the adapter needs an error over 2 frames or more, got {frames}")
        self.frames, self.directed = frames, directed
        self.pairs = Pairs(joints)
        self.scalars = MLP(2 * frames - 3 + (2 * channels + features) * directed, features, features)
        # The work on pairs is done on fewer features than the state has.
        self.narrow = nn.Linear(features, width)
        self.messages = PairMLP(width, channels, width)
        self.weights = MLP(width, width, channels)
        self.last_layers: list[nn.Linear] = [self.scalars.second, self.weights.second]
        if directed:
            self.error_vectors = VectorLinear(frames, channels)
            self.mixing = nn.Parameter(torch.randn(joints, joints) * 0.5 / joints**0.5)
            self.gates = MLP(features, features, 2 * channels)
            self.merge = VectorLinear(2 * channels, channels)
            self.last_layers.append(self.merge)
        for layer in self.last_layers:
            for parameter in layer.parameters():
                nn.init.zeros_(parameter)

    def forward(self, state: State, error: Tensor) -> State:
        vectors, scalars = state
        _, rho, delta = decompose(error, softening=0.01)
        evidence = [rho.mT.log1p(), delta.mT]
        if self.directed:
            # The last error and the steps towards it say the same as the errors, with less repetition.
            steps = torch.cat([error[:, -1:] / self.frames, error.diff(dim=1)], dim=1)
            own = self.error_vectors(limit_lengths(steps.movedim(1, -1), 10))
            errors = torch.cat([own, (self.mixing @ own.flatten(2)).view_as(own)], dim=-1)
            evidence += [compress((errors * vectors.tile(2)).sum(2)), scalars]
        scalars = scalars + self.scalars(torch.cat(evidence, dim=-1))
        if self.directed:
            vectors = vectors + self.merge(errors * (1 + self.gates(scalars))[:, :, None])
        messages = self.messages.over(self.pairs, self.narrow(scalars), self.pairs.distances(vectors))
        return vectors + self.pairs.pull(self.weights(messages), vectors), scalars
