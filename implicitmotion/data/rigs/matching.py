"""Finding a model's joints on someone else's rig or marker set."""

import json
import os
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import torch
from torch import Tensor

from implicitmotion.data.bodies import LAYOUTS
from implicitmotion.data.motion import Motion
from implicitmotion.data.rigs.chains import find_roles, lineage
from implicitmotion.data.rigs.humanoid import HUMANOID
from implicitmotion.data.rigs.landmarks import (
    JOINTS,
    RECIPES,
    RIDES_ON,
    SKIN,
    STAND_INS,
    Anatomy,
    Weights,
    read_landmarks,
)
from implicitmotion.data.rigs.people import choose_person, find_people
from implicitmotion.data.rigs.vocabulary import parse_names
from implicitmotion.data.sides import Side
from implicitmotion.data.skeleton import Skeleton

__all__ = [
    "JointMapping",
    "Match",
    "find_joints",
    "lineage",
    "match_humanoid",
    "match_joints",
    "read_mapping",
]

JointMapping = Mapping[str, str | Sequence[str]] | str | os.PathLike[str]
"""The rig's point, or points to average, for some of a model's joints; or the path of such a JSON file."""

_SEGMENTS = {"thigh", "shank", "foot", "upper arm", "forearm", "hand"}


@dataclass(frozen=True, eq=False)
class Match:
    """How each joint of a model follows from the points of a rig.

    Attributes:
        wanted: the model's skeleton.
        rig: the clip's skeleton.
        sources: for each wanted joint, the weight of each of the rig's points, by index. They sum to 1.
        stand_ins: the wanted joints of which the rig shows nothing, and which are merely placed plausibly.
    """

    wanted: Skeleton
    rig: Skeleton
    sources: tuple[Weights, ...]
    stand_ins: tuple[str, ...] = ()

    @cached_property
    def points(self) -> list[list[int]]:
        """The rig's indices behind each wanted joint, the heaviest first."""
        return [sorted(weights, key=lambda point: -abs(weights[point])) for weights in self.sources]

    @cached_property
    def used(self) -> list[int]:
        """Every index in `points`, once."""
        return list(dict.fromkeys(point for points in self.points for point in points))

    @cached_property
    def derived(self) -> list[int]:
        """The wanted joints that are no point of the rig."""
        return [joint for joint, points in enumerate(self.points) if len(points) != 1]

    @cached_property
    def weights(self) -> Tensor:
        """`(Jm, J)` float64: `sources` as a matrix."""
        matrix = torch.zeros(len(self.wanted), len(self.rig), dtype=torch.float64)
        for row, weights in zip(matrix, self.sources, strict=True):
            row[list(weights)] = matrix.new_tensor(list(weights.values()))
        return matrix

    @cached_property
    def _terms(self) -> tuple[Tensor, Tensor]:
        # Each row is padded with its own first point, so that a gap elsewhere cannot spread to it.
        width = max(map(len, self.points))
        index = torch.tensor([points + points[:1] * (width - len(points)) for points in self.points])
        return index, self.weights.gather(1, index)

    def take(self, positions: Tensor) -> Tensor:
        """The model's joints `(..., Jm, 3)` from the rig's `(..., J, 3)`. A gap in any source is a gap."""
        index, weights = self._terms
        index = index.to(positions.device)
        first = positions.index_select(-2, index[:, 0])
        if not self.derived:
            return first
        offsets = positions[..., index, :] - first[..., None, :]
        return first + (offsets * weights.to(positions)[..., None]).sum(-2)

    def names(self) -> dict[str, list[str]]:
        """The names of the points behind each wanted joint."""
        pairs = zip(self.wanted.names, self.points, strict=True)
        return {name: [self.rig.names[point] for point in points] for name, points in pairs}

    def jointed(self) -> tuple[Skeleton, list[int]]:
        """The rig with the derived joints after its own, and each wanted joint's index in that.

        On a humanoid, each loose point whose name gives its place hangs from the joint that carries it.
        """
        extra = {joint: len(self.rig) + count for count, joint in enumerate(self.derived)}
        joints = [extra[joint] if joint in extra else points[0] for joint, points in enumerate(self.points)]
        parents = [*self.rig.parents, *[-1] * len(extra)]
        if self.wanted.names == HUMANOID.names:
            place = dict(zip(HUMANOID.names, joints, strict=True))
            people = [body for body in find_people(self.rig).values() if self.used[0] in body]
            own = {*self.used, *(people[0] if people else range(len(self.rig)))}
            above = {
                ancestor for joint in joints if joint < len(self.rig) for ancestor in lineage(self.rig, joint)
            }
            for point, (side, landmark) in enumerate(read_landmarks(self.rig.names)):
                if landmark in RIDES_ON and point in own and parents[point] < 0 and point not in above:
                    parents[point] = place.get(
                        RIDES_ON[landmark], place.get(f"{side}_{RIDES_ON[landmark]}", -1)
                    )
        names = [*self.rig.names, *(f"\0{self.wanted.names[joint]}" for joint in extra)]
        return Skeleton(names, parents), joints


