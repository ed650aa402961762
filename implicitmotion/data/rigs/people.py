"""Telling apart the people whose points share one skeleton."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache

from implicitmotion.data.rigs.chains import lineage
from implicitmotion.data.rigs.landmarks import RIDES_ON, read_landmarks
from implicitmotion.data.skeleton import Skeleton

_AFFIXES = (
    r"(?P<who>.+?)_(?P<point>.+)",
    r"(?P<who>[^_]+_\d+)_(?P<point>.+)",
    r"(?P<point>.+)[_-](?P<who>\d+)",
)


@lru_cache(maxsize=16)
def find_people(skeleton: Skeleton) -> dict[str, list[int]]:
    """The joints of each body, by its namespace (`Ann:LKNE`), prefix (`P1_LKNE`), number or root's name.

    Props are left out. A skeleton with no such grouping gives nothing.

    >>> names = [f"{who}:{side}{part}" for who in "AB" for side in "LR" for part in ("Hip", "Knee")]
    >>> find_people(Skeleton(names, [-1] * 8))
    {'A': [0, 1, 2, 3], 'B': [4, 5, 6, 7]}
    """
    found: dict[str, list[int]] = {}
    for labels, points, alike in _groupings(skeleton):
        groups = defaultdict(list)
        for joint, label in enumerate(labels):
            groups[label].append(joint)
        limbs = {who: _limb_points([points[joint] for joint in joints]) for who, joints in groups.items()}
        bodies = {who: groups[who] for who, names in limbs.items() if names}
        # A prefix may as well mark a kind of point, so it counts only where the same names come again.
        sets = [limbs[who] for who in bodies]
        again = bool(sets) and len(set.intersection(*sets)) > 0.7 * max(map(len, sets))
        # Numbers that go on for a few parts only, as in Motive's Hip_3 and Hip_4, count a segment's markers.
        known = {points[joint] for joints in bodies.values() for joint in joints}
        again &= not any(
            who.isdecimal() and who not in bodies and known.issuperset(points[joint] for joint in joints)
            for who, joints in groups.items()
        )
        if len(bodies) > 1 and (again or not alike):
            return {who or "1": joints for who, joints in bodies.items()}
        if not alike and not found and "" not in bodies:
            found = bodies
    return found


def _groupings(skeleton: Skeleton) -> Iterator[tuple[list[str], list[str], bool]]:
    """Ways to label each joint with its owner: the labels, the names without them, and whether it is a guess."""
    names = list(skeleton.names)
    yield [name.rpartition(":")[0] for name in names], names, False
    if max(skeleton.parents) >= 0:
        yield [names[lineage(skeleton, joint)[-1]] for joint in range(len(names))], names, True
        return
    for affix in _AFFIXES:
        matches = [re.fullmatch(affix, name) or {"who": "", "point": name} for name in names]
        yield [match["who"] for match in matches], [match["point"] for match in matches], True


def _limb_points(names: list[str]) -> set[object]:
    """The landmarks on arms and legs, if there are enough on both sides to make a body."""
    if len(names) < 4:
        return set()
    found = {
        (side, landmark)
        for side, landmark in read_landmarks(names)
        if side and RIDES_ON.get(landmark, "head") != "head"
    }
    return set(found) if len(found) >= 4 and len({side for side, _ in found}) == 2 else set()


def choose_person[T](people: Mapping[str, T], person: str | None) -> T:
    """The one asked for, or the only one."""
    if person is None and len(people) == 1:
        return next(iter(people.values()))
    if person is None or str(person) not in people:
        problem = f"There are {len(people)} people" if person is None else f"There is no person {person!r}"
        raise ValueError(f"{problem}; choose with --person (in Python, person=) from: {_listed(people)}.")
    return people[str(person)]


def _listed(names: Iterable[str]) -> str:
    return ", ".join(repr(name) for name, _ in zip(names, range(20), strict=False))
