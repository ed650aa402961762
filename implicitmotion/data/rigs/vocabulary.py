"""What rigs call their joints."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from implicitmotion.data.sides import Side, split_sides
from implicitmotion.data.skeleton import Skeleton

# The words for each part, in order of preference. A joint is often named for the bone that starts at it.
# "Hip" and "shoulder" come last: beside a thigh or an upper arm they mean the hip bone and the collar.
_PARTS = {
    "pelvis": "pelvis | hips hip midhip hipcenter hipcentre spinebase sacrum",
    "head": "head | skull skullbase",
    "hip": "thigh upleg upperleg legupper legup uleg femur | | leg | hip",
    "knee": "knee shin calf shank lowerleg leglower leglow lowleg loleg lwrleg downleg foreleg tibia | leg",
    "ankle": "ankle ank talocrural | foot | talus",
    "shoulder": "upperarm uparm armupper armup uarm humerus bicep | arm | shoulder shldr sho",
    "elbow": "elbow elb forearm lowerarm armlower armlow lowarm loarm lwrarm downarm farm larm | ulna radius",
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
        neck collar clavicle scapula ik pole target twist roll prop weapon
        angle angles force moment power velocity""",
    )
)
_WORDS = _OTHER.union(*RANKS.values())
_WHOLE_LIMBS = {"arm", "leg"}
_TOKEN = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+")
# Words that exporters add to every kind of point.
_NOISE = re.compile(
    r"pos(e|i|itions?)?|study|marker|landmarks?|keypoints?|body|world|norm(ali[sz]ed)?|mediapipe|virtual|type"
)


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
    return [
        _parse(side, [token for token in tokens if token.isalpha()], "__" in name)
        for name, (side, tokens) in zip(skeleton.names, plain_names(skeleton.names), strict=True)
    ]


def plain_names(names: Sequence[str]) -> list[tuple[Side | None, list[str]]]:
    """Each name's side and its words in lower case, less namespaces and words that say nothing of the body.

    The tip of a segment's axis, such as `LFEMUR_X`, is no part of the body and has no words.
    """
    bare = [re.sub(r"(?i)^[vp][_.]|_4x4$", "", re.split(r"[:|]", name)[-1]) for name in names]
    # A prefix that most names share, such as `Actor1_`, is the performer's.
    [(prefix, count)] = Counter(name[: name.find("_") + 1] for name in bare).most_common(1)
    if count > max(6, 0.6 * len(bare)):
        bare = [name.removeprefix(prefix) for name in bare]
    plain = []
    for side, stem in split_sides([re.sub(r"^p(?=[A-Z])", "", name) for name in bare]):
        tokens = [token for token in map(str.lower, _TOKEN.findall(stem)) if not _NOISE.fullmatch(token)]
        plain.append((side, [] if tokens[-1:] in (["x"], ["y"], ["z"]) and side else tokens))
    return plain


def _parse(side: Side | None, tokens: list[str], dummy: bool) -> JointName:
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
    # Exporters mark the dummy bones that they add with a double underscore.
    extras = len(words) - bool(known) + dummy
    return JointName(side, known[-1] if known else "", extras)