def read_mapping(path: str | os.PathLike[str]) -> dict[str, str | list[str]]:
    """Read a JSON object such as `{"left_knee": "Bone.014", "head": ["LFHD", "RBHD"]}`."""
    expected = (
        'expected a JSON object such as {"left_knee": "its name in the rig", "head": ["one", "another"]}'
    )
    try:
        mapping = json.loads(Path(path).read_bytes())
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path} is not a joint mapping ({error}); {expected}.") from None
    if not isinstance(mapping, dict) or not all(
        isinstance(names, str | list) and all(isinstance(name, str) for name in names)
        for names in mapping.values()
    ):
        raise ValueError(f"{path} is not a joint mapping; {expected}.")
    return mapping


def find_joints(
    wanted: Skeleton, rig: Motion | Skeleton, mapping: JointMapping | None = None, *, stand_ins: bool = False
) -> Match:
    """Find every wanted joint on a rig, or raise a ValueError that names those it lacks.

    `mapping` has the last word. Other joints match by their exact names. If all wanted joints are among
    `HUMANOID`'s, they match by their role on the body, and are derived from other points where anatomy
    allows. Given a `Motion`, points that it never shows are passed over if others can serve. With
    `stand_ins`, a marker set that has both legs gets what it lacks of an upper body, well enough to
    forecast the rest.

    >>> names = [f"{side}_{part}" for side in ("left", "right") for part in JOINTS] + ["nose"]
    >>> find_joints(HUMANOID, Skeleton(names, [-1] * 13)).names()["pelvis"]
    ['left_hip', 'right_hip']
    """
    skeleton = rig if isinstance(rig, Skeleton) else rig.skeleton
    every = range(len(skeleton))
    seen = every if isinstance(rig, Skeleton) else (~rig.gaps.all(0)).nonzero()[:, 0].tolist()
    for usable in (seen, every):
        try:
            return _match(wanted, skeleton, mapping, usable)
        except ValueError as error:
            refusal = error
    if stand_ins:
        with suppress(ValueError):
            return _match(wanted, skeleton, mapping, seen, stand_ins=True)
    raise refusal


def to_humanoid(motion: Motion, mapping: JointMapping | None = None) -> Motion:
    """The same frames on `HUMANOID`'s fourteen joints, as `find_joints` finds them."""
    return Motion(
        find_joints(HUMANOID, motion, mapping).take(motion.positions), motion.fps, HUMANOID, motion.units
    )


def match_joints(wanted: Skeleton, rig: Skeleton, mapping: JointMapping | None = None) -> list[int]:
    """The rig's index for each wanted joint: `find_joints` with nothing derived."""
    match = _match(wanted, rig, mapping, range(len(rig)), single=True)
    if match.derived:
        raise ValueError(
            f"The mapping gives {wanted.names[match.derived[0]]} several points; here it needs one."
        )
    return match.used


def match_humanoid(skeleton: Skeleton, mapping: JointMapping | None = None) -> list[int]:
    """The rig's index for each joint of `HUMANOID`, found from its names and its tree.

    >>> names = "Hips Head".split() + [
    ...     side + part
    ...     for side in ("Left", "Right")
    ...     for part in "UpLeg Leg Foot Shoulder Arm ForeArm Hand".split()
    ... ]
    >>> rig = Skeleton(names, [-1, 0, 0, 2, 3, 0, 5, 6, 7, 0, 9, 10, 0, 12, 13, 14])
    >>> [names[joint] for joint in match_humanoid(rig)[8:11]]
    ['LeftArm', 'LeftForeArm', 'LeftHand']
    """
    return match_joints(HUMANOID, skeleton, mapping)


