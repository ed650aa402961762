"""Finding a model's joints on someone else's rig."""

import json
import os
from collections import Counter
from collections.abc import Mapping
from itertools import pairwise, product
from pathlib import Path

from implicitmotion.data.rigs.humanoid import HUMANOID
from implicitmotion.data.rigs.vocabulary import RANKS, JointName, parse_names
from implicitmotion.data.sides import Side
from implicitmotion.data.skeleton import Skeleton

JointMapping = Mapping[str, str] | str | os.PathLike[str]
"""The rig's name for some or all of a model's joints, or the path of a JSON file that holds them."""

_SIDES: tuple[Side, ...] = ("left", "right")
_LIMBS = (("hip", "knee", "ankle"), ("shoulder", "elbow", "wrist"))
_CANDIDATES = 6  # for each part of a limb; bounds the search on rigs with hundreds of helper joints

# An Acclaim skeleton names bones, and a joint of ours is a bone's far end: "lfemur" is the knee.
_ACCLAIM_LIMBS = ("hipjoint", "femur", "tibia", "clavicle", "humerus", "wrist")
_ACCLAIM = {"pelvis": "root", "head": "upperneck"} | {
    f"{side}_{part}": side[0] + bone
    for side in _SIDES
    for part, bone in zip(_LIMBS[0] + _LIMBS[1], _ACCLAIM_LIMBS, strict=True)
}


def read_mapping(path: str | os.PathLike[str]) -> dict[str, str]:
    """Read a JSON object such as `{"left_knee": "Bone.014"}`: the rig's names for a model's joints."""
    expected = 'expected a JSON object such as {"left_knee": "name of that joint in the rig"}'
    try:
        mapping = json.loads(Path(path).read_bytes())
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path} is not a joint mapping ({error}); {expected}.") from None
    if not isinstance(mapping, dict) or not all(isinstance(name, str) for name in mapping.values()):
        raise ValueError(f"{path} is not a joint mapping; {expected}.")
    return mapping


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


def match_joints(wanted: Skeleton, rig: Skeleton, mapping: JointMapping | None = None) -> list[int]:
    """The rig's index for each wanted joint, or a ValueError that names those it lacks.

    `mapping` has the last word. Other joints match by their exact names, or by their role on the body
    if all wanted joints are among `HUMANOID`'s.
    """
    given = dict(mapping) if isinstance(mapping, Mapping) else read_mapping(mapping) if mapping else {}
    if unknown := [name for name in given if name not in wanted.names]:
        raise ValueError(
            f"The mapping has keys {unknown}; its keys must be the model's joints "
            f"({', '.join(wanted.names)}) and its values the rig's names for them."
        )
    chosen = dict(zip(given, rig.indices(given.values()), strict=True))
    found = {name: joint for joint, name in enumerate(rig.names)}
    if set(wanted.names) <= set(HUMANOID.names):
        # Roles outrank equal names here, since a rig's "left_shoulder" may be its collar.
        found |= _humanoid_roles(rig, chosen)
    found |= chosen
    if missing := [name for name in wanted.names if name not in found]:
        raise ValueError(
            f"The rig has no joint for {', '.join(missing)}, which the model needs. If it has them under "
            f'other names, pass a mapping (--mapping FILE) such as {{"{missing[0]}": "its name there"}}. '
            "Otherwise train a model on this skeleton."
        )
    matched = [found[name] for name in wanted.names]
    [(joint, uses)] = Counter(matched).most_common(1)
    if uses > 1:
        rivals = [name for name in wanted.names if found[name] == joint]
        raise ValueError(
            f"The rig's joint {rig.names[joint]!r} stands for {' and '.join(rivals)}; "
            "give each a joint of its own in the mapping."
        )
    return matched


def lineage(skeleton: Skeleton, joint: int) -> list[int]:
    """`joint` and its ancestors, nearest first."""
    line = []
    while joint >= 0:
        line.append(joint)
        joint = skeleton.parents[joint]
    return line


def shared_lineage(skeleton: Skeleton, first: int, second: int) -> list[int]:
    """The joints from which both descend, nearest first."""
    others = set(lineage(skeleton, second))
    return [joint for joint in lineage(skeleton, first) if joint in others]


