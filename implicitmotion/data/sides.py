"""Left and right, read from joints' names."""

import re
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

Side = Literal["left", "right"]


class SidedName(NamedTuple):
    """A joint's side, or None, and its name without the side and the separator next to it."""

    side: Side | None
    stem: str


# These can only mean a side: Left_hip, handRight, LEFTARM, hip.L, Bip01 L Thigh.
_CERTAIN = re.compile(
    r"Left|Right|(?<![A-Z])(?:LEFT|RIGHT)|(?<![A-Za-z])(?:left|right)|(?<![A-Za-z])[LRlr](?![A-Za-z0-9])"
)
# These need a partner, since L5 is a vertebra and CLAVl is lateral: lShldr, LASI, lfemur, HandL, ASISl.
_POSSIBLE = re.compile(
    r"(?<![A-Za-z])(?:[LR][ft]|[lr][ft])(?![a-z])"
    r"|(?<![A-Za-z])[LRlr]"
    r"|(?<=[a-z])[LR](?![a-z])"
    r"|(?:left|right|LEFT|RIGHT|[LRlr])(?![A-Za-z])"
)
# An l or r before a vowel starts an ordinary word (leg, Ring, lower, ROOT), unless a body part follows.
_WORD = re.compile(
    r"[LRlr](?!ank|arm|acr|asi|elb|eye|ear|up|ulna|index)[aeiouy][a-z]|(?:ROOT|LEG|RING|RIB|LOWER)(?![A-Z])"
)
_SEPARATORS = "_.- "


def _readings(name: str) -> Iterator[tuple[SidedName, tuple[str, str], bool]]:
    """Each way to find a side in `name`, best first: the split, what a partner shares, and certainty."""
    for pattern in (_CERTAIN, _POSSIBLE):
        for match in pattern.finditer(name):
            if pattern is _POSSIBLE and len(match[0]) < 3 and _WORD.match(name, match.start()):
                continue
            before, after = name[: match.start()], name[match.end() :]
            rest = after if before[-1:].isalnum() else after.lstrip(_SEPARATORS)
            stem = before + rest if after else before.rstrip(_SEPARATORS)
            side: Side = "left" if match[0][0] in "Ll" else "right"
            yield SidedName(side, stem), (before.lower(), after.lower()), pattern is _CERTAIN


def _pair_up(names: Sequence[str]) -> dict[int, tuple[int, SidedName]]:
    """For each joint that has a partner, that partner's index and the joint's own split name."""
    readings = [list(_readings(name)) for name in names]
    # Names that differ only in case must not swap partners, so an exact stem is tried first.
    exact = {(split.side, key, split.stem): j for j, found in enumerate(readings) for split, key, _ in found}
    loose = {(split.side, key): (j, split) for j, found in enumerate(readings) for split, key, _ in found}
    pairs: dict[int, tuple[int, SidedName]] = {}
    for joint, found in enumerate(readings):
        for split, key, _ in found:
            if split.side == "left" and ("right", key) in loose and joint not in pairs:
                partner, its_split = loose["right", key]
                if ("right", key, split.stem) in exact:
                    partner, its_split = exact["right", key, split.stem], SidedName("right", split.stem)
                if partner not in pairs and partner != joint:
                    pairs[joint], pairs[partner] = (partner, split), (joint, its_split)
    return pairs


def mirror_partners(names: Sequence[str]) -> tuple[int, ...]:
    """The index of each name's left/right partner, or its own where it has none."""
    pairs = _pair_up(names)
    return tuple(pairs[joint][0] if joint in pairs else joint for joint in range(len(names)))


def split_sides(names: Sequence[str]) -> list[SidedName]:
    """Split each of a skeleton's names into side and stem. Namespaces stay in the stem.

    A single letter that touches the rest of the name counts only if the other side's name is there too.

    >>> [tuple(split) for split in split_sides(["rig:LeftArm", "foot.R", "lShldr", "rShldr", "L5"])]
    [('left', 'rig:Arm'), ('right', 'foot'), ('left', 'Shldr'), ('right', 'Shldr'), (None, 'L5')]
    """
    pairs = _pair_up(names)
    return [
        pairs[joint][1]
        if joint in pairs
        else next((split for split, _, certain in _readings(name) if certain), SidedName(None, name))
        for joint, name in enumerate(names)
    ]