def _match(
    wanted: Skeleton,
    rig: Skeleton,
    mapping: JointMapping | None,
    usable: Collection[int],
    single: bool = False,
    stand_ins: bool = False,
) -> Match:
    given = dict(mapping) if isinstance(mapping, Mapping) else read_mapping(mapping) if mapping else {}
    if unknown := [name for name in given if name not in wanted.names]:
        raise ValueError(
            f"The mapping has keys {unknown}; its keys must be the model's joints "
            f"({', '.join(wanted.names)}) and its values the rig's names for them."
        )
    chosen = {}
    for name, points in given.items():
        indices = dict.fromkeys(rig.indices([points] if isinstance(points, str) else points))
        chosen[name] = {index: 1 / len(indices) for index in indices}
    found = {rig.names[joint]: {joint: 1.0} for joint in usable}
    absent: list[str] = []
    if set(wanted.names) <= set(HUMANOID.names):
        # Roles outrank equal names here, since a rig's "left_shoulder" may be its collar.
        roles, anatomy = _humanoid_roles(rig, chosen, set(usable), single)
        # A set leaves a joint out on both sides. On one side only, it was lost or misnamed.
        even = all((f"left_{part}" in roles) == (f"right_{part}" in roles) for part in ("elbow", "wrist"))
        if stand_ins and max(rig.parents) < 0 and even:
            absent = [name for name in wanted.names if name not in roles]
            anatomy.complete(roles, STAND_INS)
        found |= roles
    found |= chosen
    if missing := [name for name in wanted.names if not found.get(name)]:
        fitting = [name for name, layout in LAYOUTS.items() if len(layout) == len(rig)]
        advice = f"If its {len(rig)} joints are in a standard order, give --layout {' or '.join(fitting)}. "
        raise ValueError(
            f"The rig has no joint for {', '.join(missing)}, which the model needs. {advice if fitting else ''}"
            f'If it has them under other names, pass a mapping (--mapping FILE) such as {{"{missing[0]}": '
            '"its name there"}. Otherwise train a model on this skeleton.'
        )
    owners: dict[int, str] = {}
    for name in wanted.names:
        point, *others = found[name]
        if not others and owners.setdefault(point, name) != name:
            raise ValueError(
                f"The rig's joint {rig.names[point]!r} stands for {owners[point]} and {name}; "
                "give each a joint of its own in the mapping."
            )
    return Match(wanted, rig, tuple(found[name] for name in wanted.names), tuple(absent))


def _humanoid_roles(
    rig: Skeleton, chosen: dict[str, Weights], usable: set[int], single: bool
) -> tuple[dict[str, Weights], Anatomy]:
    """As many of HUMANOID's joints as can be found on one person, given those already `chosen`; and that body."""
    mapped = {point for weights in chosen.values() for point in weights}
    if people := find_people(rig):
        # A mapping that names points of just one person has chosen that person.
        named = {who: joints for who, joints in people.items() if mapped.intersection(joints)}
        own = choose_person(named or people, None)
        usable &= {*own, *(j for j, name in enumerate(rig.names) if ":" not in name and len(people) == 1)}

    landmarks = read_landmarks(rig.names)
    found = dict(chosen)
    markers = max(rig.parents) < 0 and _is_marker_set(rig, landmarks, usable)
    if not markers:
        points = {name: next(iter(weights)) for name, weights in chosen.items() if len(weights) == 1}
        found = {name: {joint: 1.0} for name, joint in find_roles(rig, points, usable).items()} | chosen
    anatomy = Anatomy(rig.names, landmarks, usable)
    anatomy.complete(
        found, {part: RECIPES[part] for part in RECIPES if markers or part not in JOINTS}, single
    )
    return {name: weights for name, weights in found.items() if weights}, anatomy


def _is_marker_set(rig: Skeleton, landmarks: list[tuple[Side | None, str]], usable: set[int]) -> bool:
    """Whether a point named for a thigh lies on its skin, and not at its top as in a rig of bones."""
    present = {landmarks[point][1] for point in usable}
    names = parse_names(rig)
    bones = {landmarks[point][1] for point in usable if names[point].word and not names[point].extras}
    return present >= set(JOINTS) or (
        bool(present & SKIN) and not (bones >= _SEGMENTS and "knee" not in present)
    )