def _humanoid_roles(rig: Skeleton, chosen: dict[str, int]) -> dict[str, int]:
    """As many of the roles as can be found, given those already `chosen`."""
    if _is_acclaim(rig):
        return dict(zip(_ACCLAIM, rig.indices(_ACCLAIM.values()), strict=True))
    names = parse_names(rig)
    roles = dict(chosen)
    for side, limb in product(_SIDES, _LIMBS):
        keys = [f"{side}_{part}" for part in limb]
        options = [
            {chosen[key]: (0, 0, 0)} if key in chosen else _candidates(rig, names, side, part, roles)
            for key, part in zip(keys, limb, strict=True)
        ]
        chain = _complete_chain(rig, names, side, _best_chain(rig, options))
        roles |= {key: joint for key, joint in zip(keys, chain, strict=True) if joint is not None}
    for role, find in (("pelvis", _find_pelvis), ("head", _find_head)):
        if role not in roles and (joint := find(rig, names, roles)) is not None:
            roles[role] = joint
    return roles


def _is_acclaim(rig: Skeleton) -> bool:
    # A BVH file that keeps Acclaim's names has its joints at the bones' near ends, and end sites after them.
    has_end_sites = any(name.endswith("_end") for name in rig.names)
    return set(_ACCLAIM.values()) <= set(rig.names) and not has_end_sites


def _candidates(
    rig: Skeleton, names: list[JointName], side: Side | None, part: str, roles: dict[str, int]
) -> dict[int, tuple[int, int, int]]:
    """The free joints that could be this part, each with its cost, cheapest first."""
    costs = {}
    for joint, name in enumerate(names):
        if name.side == side and name.word in RANKS[part] and joint not in roles.values():
            rank = RANKS[part][name.word]
            # Extra words mark a helper ("wrist_inner"), yet "arm_stretch" must beat the collar, "shoulder".
            doubt = name.extras + (2 * rank if part in ("hip", "shoulder") else 0)
            costs[joint] = (doubt, rank, rig.depths[joint])
    return dict(sorted(costs.items(), key=lambda item: item[1])[:_CANDIDATES])


def _best_chain(rig: Skeleton, options: list[dict[int, tuple[int, int, int]]]) -> tuple[int | None, ...]:
    """One joint a part: as many as possible, each below the last in the tree, with the plainest names."""
    above = {joint: set(lineage(rig, joint)) for costs in options for joint in costs}

    def cost(chain: tuple[int | None, ...]) -> tuple[int, ...]:
        joints = [joint for joint in chain if joint is not None]
        breaks = sum(upper not in above[lower] for upper, lower in pairwise(joints))
        own = [costs[joint] for costs, joint in zip(options, chain, strict=True) if joint is not None]
        return (len(joints) - len(set(joints)), -len(joints), breaks, *map(sum, zip(*own, strict=True)))

    return min(product(*([*costs, None] for costs in options)), key=cost)


def _complete_chain(
    rig: Skeleton, names: list[JointName], side: Side, chain: tuple[int | None, ...]
) -> tuple[int | None, ...]:
    """Fill a limb's one unnamed part with the only joint that the tree leaves for it."""
    upper, middle, lower = chain
    if upper is None and middle is not None and lower is not None:
        spare = lineage(rig, middle)[1:2]
    elif middle is None and upper is not None and lower is not None:
        spare = [joint for joint in lineage(rig, lower)[1:] if upper in lineage(rig, joint)[1:]]
    elif lower is None and upper is not None and middle is not None:
        spare = list(rig.children[middle])
    else:
        return chain
    spare = [
        joint for joint in spare if names[joint].side == side and names[joint].word in ("", "arm", "leg")
    ]
    return tuple(spare[0] if joint is None else joint for joint in chain) if len(spare) == 1 else chain


def _fork(rig: Skeleton, roles: dict[str, int], part: str) -> list[int]:
    """The joint where the two sides' `part` meet, and its ancestors."""
    return shared_lineage(rig, roles.get(f"left_{part}", -1), roles.get(f"right_{part}", -1))


def _find_pelvis(rig: Skeleton, names: list[JointName], roles: dict[str, int]) -> int | None:
    fork = _fork(rig, roles, "hip")
    # A "root" above the fork is a helper that stays on the floor, but a Biped hangs its legs from the spine.
    candidates = _candidates(rig, names, None, "pelvis", roles)
    named = [joint for joint, (_, rank, _) in candidates.items() if rank < 2]
    return next(iter([*(joint for joint in fork if joint in named), *named, *fork, *candidates]), None)


def _find_head(rig: Skeleton, names: list[JointName], roles: dict[str, int]) -> int | None:
    if named := _candidates(rig, names, None, "head", roles):
        return next(iter(named))
    # Rigify numbers its spine right up to the head: follow that column up from the chest.
    column = _fork(rig, roles, "shoulder")[:1]
    while column:
        central = [joint for joint in rig.children[column[-1]] if names[joint][:2] == (None, "")]
        if len(central) != 1 or (len(column) > 2 and len(rig.children[column[-1]]) > 1):
            break
        column.append(central[0])
    return column[-1] if len(column) > 2 else None
