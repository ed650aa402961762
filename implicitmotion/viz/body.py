"""How to draw a clip's body: which joints, with which bones, and which way up."""

from contextlib import suppress

import numpy as np
import torch
from torch import Tensor

from implicitmotion.data import Motion, Skeleton
from implicitmotion.data.rigs import HUMANOID, JointMapping, Match, check_axis, find_joints, turn, up_axis
from implicitmotion.data.rigs.chains import lineage
from implicitmotion.data.rigs.humanoid import HEAD, HIPS, PELVIS, SHOULDERS

_FRAMES = 60  # spread over the clip, to judge a body that has no known joints
_MOST_GUESSED = 300  # more points than this are a cloud, and comparing all pairs would be slow


class Body:
    """What is found once from the whole clip, and holds for each of its moments.

    Bones come from the clip's tree. Where that leaves joints apart, they come from the joints that match
    `skeleton` or else `HUMANOID`; if nothing matches, they are guessed from distances.

    Attributes:
        joints: the clip's joints that are drawn and scored.
        bones: `(N, 2)` indices into `points`.
        guessed: whether the bones were guessed.
        up: the clip's axis that points up, such as "+y".
    """

    def __init__(
        self, clip: Motion, up: str | None, skeleton: Skeleton, mapping: JointMapping | None
    ) -> None:
        match = _match(skeleton, clip, mapping)
        self._human = match if skeleton.names == HUMANOID.names else _match(HUMANOID, clip, None)
        if match is None or skeleton == clip.skeleton or max(skeleton.parents) < 0:
            skeleton, match = HUMANOID, self._human
        self.joints = _without_helpers(clip.skeleton, self._human)
        drawn = clip.skeleton.subset(self.joints)
        self.names = drawn.names

        bones = _bones(drawn)
        added = _missing_bones(clip.skeleton, skeleton, match) if match else []
        self._match = match if added else None
        # A matched joint may be derived from several of the clip's, so added bones get ends of their own.
        self._ends = [end for bone in added for end in bone]
        bones += [(end, end + 1) for end in range(len(drawn), len(drawn) + len(self._ends), 2)]
        poses = _array(clip.positions[:: 1 + len(clip) // _FRAMES, self.joints])
        self.guessed = not bones and 1 < len(drawn) <= _MOST_GUESSED
        self.bones = np.array(_guess_bones(poses) if self.guessed else bones, int).reshape(-1, 2)

        if up is None and self._human:
            up = up_axis(Motion(self._human.take(clip.positions), clip.fps, HUMANOID))
        self.up = _guess_up(poses) if up is None else check_axis(up)

    def points(self, positions: Tensor) -> np.ndarray:
        """The clip's `(T, J, 3)` as `(T, P, 3)` with Z up: the drawn joints, then the ends of added bones."""
        points = positions[:, self.joints]
        if self._match:
            matched = self._match.take(positions)
            points = torch.cat([points, torch.stack([matched[:, end].mean(1) for end in self._ends], 1)], 1)
        return self._upright(points)

    def facing(self, positions: Tensor) -> np.ndarray:
        """Which way the body faces in `(T, J, 3)`, with Z up and as long as the hips are wide; 0 if unknown."""
        if not self._human:
            return np.zeros(3)
        left, right = self._upright(self._human.take(positions)[:, HIPS]).swapaxes(0, 1)
        return np.cross(np.nan_to_num(left - right).mean(0), [0, 0, 1])

    def _upright(self, points: Tensor) -> np.ndarray:
        return _array(points) @ np.asarray(turn(self.up, "+z"))


def _array(points: Tensor) -> np.ndarray:
    """Float64, with NaN in every coordinate of a point that is not finite."""
    array = points.detach().cpu().double().numpy()
    return np.where(np.isfinite(array).all(-1, keepdims=True), array, np.nan)


def _match(wanted: Skeleton, clip: Motion, mapping: JointMapping | None) -> Match | None:
    with suppress(ValueError):
        return find_joints(wanted, clip, mapping, stand_ins=True)
    return None


def _bones(skeleton: Skeleton) -> list[tuple[int, int]]:
    return [(parent, joint) for joint, parent in enumerate(skeleton.parents) if parent >= 0]


def _without_helpers(rig: Skeleton, human: Match | None) -> list[int]:
    """All joints but the helpers above the body, which may lie anywhere in the room."""
    lines = [lineage(rig, joint) for joint in range(len(rig))]
    shared = set.intersection(*(set(lines[joint]) for joint in human.used)) if human else set()
    top = max(shared, key=rig.depths.__getitem__, default=None)
    return [joint for joint, line in enumerate(lines) if top is None or top in line]


def _missing_bones(rig: Skeleton, wanted: Skeleton, match: Match) -> list[tuple[list[int], list[int]]]:
    """The bones of `wanted` that the rig's tree leaves apart. Each end is the mean of some wanted joints."""
    bones = [([parent], [joint]) for parent, joint in _bones(wanted)]
    if wanted.names == HUMANOID.names:
        # HUMANOID hangs the head and both shoulders from the pelvis, which would look like a fan.
        limbs = [bone for bone in bones if bone[1][0] not in (HEAD, *SHOULDERS)]
        bones = [*limbs, ([PELVIS], SHOULDERS), (SHOULDERS, [HEAD]), (SHOULDERS[:1], SHOULDERS[1:])]
    bones = [(a, b) for a, b in bones if not any(wanted.names[joint] in match.stand_ins for joint in a + b)]
    roots = [{lineage(rig, point)[-1] for point in points} for points in match.points]
    return [(a, b) for a, b in bones if len(set().union(*(roots[joint] for joint in a + b))) > 1]


def _guess_bones(poses: np.ndarray) -> list[tuple[int, int]]:
    """The tree whose edges are the shortest and keep their length best over `(T, J, 3)`."""
    from scipy.sparse.csgraph import minimum_spanning_tree

    costs = []
    for joint in poses.swapaxes(0, 1):
        lengths = np.ma.masked_invalid(np.linalg.norm(poses - joint[:, None], axis=-1))
        costs.append(lengths.mean(0) + 10 * lengths.std(0))
    cost = np.ma.array(costs)
    # Zero means "no edge" here, so it goes to pairs that are never seen together and to no others.
    tree = minimum_spanning_tree((1 + cost / (cost.max() or 1)).filled(0)).tocoo()
    return list(zip(tree.row.tolist(), tree.col.tolist(), strict=True))


def _guess_up(poses: np.ndarray) -> str:
    """With no anatomy to go by: a body is taller than it is wide or deep, and files are Y-up or Z-up."""
    _, y, z = np.ma.masked_invalid(poses).std(1).mean(0).filled(0)
    return "+z" if z > y else "+y"
