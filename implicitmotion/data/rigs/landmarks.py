"""What marker sets call their points, and how each joint follows from them.

Every recipe is a weighted sum of points whose weights add up to 1, so a derived joint follows any rotation,
mirror, shift and unit. The weights are our own estimates for an adult's build.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence

from implicitmotion.data.rigs.vocabulary import plain_names
from implicitmotion.data.sides import Side

Weights = dict[int, float]
Recipe = dict[str, float]
Landmark = tuple[Side | None, str]

JOINTS = ("hip", "knee", "ankle", "shoulder", "elbow", "wrist")
_WORDS = {
    "hip": "hip",
    "knee": "knee(epicondyle|condyle)?|kne?|fem(ur|oral)?(epi(condyle)?|cond?(yle)?)|epifem|cond(yle)?",
    "ankle": "ankle|ank?|mall?(eol(us|e|i))?",
    "shoulder": "shoulder|shou?(ld)?|shldr|shl?d",
    "elbow": "elbow|elb?|hum(erus|eral)?epi(condyle)?",
    "wrist": "wrist|wri?|wrst",
}
_PLACES = {
    "centre": "jc|(joint)?cent(er|re)|joint|ctr|cen|mid",
    "lateral": "lat(eral)?|out(er|side)?|ext(erior)?|l|o",
    "medial": "med(ial)?|in(ner|side)?|int(erior)?|m|i",
}
_ABBREVIATIONS = {
    "hip centre": "hjc|fep|fem(ur|oral)?head",
    "knee centre": "kjc|feo?",
    "ankle centre": "ajc|tio?",
    "shoulder centre": "sjc|gh(jc?)?|clo?",
    "elbow centre": "ejc|huo?",
    "wrist centre": "wjc|rao?",
    "knee lateral": "lfc|lfe|fle|lek|le|lk|lcon|lepi|kneelatepicondyle|lat(eral)?con(dyle)?",
    "knee medial": "mfc|mfe|fme|mek|me|mk|mcon|mepi|kneemedepicondyle|med(ial)?con(dyle)?",
    "ankle lateral": "lm|fal|lma|la",
    "ankle medial": "mm|tam|mma|med|ma",
    "elbow lateral": "lel|hle|lhe|lee|ele|epl|ael|armlatepicondyle",
    "elbow medial": "mel|hme|mhe|mee|eme|iel|epm|armmedepicondyle",
    "wrist lateral": "wr[ar]|rsp|lw|rs|wts|(fa|wrist|styloid)?rad(ius|ial)?(styloid)?|wristthumb",
    "wrist medial": "wr[bu]|usp|mw|us|wps|(fa|wrist|styloid)?uln(a|ar)?(styloid)?|wristpinky",
}
# Matched in this order against a name in lower case, without its side, separators and a trailing number.
_SIDED = {
    **_WORDS,
    **{
        f"{joint} {place}": f"({where})({word})|({word})({where})|{_ABBREVIATIONS.get(f'{joint} {place}', word)}"
        for joint, word in _WORDS.items()
        for place, where in _PLACES.items()
    },
    # Both a knee and an elbow have these; `read_landmarks` decides.
    **{
        f"epicondyle {place}": f"({_PLACES[place]})epicon(dyle)?|epicon(dyle)?({_PLACES[place]})"
        for place in _PLACES
    },
    "kneecap": "pat(ella)?|kneecap",
    "olecranon": "olec(ran(on|e))?|aol",
    "acromion": "ac(r|ro|rom|romi[ou][nm])?(tip)?|sa[ej]|sat|caj|(shoulder|sho)top|top(shoulder|sho)",
    "shoulder skin": "[fbap]sho?|(shoulder|sho)(front|back|ant(erior)?|post?(erior)?|rear)|(front|back|rear)shoulder",
    "front waist": "asis?|ias|fwt|eias|(waist|hip|pelvis)(front|f)|(front|f)(waist|hip|pelvis)|sias"
    "|ant(erior)?sup(erior)?iliac(spine)?",
    "back waist": "psis?|ips|bwt|eips|(waist|hip|pelvis)(back|b)|(back|b)(waist|hip|pelvis)|sips"
    "|post(erior)?sup(erior)?iliac(spine)?",
    "side waist": "waist|mwt|ic|ilcr|(iliac)?crest|iliac",
    "trochanter": "(greater|great|g)?tro(c|ch|chanter)?|gtr?|ftc",
    "thigh": "(thigh|thi|th|upleg|upperleg|femur)[a-z]*|[fb]thi",
    "shank": "(shank|shin|shn|tibia|tib|tb|sk|calf|lowerleg|leg|fibula)[a-z]*|ttc|fax|tiap?|tiad",
    "heel": "heel[a-z]*|hee|hel|cal(c|caneus)?|fcc?|ca",
    "foot": "foot",
    "forefoot": r"[a-z]*(toe|foot|meta|ball)[a-z]*|[fsv]m[hb]?|mt[hpb]?|\dmt[hp]?|\dmeta?",
    "upper arm": "(upperarm|uarm|upa|ua|arm|bicep|tricep|humerus|hum|delt)[a-z]*",
    "forearm": "(forearm|farm|lowerarm|larm|fr[am])[a-z]*|fa(superior)?",
    "hand": "hand",
    "finger": "[a-z]*(hand|fin|thumb|index|pinky|palm)[a-z]*|thm|hm|hl",
    "ear": "ear|auricularis",
    "skull": "[fb]hd|head[a-z]*|(front|back|fore|f|b)head|temple|[ap]h",
    "eye": "eye[a-z]*|mouth",
    "chest": "back|bak|(clav|collar|scap|offset|chest)[a-z]*",
}
_CENTRAL = {
    "pelvis": "pelvis(origin|cent(er|re))?|pelo?|(mid|c)?hips?|hips?(cent(er|re)|origin)|spinebase",
    "root": "root|waist|torso|cog",
    "sacrum": "sac(r|rum|ral)?|midpsis?|v?bwt|waistc?back",
    "head": "head(cent(er|re))?|hedo?|skull(base)?",
    "skull": "head[a-z]*|(top(of)?|front|rear|back(of)?|fore|[tfb])head|ariel|sgl|glabella|vertex",
    "nose": "nose",
    "chest": r"(neck|chest|stern|spine|thora|clav|back|xiph|xyph)[a-z]*|strn|sjn|sxs|[ctl]v?(?=\d)",
}
_PATTERNS = {
    sided: re.compile("|".join(rf"(?P<{name.replace(' ', '_')}>{form})\d*" for name, form in forms.items()))
    for sided, forms in ((True, _SIDED), (False, _CENTRAL))
}
_CLUSTERS = {"thigh", "shank", "forefoot", "upper arm", "forearm", "finger", "skull", "eye", "shoulder skin"}
SKIN = {"front waist", "back waist", "trochanter", "acromion"} | {
    f"{joint} {place}" for joint in JOINTS for place in _PLACES
}
"""Landmarks that only a marker set has."""

# A term is a landmark on the joint's own side, on the `other` side or on `both`; or a joint already `@found`.
# The first recipe whose terms all exist is used.
_PAIRED: list[Recipe] = [
    {"{} centre": 1},
    {"{} lateral": 0.5, "{} medial": 0.5},
    {"{}": 0.5, "{} medial": 0.5},
    {"{}": 1},
]
_ONE_SIDE: list[Recipe] = [{"{} lateral": 1}, {"{} medial": 1}]
# The hip lies behind, inside and below the front of the pelvis. The trunk's line says which way is down.
_BELOW = {"both @shoulder": -0.15}
RECIPES: dict[str, list[Recipe]] = {
    "shoulder": [{"shoulder centre": 1}, {"shoulder": 1}, {"acromion": 1}, {"shoulder skin": 1}, *_ONE_SIDE],
    "wrist": [*_PAIRED, *_ONE_SIDE, {"hand": 1}, {"finger": 0.7, "forearm": 0.3}, {"finger": 1}],
    "elbow": [*_PAIRED, *_ONE_SIDE, {"olecranon": 1}, {"upper arm": 0.5, "forearm": 0.5}],
    "knee": [*_PAIRED, *_ONE_SIDE, {"kneecap": 1}, {"thigh": 0.45, "shank": 0.55}],
    "ankle": [*_PAIRED, *_ONE_SIDE, {"foot": 1}, {"heel": 0.6, "forefoot": 0.25, "@knee": 0.15}, {"heel": 1}],
    "hip": [
        {"hip centre": 1},
        {"hip": 1},
        {"front waist": 0.8, "other front waist": 0.08, "both back waist": 0.27} | _BELOW,
        {"front waist": 0.8, "other front waist": 0.08, "sacrum": 0.27} | _BELOW,
        {"trochanter": 0.77, "other trochanter": 0.23},
        {"hip lateral": 0.77, "other hip lateral": 0.23},
        {"side waist": 0.9, "other side waist": 0.25} | _BELOW,
        {"front waist": 0.93, "other front waist": 0.22} | _BELOW,
        {"back waist": 1.3, "other back waist": -0.15} | _BELOW,
        {"front waist": 0.63, "other front waist": 0.01, "both back waist": 0.22, "both @knee": 0.14},
        {"front waist": 0.63, "other front waist": 0.01, "sacrum": 0.22, "both @knee": 0.14},
        # Plug-in Gait's model outputs place the pelvis between the hips, which they leave out.
        {"pelvis": 1, "shoulder centre": 0.25, "other shoulder centre": -0.25},
        {"pelvis": 1, "knee centre": 0.3, "other knee centre": -0.3},
    ],
    "pelvis": [
        {"pelvis": 1},
        {"both front waist": 0.5, "both back waist": 0.5},
        {"both front waist": 0.5, "sacrum": 0.5},
        {"both @hip": 1},
        {"root": 1},
        {"sacrum": 1},
    ],
    "head": [
        {"head": 1},
        {"both ear": 1},
        {"both skull": 1},
        {"skull": 0.7, "both @shoulder": 0.3},
        {"nose": 1},
        {"both eye": 1},
        {"both @shoulder": 1.35, "both @hip": -0.35},
        {"skull": 1},
    ],
}
STAND_INS: dict[str, list[Recipe]] = {
    "shoulder": [{"@hip": 1.8, "other @hip": -0.2, "both @ankle": -0.6}],
    "wrist": [
        {"@elbow": 1.85, "@shoulder": -0.85},
        {"@shoulder": 0.25, "other @shoulder": -0.35, "@hip": 1.1},
    ],
    "elbow": [{"@shoulder": 0.5, "@wrist": 0.5}],
    "head": RECIPES["head"],
}
"""For gait labs' sets, with few markers on the arms or none: straight arms, on a trunk in line with the legs."""
RIDES_ON = {
    **{f"{joint}{place}": joint for joint in JOINTS for place in ("", " centre", " lateral", " medial")},
    **dict.fromkeys(["front waist", "back waist", "side waist", "trochanter", "sacrum", "pelvis"], "pelvis"),
    **dict.fromkeys(["head", "skull", "ear", "eye", "nose", "chest"], "head"),
    **dict.fromkeys(["upper arm", "acromion", "shoulder skin"], "shoulder"),
    **dict.fromkeys(["heel", "foot", "forefoot"], "ankle"),
    **{"kneecap": "knee", "olecranon": "elbow"},
    **{"thigh": "hip", "shank": "knee", "forearm": "elbow", "hand": "wrist", "finger": "wrist"},
}
"""The joint from which each landmark hangs when a body is posed."""


