"""Which joints are worth predicting, and how the others are put back."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from implicitmotion.data.motion import Motion
from implicitmotion.data.origin import body_extent


@dataclass(frozen=True)
class JointSelection:
    """A skeleton's joints, divided into predicted, constant and copied.

    Attributes:
        count: the number of joints in all.
        constant: joints that never move.
        copied: (joint, source) for each joint that always lies on a predicted one.

    >>> joints = JointSelection(4, constant=(0,), copied=((3, 2),))
    >>> joints.predicted
    (1, 2)
    >>> joints.expand(torch.ones(2, 3), torch.zeros(4, 3))[:, 0]
    tensor([0., 1., 1., 1.])
    """

    count: int
    constant: tuple[int, ...] = ()
    copied: tuple[tuple[int, int], ...] = ()

    @property
    def predicted(self) -> tuple[int, ...]:
        """The joints that are neither constant nor copied, in order."""
        derived = {*self.constant, *(joint for joint, _ in self.copied)}
        return tuple(joint for joint in range(self.count) if joint not in derived)

    def describe(self, names: Sequence[str]) -> str:
        """Which of the joints `names` are not predicted and why, or "" if all are."""
        reasons = [f"{names[joint]} (never moves)" for joint in self.constant]
        return ", ".join(
            reasons + [f"{names[joint]} (lies on {names[source]})" for joint, source in self.copied]
        )

    def expand(self, prediction: Tensor, truth: Tensor) -> Tensor:
        """All joints (..., J, 3), from the predicted ones (..., P, 3).

        Only constant joints are read from `truth` (..., J, 3). It broadcasts, so the last observed frame
        serves where the future is unknown.
        """
        predicted = self.predicted
        if prediction.shape[-2] != len(predicted) or truth.shape[-2] != self.count:
            raise ValueError(
                f"Got a prediction of {prediction.shape[-2]} joints and a truth of {truth.shape[-2]}; "
                f"expected {len(predicted)} and {self.count}."
            )
        place = {joint: index for index, joint in enumerate([*predicted, *self.constant])}
        place |= {joint: place[source] for joint, source in self.copied}
        fixed = truth[..., list(self.constant), :].to(prediction).expand(*prediction.shape[:-2], -1, -1)
        return torch.cat([prediction, fixed], -2)[..., [place[joint] for joint in range(self.count)], :]


def select_joints(motions: Sequence[Motion], *, copies: bool = True) -> JointSelection:
    """Find the joints that stay put in every clip and, with `copies`, those that always lie on another."""
    count = len(motions[0].skeleton)
    # Rounding in float32 is all that may separate values that count as equal. Far from the origin that
    # would be a large part of the body, so the body's size bounds it too.
    rounding = 1e-6 * max(float(motion.positions.nan_to_num().abs().max()) for motion in motions)
    tolerance = min(
        rounding, 1e-3 * max(body_extent(m.positions) for m in motions[:: 1 + len(motions) // 16])
    )
    travel = torch.stack([_travel(motion.positions) for motion in motions]).amax(0)
    moving = [joint for joint in range(count) if travel[joint] > tolerance]
    if not moving:
        return JointSelection(count)
    constant = tuple(sorted(set(range(count)) - set(moving)))
    return JointSelection(count, constant, _coincident(motions, moving, tolerance) if copies else ())


def _travel(positions: Tensor) -> Tensor:
    """(J,) how far each joint ranges along any axis, gaps aside."""
    highest, lowest = positions.nan_to_num(-torch.inf).amax(0), positions.nan_to_num(torch.inf).amin(0)
    return (highest - lowest).amax(-1).clamp(min=0).float()


def _coincident(
    motions: Sequence[Motion], joints: list[int], tolerance: float
) -> tuple[tuple[int, int], ...]:
    def together(first: int, second: int) -> bool:
        return all(
            torch.allclose(clip.positions[:, first], clip.positions[:, second], 0, tolerance, equal_nan=True)
            for clip in motions
        )

    # Mean positions rule out nearly every pair without a pass over the frames.
    means = torch.stack([clip.positions.nan_to_num().double().mean(0) for clip in motions]).mean(0)[joints]
    near = (torch.cdist(means, means, p=torch.inf) <= tolerance).tril(-1)
    copied: dict[int, int] = {}
    for row, column in near.nonzero().tolist():
        joint, source = joints[row], joints[column]
        if joint not in copied and source not in copied and together(joint, source):
            copied[joint] = source
    return tuple(copied.items())
