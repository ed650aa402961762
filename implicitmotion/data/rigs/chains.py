"""Finding a humanoid's joints on a rig that names them for its bones, helped by its tree."""

from collections.abc import Collection
from itertools import pairwise, product

from implicitmotion.data.rigs.vocabulary import RANKS, JointName, parse_names
from implicitmotion.data.sides import Side
from implicitmotion.data.skeleton import Skeleton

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


def find_roles(rig: Skeleton, chosen: dict[str, int], usable: Collection[int]) -> dict[str, int]:
    """As many of HUMANOID's joints as can be found among the `usable` ones, given those already `chosen`."""
    if _is_acclaim(rig):
        return dict(zip(_ACCLAIM, rig.indices(_ACCLAIM.values()), strict=True))
    unusable = JointName(None, "unusable", 0)
    names = [name if joint in usable else unusable for joint, name in enumerate(parse_names(rig))]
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
    fork = [joint for joint in _fork(rig, roles, "hip") if joint not in roles.values()]
    # A "root" above the fork is a helper that stays on the floor, but a Biped hangs its legs from the spine.
    named = _candidates(rig, names, None, "pelvis", roles)
    return next(iter([*(joint for joint in fork if joint in named), *named, *fork]), None)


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
