"""EqMotion's layer, and the cell that MotionDEQ makes of it."""

from torch import nn

from implicitmotion.equivariant.edge_list import EdgeList
from implicitmotion.equivariant.injection import Injection
from implicitmotion.equivariant.messages import MessagePassing
from implicitmotion.equivariant.state import Condition, State
from implicitmotion.equivariant.vectors import VectorGate, VectorLinear, VectorReLU


class EqMotionLayer(nn.Module):
    """One refinement `(state, condition) -> state` (Xu et al., "EqMotion", CVPR 2023).

    In order: a `VectorGate`, the vector messages, `+ W U`, a `VectorReLU` and the scalar messages. Where the
    condition has no velocities U, its X_G stands in. The last layer of a stack needs no `update_scalars`.
    With `joints=None` it takes any number of them, on an `EdgeList`.
    """

    def __init__(
        self, joints: int | None, channels: int, features: int, *, update_scalars: bool = True
    ) -> None:
        super().__init__()
        self.gate = VectorGate(channels, features)
        self.messages = MessagePassing(joints, channels, features, update_scalars=update_scalars)
        self.velocity = VectorLinear(channels, channels)
        self.nonlinearity = VectorReLU(channels)

    def forward(self, state: State, condition: Condition) -> State:
        vectors, scalars = state = condition.masked(state)
        present = condition.present()
        velocities = condition.vectors if condition.velocities is None else condition.velocities
        if isinstance(condition.graph, EdgeList):
            velocities = condition.graph.masked(velocities)
        pull, change = self.messages(state, condition.categories())
        vectors = self.gate(vectors, scalars, present) + pull + self.velocity(velocities)
        return condition.masked((self.nonlinearity(vectors, present), scalars + change))


class EqMotionCell(nn.Module):
    """An `Injection`, then an `EqMotionLayer`: MotionDEQ finds its fixed point (Wei et al., CVPR 2026).

    The scalars leave as `H / sqrt(1 + mean(H^2))` (ours). Unbounded, training inflates them by thousands,
    which shrinks the relative residual without bringing the vectors any nearer to a fixed point.
    """

    def __init__(
        self,
        joints: int | None,
        channels: int,
        features: int,
        *,
        geometric: bool = True,
        pattern: bool = True,
    ) -> None:
        super().__init__()
        self.injection = Injection(channels, features, geometric=geometric, pattern=pattern)
        self.layer = EqMotionLayer(joints, channels, features)

    def forward(self, state: State, condition: Condition) -> State:
        vectors, scalars = self.layer(self.injection(condition.masked(state), condition), condition)
        scalars = scalars.to(state[1].dtype)
        return vectors, scalars * (1 + scalars.square().mean(-1, keepdim=True)).rsqrt()
