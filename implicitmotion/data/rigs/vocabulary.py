"""What rigs call their joints."""

import re
from typing import NamedTuple

from implicitmotion.data.sides import Side, split_sides
from implicitmotion.data.skeleton import Skeleton

# The words for each part, in order of preference. A joint is often named for the bone that starts at it.
# "Hip" and "shoulder" come last: beside a thigh or an upper arm they mean the hip bone and the collar.
_PARTS = {
    "pelvis": "pelvis | hips hip midhip hipcenter hipcentre spinebase sacrum | waist root torso cog",
    "head": "head | skull skullbase | nose",
    "hip": "thigh upleg upperleg legupper legup uleg femur | | leg | hip",
    "knee": "knee shin calf shank lowerleg leglower leglow lowleg loleg lwrleg downleg foreleg tibia | leg",
    "ankle": "ankle ank talocrural | foot | talus",
    "shoulder": "upperarm uparm armupper armup uarm humerus bicep | arm | shoulder shldr sho",
    "elbow": "elbow elb forearm lowerarm armlower armlow lowarm loarm lwrarm downarm farm | ulna radius",
    "wrist": "wrist wri radiocarpal | hand | palm",
}
RANKS = {
    part: {word: rank for rank, words in enumerate(tiers.split("|")) for word in words.split()}
    for part, tiers in _PARTS.items()
}
# A name with one of these is some other joint, whatever else it says: LeftHandThumb, ik_foot_l.
_OTHER = set(
    re.findall(
        r"\w+",
        """finger fingers thumb index middle mid ring pinky little toe toes ball heel forefoot metacarpal
        neck collar clavicle scapula ik pole target twist roll prop weapon""",
    )
)
_WORDS = _OTHER.union(*RANKS.values())
_WHOLE_LIMBS = {"arm", "leg"}
_TOKEN = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")


class JointName(NamedTuple):
    """A name's side, the body part that it mentions ("" if none is known) and its count of other words."""

    side: Side | None
    word: str
    extras: int


def parse_names(skeleton: Skeleton) -> list[JointName]:
    """Read every joint's name.

    >>> rig = Skeleton(["mixamorig:LeftUpLeg", "calf_knee_r", "Bip01 R Toe0"], [-1, -1, -1])
    >>> [tuple(name) for name in parse_names(rig)]
    [('left', 'upleg', 0), ('right', 'knee', 1), ('right', 'toe', 1)]
    """
    names = [re.split(r"[:|]", name)[-1] for name in skeleton.names]
    return [_parse(side, stem) for side, stem in split_sides(names)]


def _parse(side: Side | None, stem: str) -> JointName:
    tokens = [token.lower() for token in _TOKEN.findall(stem)]
    words: list[str] = []
    while tokens:
        size = 2 if "".join(tokens[:2]) in _WORDS else 1
        words.append("".join(tokens[:size]))
        del tokens[:size]
    # In "arm_elbow" the arm only says where the elbow is.
    known = sorted(
        (word for word in words if word in _WORDS),
        key=lambda word: (word in _OTHER, word not in _WHOLE_LIMBS),
    )
    # Exporters mark the dummy bones that they add with leading underscores.
    extras = len(words) - bool(known) + stem.startswith("__")
    return JointName(side, known[-1] if known else "", extras)
