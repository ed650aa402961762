"""Which way is up in a clip."""

import re

import torch
from torch import Tensor

from implicitmotion.data.motion import Motion
from implicitmotion.data.rigs.humanoid import ANKLES, HEAD, HIPS, HUMANOID, KNEES, SHOULDERS
from implicitmotion.data.rigs.matching import JointMapping, find_joints


def check_axis(axis: str) -> str:
    """An axis such as "Y" or "-z", spelt with its sign and in lower case: "+y", "-z"."""
    if not (match := re.fullmatch(r"([+-]?)([xyz])", str(axis).strip().lower())):
        raise ValueError(f"Got the axis {axis!r}; expected x, y or z, with a minus sign if it points down.")
    return (match[1] or "+") + match[2]


def up_axis(motion: Motion, mapping: JointMapping | None = None) -> str | None:
    """The axis, such as "+y", along which the body stands over the whole clip; None if it shows no humanoid."""
    sample = Motion(motion.positions[:: 1 + len(motion) // 2000], motion.fps, motion.skeleton)
    try:
        body = find_joints(HUMANOID, sample, mapping, stand_ins=True).take(sample.positions).double()
    except ValueError:
        return None
    body = body[body.isfinite().all(2).sum(1) >= 10]
    heights = torch.cat([body, -body], -1)
    line = heights[:, [HEAD, *SHOULDERS, *HIPS]].nanmean(1) - heights[:, KNEES + ANKLES].nanmean(1)
    standing = (line / line[:, :3].norm(dim=-1, keepdim=True)).nanmean(0)
    if not standing.isfinite().all():
        return None
    # For a body that lies or tumbles the floor tells more: its lowest joints stay level, and near it.
    lowest = heights.sort(1).values[:, :4]
    size = (body - body.nanmean(1, keepdim=True)).norm(dim=-1).nanmean()
    off_floor = 0.5 * lowest[:, 0].std(0, correction=0) + 0.4 * (lowest - lowest.amin((0, 1))).mean((0, 1))
    return ("+x", "+y", "+z", "-x", "-y", "-z")[int((standing - off_floor / size).argmax())]


def turn(source: str, target: str) -> Tensor:
    """The `(3, 3)` float64 rotation R, with `positions @ R`, that takes one axis to another the short way.

    >>> torch.tensor([1.0, 2, 3]).double() @ turn("z", "y")
    tensor([ 1.,  3., -2.], dtype=torch.float64)
    """
    identity = torch.eye(3, dtype=torch.float64)
    a, b = (identity["xyz".index(axis[1])] * int(f"{axis[0]}1") for axis in map(check_axis, (source, target)))
    if a @ b < 0:
        return 2 * torch.outer(a.roll(-1), a.roll(-1)) - identity
    spin = torch.outer(a, b) - torch.outer(b, a)
    return identity + spin + spin @ spin
