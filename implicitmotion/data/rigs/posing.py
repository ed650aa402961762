"""Posing a whole humanoid rig, with its own bone lengths, from fourteen predicted joints."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from implicitmotion.data.rigs.carrying import Carrier
from implicitmotion.data.rigs.humanoid import HIPS, HUMANOID, SHOULDERS
from implicitmotion.data.rigs.links import find_links
from implicitmotion.data.skeleton import Skeleton

# The first, undamped step aims every link at its target. Damped ones then share out what the lengths forbid.
_DAMPINGS = (1e-3, 1.0)
_REFINEMENTS = 3


class Poser:
    """Inverse kinematics: the pose of the rig whose matched joints are nearest the predicted ones.

    Every bone keeps its length in the last observed frame. The hips and the shoulders give the lower and the
    upper body's rotation, from which each link swings towards its target and takes its other joints along.
    Only differences between joints are used, so the result follows any rotation, mirror, shift and unit.

    Inside, tensors are `(B, joints, 3, F)`: sums over joints are then single matrix products.
    """

    def __init__(self, skeleton: Skeleton, matched: Sequence[int]) -> None:
        self._carrier = Carrier(skeleton, matched)
        links = find_links(skeleton, matched)
        anchors, frames, self._links = torch.tensor(links.attachments).T.contiguous()
        self._keys, self._anchors = torch.tensor(links.keys), anchors
        self._anchor_joints = self._keys[anchors]
        self._frames = one_hot(frames, 3).repeat_interleave(3, dim=1).bool()
        self._steerable = torch.tensor(links.steerable)
        self._strays = links.strays
        self._paths = torch.tensor(links.paths, dtype=torch.float64)
        reach = self._paths[[links.keys.index(joint) for joint in matched]]
        # Fitting around the matched joints' centre leaves the body's position out of the problem.
        self._paths -= reach.mean(0)
        self._reach = reach - reach.mean(0)
        self._ridges = torch.tensor(_DAMPINGS).view(2, 1, 1, 1) * torch.eye(len(HUMANOID))
        self._lines = _body_lines()

    def __call__(self, prediction: Tensor, history: Tensor) -> Tensor:
        """All joints `(B, F, J, 3)` from HUMANOID's `(B, F, 14, 3)` and `history` `(B, T, J, 3)`."""
        device = history.device
        pose, unseen = history[:, -1], None
        if not pose.sum().isfinite():
            pose, unseen = self._fill_gaps(history)
        poses = torch.cat([pose[:, None, self._carrier.matched], prediction], 1).permute(0, 2, 3, 1)
        centre = poses.mean(1, keepdim=True)
        poses = (poses - centre).contiguous()

        axes = self._body_axes(poses)
        offsets = pose - pose[:, self._anchor_joints]
        turned = _mix((offsets @ axes[..., 0].mT) * self._frames.to(device), axes)
        rest = turned.index_select(1, self._keys.to(device))
        bones = self._fit(rest, poses)
        joints = _mix(self._paths.to(pose), bones) + centre

        # Two reflections make the shortest rotation from each link's rest direction to its fitted one.
        aim = _unit(bones)
        for normal in (_unit(_unit(rest) + aim), aim):
            normal = normal.index_select(1, self._links.to(device))
            turned = torch.addcmul(turned, _dot(turned, normal), normal, value=-2)
        posed = (joints.index_select(1, self._anchors.to(device)) + turned)[..., 1:].permute(0, 3, 1, 2)
        posed = posed.contiguous()
        if self._strays:
            posed[:, :, self._strays] = self._carrier(prediction, history)[:, :, self._strays]
        return posed if unseen is None else posed.masked_fill(unseen[:, None], torch.nan)

    def _fill_gaps(self, history: Tensor) -> tuple[Tensor, Tensor]:
        """The last pose with missing joints put back by their carriers, and which were never seen."""
        pose = self._carrier(history[:, -1:, self._carrier.matched], history)[:, 0]
        unseen = ~pose.isfinite()
        return torch.where(unseen, history[:, -1, self._carrier.matched[:1]], pose), unseen

    def _body_axes(self, poses: Tensor) -> Tensor:
        """`(B, 9, 3, F)`: three orthonormal axes each for the lower body, the upper body and the world."""
        left, trunk = _mix(self._lines.to(poses), poses).split(2, dim=1)
        left = _unit(left)
        forward = _unit(torch.linalg.cross(left, trunk, dim=2))
        body = torch.stack([left, forward, torch.linalg.cross(forward, left, dim=2)], 2).flatten(1, 2)
        world = torch.eye(3, dtype=poses.dtype, device=poses.device)[..., None]
        return torch.cat([body, world.expand(len(poses), 3, 3, poses.shape[-1])], 1)

    def _fit(self, bones: Tensor, targets: Tensor) -> Tensor:
        """Turn the steerable `bones` by damped least squares, restoring their lengths after each step."""
        reach = self._reach.to(bones)
        lengths = bones[..., :1].norm(dim=2, keepdim=True)
        # A short bone takes a small share of a correction, so that it turns no further than a long one.
        weights = lengths[..., 0] * self._steerable.to(bones.device)[:, None]
        pull = weights / weights.amax(1, keepdim=True).clamp_min(_tiny(bones)) * reach.T
        first, later = pull @ torch.linalg.inv(reach @ pull + self._ridges.to(bones))
        for gain in (first, *[later] * _REFINEMENTS):
            bones = lengths * _unit(bones + _mix(gain, targets - _mix(reach, bones)))
        return bones


def _body_lines() -> Tensor:
    """`(4, 14)` weights of the joints in the line of the hips, that of the shoulders, and the trunk twice."""
    joints = torch.eye(len(HUMANOID), dtype=torch.float64)
    hips, shoulders = joints[HIPS], joints[SHOULDERS]
    across, trunk = shoulders[0] - shoulders[1], (shoulders - hips).mean(0)
    # A trace of the shoulders' line stands in on rigs whose legs start at one point.
    return torch.stack([hips[0] - hips[1] + 1e-3 * across, across, trunk, trunk])


def _mix(weights: Tensor, vectors: Tensor) -> Tensor:
    """Linear combinations `(..., M, N)` of `vectors` `(B, N, 3, F)`."""
    return torch.bmm(weights.expand(len(vectors), -1, -1), vectors.flatten(2)).unflatten(2, (3, -1))


def _dot(first: Tensor, second: Tensor) -> Tensor:
    return (first * second).sum(2, keepdim=True)


def _unit(vectors: Tensor) -> Tensor:
    return vectors * _dot(vectors, vectors).clamp_min(_tiny(vectors)).rsqrt()


def _tiny(like: Tensor) -> float:
    return torch.finfo(like.dtype).tiny
