"""Trees of several kinds for the tests."""

from hypothesis import strategies as st

from implicitmotion.data import Skeleton


def from_chains(*chains):
    """A skeleton from strings of joint names, each a chain that starts at a root or at a known joint."""
    parents = {}
    for chain in map(str.split, chains):
        for parent, joint in zip([None, *chain], chain, strict=False):
            parents.setdefault(joint, parent)
    names = list(parents)
    return Skeleton(names, [names.index(parent) if parent else -1 for parent in parents.values()])


HUMANOID = from_chains(
    "hips spine chest neck head",
    "chest l_shoulder l_elbow l_wrist",
    "chest r_shoulder r_elbow r_wrist",
    "hips l_knee l_ankle",
    "hips r_knee r_ankle",
)
HAND = from_chains("wrist thumb1 thumb2", *(f"wrist {f}1 {f}2 {f}3" for f in ("index", "middle", "ring")))
QUADRUPED = from_chains(
    "pelvis back withers neck skull jaw",
    "skull ear",
    "withers l_fore l_paw",
    "withers r_fore r_paw",
    "pelvis l_hind l_hock",
    "pelvis r_hind r_hock",
    "pelvis tail1 tail2",
)
MARKERS = from_chains("a", "b", "c")


@st.composite
def forests(draw):
    """Any tree or trees, with the joints in any order."""
    count = draw(st.integers(1, 14))
    parents = [draw(st.integers(-1, joint - 1)) for joint in range(count)]
    order = draw(st.permutations(range(count)))
    return Skeleton(
        [f"joint{joint}" for joint in order],
        [order.index(parents[joint]) if parents[joint] >= 0 else -1 for joint in order],
    )