def read_landmarks(names: Sequence[str]) -> list[Landmark]:
    """Each name's side and landmark, which is "" if unknown.

    >>> read_landmarks(["Sam:LKNE", "Sam:RKNE", "V_R.Hip_JC", "WaistLFront", "WaistRFront", "box"])[1:4]
    [('right', 'knee'), ('right', 'hip centre'), ('left', 'front waist')]
    """
    found = [_landmark(side, "".join(words)) for side, words in plain_names(names)]
    joint = "elbow" if any(landmark.startswith("knee") for _, landmark in found) else "knee"
    return [(side, landmark.replace("epicondyle", joint)) for side, landmark in found]


def _landmark(side: Side | None, stem: str) -> Landmark:
    if match := _PATTERNS[side is not None].fullmatch(stem):
        return side, str(match.lastgroup).replace("_", " ")
    # A marker on one side only has no partner to confirm that its first letter is a side.
    if side is None and stem[:1] in ("l", "r") and len(stem) > 3:
        found = _landmark("left" if stem[0] == "l" else "right", stem[1:])
        return found if found[1] else (None, "")
    return side, ""


class Anatomy:
    """The usable points of one body by landmark, from which `complete` makes joints."""

    def __init__(self, names: Sequence[str], landmarks: Sequence[Landmark], usable: Collection[int]) -> None:
        self.points: dict[Landmark, list[int]] = defaultdict(list)
        for point in sorted(usable, key=lambda point: (len(names[point]), point)):
            self.points[landmarks[point]].append(point)

    def complete(
        self, found: dict[str, Weights], book: dict[str, list[Recipe]], single: bool = False
    ) -> None:
        """Add to `found` each joint that it lacks and one of the `book`'s recipes gives."""
        for part, recipes in book.items():
            sides: tuple[Side | None, ...] = ("left", "right") if part in JOINTS else (None,)
            for side in sides:
                name = f"{side}_{part}" if side else part
                if not found.get(name) and (weights := self._derive(side, part, recipes, found, single)):
                    found[name] = weights

    def _derive(
        self, side: Side | None, part: str, recipes: list[Recipe], found: dict[str, Weights], single: bool
    ) -> Weights:
        """The weights of the first recipe that can be followed, or none. With `single`, one point only."""
        # Beside a marker pair, a further point with the joint's plain name is the tracker's own centre.
        plain, lateral = (len(self.points[side, name]) for name in (part, f"{part} lateral"))
        if plain and plain + lateral > 1:
            recipes = [recipes[0], {part: 1}]
        for recipe in recipes:
            terms = [(self._term(side, term.format(part), found), share) for term, share in recipe.items()]
            weights: Weights = defaultdict(float)
            for points, share in terms:
                for point, weight in points.items():
                    weights[point] += share * weight
            if all(points for points, _ in terms) and not (single and len(weights) > 1):
                return dict(weights)
        return {}

    def _term(self, side: Side | None, term: str, found: dict[str, Weights]) -> Weights:
        where, _, rest = term.partition(" ")
        if where == "both":
            left, right = self._term("left", rest, found), self._term("right", rest, found)
            return {p: (left.get(p, 0) + right.get(p, 0)) / 2 for p in left | right} if left and right else {}
        if where == "other":
            return self._term("left" if side == "right" else "right", rest, found)
        if term.startswith("@"):
            return found.get(f"{side}_{term[1:]}", {})
        points = self.points[side, term] or (self.points[None, term] if term not in _SIDED else [])
        points = points if term in _CLUSTERS else points[:1]
        return {point: 1 / len(points) for point in points}
