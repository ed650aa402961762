"""The fast preset's way from a history to a condition, and from a state to a forecast (ours).

Both work on centred motion of unit size. `speed` is the typical movement per frame.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from implicitmotion.codecs import DCT, decompose
from implicitmotion.equivariant.body_axes import BodyAxes
from implicitmotion.equivariant.body_context import BodyContext
from implicitmotion.equivariant.joint_graph import JointGraph
from implicitmotion.equivariant.mlp import MLP
from implicitmotion.equivariant.state import Condition, State
from implicitmotion.equivariant.vectors import VectorLinear, compress, limit_lengths

# These bring a unit vector's coordinates, and the change in a typical velocity, to about 1.
_POSITION_GAIN, _ACCELERATION_GAIN = 1.7, 3.0
# Bones shorter than about a twentieth of the body have no reliable direction.
_SHORT_BONE_SQUARED = 0.003


class KinematicEncoder(nn.Module):
    """Turns a history `(B, past, J, 3)` into a `Condition`.

    Each joint's raw vectors are its last position, its velocities and accelerations, its bone's direction
    and that bone's rates of turn. X_G is a linear map of its own and of the other joints'. X_H is an MLP of
    rho, delta, its distances to the others and the raw vectors' coordinates on the `BodyAxes`. X_C is a
    `JointGraph`. With `dct`, velocities enter as their DCT. With `body`, X_H also passes through a
    `BodyContext` of that width. With `missing`, it also reads the `seen` that `codecs.fill_gaps` gives.

    >>> KinematicEncoder([-1, 0, 1], 10, 8, 16)(torch.randn(2, 10, 3, 3), torch.tensor(0.02)).vectors.shape
    torch.Size([2, 3, 3, 8])
    """

    parents: Tensor

    def __init__(
        self,
        parents: Sequence[int],
        past: int,
        channels: int,
        features: int,
        *,
        heads: int = 8,
        dct: bool = False,
        body: int = 0,
        missing: bool = False,
    ) -> None:
        super().__init__()
        joints, raw = len(parents), 3 * past - 2
        own_if_root = [joint if parent < 0 else parent for joint, parent in enumerate(parents)]
        self.register_buffer("parents", torch.tensor(own_if_root), persistent=False)
        self.dct = DCT(past - 1, dim=-1) if dct else None
        self.axes = BodyAxes(joints)
        self.own = VectorLinear(raw + 3, channels)
        self.gains = nn.Parameter(torch.ones(joints, 1, channels))
        self.others = VectorLinear(raw, channels)
        self.mixing = nn.Parameter(torch.randn(joints, joints) * 0.5 / joints**0.5)
        self.missing = missing
        self.scalars = MLP(2 * past - 3 + joints + 3 * raw + missing * past, features, features)
        self.tokens = nn.Parameter(torch.randn(joints, features) * 0.3)
        self.graph = JointGraph(joints, features, heads=heads)
        self.context = BodyContext(joints, features, body) if body else nn.Identity()

    def forward(self, history: Tensor, speed: Tensor, seen: Tensor | None = None) -> Condition:
        pose, paced = history[:, -1], history / speed
        raw, axes = self._raw_vectors(pose, paced), self.axes(pose)

        every_joints_axes = (axes * _POSITION_GAIN)[:, None].expand(-1, pose.shape[1], -1, -1)
        own, others = self.own(torch.cat([raw, every_joints_axes], dim=-1)), self.others(raw)
        vectors = own * self.gains + (self.mixing @ others.flatten(2)).view_as(others)

        _, rho, delta = decompose(paced, softening=0.01)
        distances = torch.linalg.vector_norm(pose[:, :, None] - pose[:, None], dim=-1)
        coordinates = compress((axes[:, None, :, :, None] * raw[:, :, :, None]).sum(2).flatten(2))
        invariants, staleness = [rho.mT.log1p(), delta.mT, distances, coordinates], None
        if self.missing:
            unseen = torch.zeros_like(history[..., 0]) if seen is None else (~seen).to(history.dtype)
            invariants.append(unseen.mT)
            staleness = ((1 - unseen).flip(1).cumsum(1) == 0).to(history.dtype).mean(1)
        scalars = self.context(self.scalars(torch.cat(invariants, dim=-1)) + self.tokens)
        return Condition(vectors, scalars, self.graph(scalars), axes=axes, staleness=staleness)

    def _raw_vectors(self, pose: Tensor, paced: Tensor) -> Tensor:
        # Limits keep a glitch in the capture, such as a jump from a calibration pose, in a sane range.
        velocity = limit_lengths(paced.diff(dim=1).movedim(1, -1), 10)
        acceleration = limit_lengths(velocity.diff(dim=-1) * _ACCELERATION_GAIN, 5)
        if self.dct is not None:
            velocity = self.dct.encode(velocity)
        bone = (pose - pose.index_select(1, self.parents))[..., None]
        per_length = torch.rsqrt(bone.square().sum(2, keepdim=True) + _SHORT_BONE_SQUARED)
        turning = limit_lengths((velocity - velocity.index_select(1, self.parents)) * (0.7 * per_length), 5)
        position, direction = pose[..., None] * _POSITION_GAIN, bone * per_length * _POSITION_GAIN
        return torch.cat([position, velocity, acceleration, direction, turning], dim=-1)


class VelocityDecoder(nn.Module):
    """Reads `future` velocities from a state and sums them from the last pose: `(B, future, J, 3)`.

    They are a linear map of [G; X_G], gated by an MLP of H + X_H, plus coordinates along the body's axes
    from the same MLP. With `dct`, those are the velocities' DCT coefficients. With `missing`, one more vector
    moves the starting point of a joint that is out of sight, by as much as the condition's `staleness` allows.
    """

    def __init__(
        self, channels: int, features: int, future: int, *, dct: bool = False, missing: bool = False
    ) -> None:
        super().__init__()
        self.missing, self.widths = missing, [2 * channels, 3 * (future + missing)]
        self.scalars = MLP(features, features, sum(self.widths))
        self.velocities = VectorLinear(2 * channels, future + missing, gain=0.1)
        self.dct = DCT(future, dim=-1) if dct else None
        with torch.no_grad():  # An untrained model forecasts nearly no movement.
            self.scalars.second.weight[2 * channels :] *= 0.1
            self.scalars.second.bias.zero_()

    def forward(self, state: State, condition: Condition, history: Tensor, speed: Tensor) -> Tensor:
        gates, coordinates = self.scalars(state[1] + condition.scalars)[:, :, None].split(self.widths, dim=-1)
        velocity = self.velocities(torch.cat([state[0], condition.vectors], dim=-1) * (1 + gates)).to(
            history.dtype
        )
        if condition.axes is not None:
            velocity = velocity + (
                condition.axes[:, None, :, :, None] * coordinates.unflatten(-1, (3, -1))
            ).sum(3)
        start = history[:, -1]
        if self.missing:
            shift, velocity = velocity[..., 0], velocity[..., 1:]
            if condition.staleness is not None:
                start = start + shift * condition.staleness[..., None]
        if self.dct is not None:
            velocity = self.dct.decode(velocity).to(history.dtype)
        # Norms along xyz, which every loss and metric takes, are many times slower on a strided result.
        return (start[:, None] + velocity.cumsum(-1).movedim(-1, 1) * speed).contiguous()
