"""Joints, their names and the tree that connects them."""

import operator
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cached_property

from implicitmotion.data.sides import mirror_partners


@dataclass(frozen=True, init=False)
class Skeleton:
    """Named joints and each one's parent, in any order.

    A root's parent is -1. There may be several roots, and a marker set has nothing else.

    >>> body = Skeleton(["hips", "LeftLeg", "LeftFoot", "RightFoot"], [-1, 0, 1, 0])
    >>> body.mirror, body.depths
    ((0, 1, 3, 2), (0, 1, 2, 1))
    >>> body.subset(["hips", "LeftFoot"]).parents
    (-1, 0)
    """

    names: tuple[str, ...]
    parents: tuple[int, ...]

    def __init__(self, names: Iterable[str], parents: Iterable[int]) -> None:
        object.__setattr__(self, "names", tuple(str(name) for name in names))
        object.__setattr__(self, "parents", tuple(operator.index(parent) for parent in parents))
        if not self.names or len(self.names) != len(self.parents):
            raise ValueError(
                f"A skeleton needs at least one joint and a parent for each, but got {len(self.names)} "
                f"names and {len(self.parents)} parents."
            )
        if repeated := [name for name, count in Counter(self.names).items() if count > 1]:
            raise ValueError(f"Each joint needs a name of its own, but these repeat: {repeated[:5]}.")
        for name, parent in zip(self.names, self.parents, strict=True):
            if not -1 <= parent < len(self):
                raise ValueError(
                    f"Joint {name!r} has parent {parent}; expected an index below {len(self)}, "
                    "or -1 for a root."
                )
        if len(self.order) < len(self):
            lost = sorted(set(self.names) - {self.names[joint] for joint in self.order})
            raise ValueError(f"The parents of {lost[:5]} form a cycle; every joint must lead to a root (-1).")

    def __len__(self) -> int:
        return len(self.names)

    @cached_property
    def children(self) -> tuple[tuple[int, ...], ...]:
        """Each joint's children."""
        children: list[list[int]] = [[] for _ in self.names]
        for joint, parent in enumerate(self.parents):
            if parent >= 0:
                children[parent].append(joint)
        return tuple(map(tuple, children))

    @cached_property
    def order(self) -> tuple[int, ...]:
        """All joints, every parent before its children."""
        order = [joint for joint, parent in enumerate(self.parents) if parent < 0]
        for joint in order:  # breadth first: the list grows as it is walked
            order.extend(self.children[joint])
        return tuple(order)

    @cached_property
    def depths(self) -> tuple[int, ...]:
        """The number of bones between each joint and its root."""
        depths = [0] * len(self)
        for joint in self.order:
            if self.parents[joint] >= 0:
                depths[joint] = depths[self.parents[joint]] + 1
        return tuple(depths)

    @cached_property
    def mirror(self) -> tuple[int, ...]:
        """Each joint's left/right partner, found by name; the joint itself where it has none."""
        return mirror_partners(self.names)

    def indices(self, joints: Iterable[int | str]) -> list[int]:
        """The indices of joints given by name or by index."""
        known = {name: index for index, name in enumerate(self.names)}
        indices = []
        for joint in joints:
            if isinstance(joint, str) and joint not in known:
                nearest = get_close_matches(joint, self.names, n=3, cutoff=0)
                raise ValueError(f"The skeleton has no joint {joint!r}; the nearest names are {nearest}.")
            index = known[joint] if isinstance(joint, str) else operator.index(joint)
            if not 0 <= index < len(self):
                raise ValueError(f"There is no joint {index}; expected an index from 0 to {len(self) - 1}.")
            indices.append(index)
        return indices

    def subset(self, joints: Iterable[int | str]) -> Skeleton:
        """These joints in the order given, each under its nearest kept ancestor."""
        kept = self.indices(joints)
        place = {joint: index for index, joint in enumerate(kept)}
        parents = []
        for joint in kept:
            ancestor = self.parents[joint]
            while ancestor >= 0 and ancestor not in place:
                ancestor = self.parents[ancestor]
            parents.append(place.get(ancestor, -1))
        return Skeleton([self.names[joint] for joint in kept], parents)
