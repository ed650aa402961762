"""A humanoid rig reduced to the few rigid links that fourteen joints can steer."""

from collections.abc import Sequence
from typing import NamedTuple

from implicitmotion.data.rigs.chains import lineage
from implicitmotion.data.rigs.humanoid import ANKLES, HIPS, HUMANOID
from implicitmotion.data.skeleton import Skeleton

LOWER_BODY, UPPER_BODY, WORLD = range(3)


class Attachment(NamedTuple):
    """A joint's offset from key joint `anchor` turns with `frame`, then swings with `link`."""

    anchor: int
    frame: int
    link: int


class Links(NamedTuple):
    """Link k ends at joint `keys[k]`. Link 0 has no length: it ends at the matched joints' common root."""

    keys: list[int]
    steerable: list[bool]
    paths: list[list[bool]]
    """`paths[k][m]`: whether link m lies between the top and key joint k."""
    attachments: list[Attachment]
    """One for each of the rig's joints."""
    strays: list[int]
    """The joints of other trees, which no link moves."""


def find_links(skeleton: Skeleton, matched: Sequence[int]) -> Links:
    """Cut the rig into links at its matched joints, where it forks and just after each fork.

    Twist joints thus stay inside their limb, and the bones that leave a fork turn together, as they must
    in an animation tool.
    """
    tree = _connected(skeleton, matched)
    lines = [lineage(tree, joint) for joint in matched]
    above = set.intersection(*map(set, lines))
    top = max(above, key=tree.depths.__getitem__)
    core = set().union(*lines) - above | {top}
    onward = {joint: [child for child in tree.children[joint] if child in core] for joint in core}
    forks = {joint for joint in core if len(onward[joint]) > 1}
    is_key = {top, *matched, *forks}.union(*(onward[fork] for fork in forks))
    keys = [joint for joint in tree.order if joint in is_key]
    legs = {joint for ankle in ANKLES for joint in lines[ankle]}
    free = set(matched) - {matched[hip] for hip in HIPS}
    steerable = [key != top and (tree.parents[key] not in forks or key in free) for key in keys]

    def link_of(joint: int) -> int:
        while joint not in is_key:
            joint = onward[joint][0]
        return keys.index(joint)

    attachments = [Attachment(0, WORLD, 0)] * len(tree)
    for joint in tree.order:
        parent = tree.parents[joint]
        if parent in core:
            # What hangs from a joint moves with the bone that leaves it, or else the one that ends there.
            leader = joint if joint in core else next(iter(onward[parent]), parent)
            link = 0 if parent in forks and joint not in core else link_of(leader)
            anchor = keys.index(parent) if parent in is_key else attachments[parent].anchor
            attachments[joint] = Attachment(anchor, LOWER_BODY if parent in legs else UPPER_BODY, link)
        elif parent >= 0:
            attachments[joint] = attachments[parent]
    paths = [[other in line for other in keys] for line in (lineage(tree, key) for key in keys)]
    strays = [joint for joint in range(len(tree)) if lineage(tree, joint)[-1] not in above]
    return Links(keys, steerable, paths, attachments, strays)


def _connected(skeleton: Skeleton, matched: Sequence[int]) -> Skeleton:
    """The rig, or if its tree does not join the matched joints into limbs, the rig with HUMANOID's bones."""
    lines = [lineage(skeleton, joint) for joint in matched]
    limbs = all(
        matched[parent] in line for line, parent in zip(lines, HUMANOID.parents, strict=True) if parent > 0
    )
    if limbs and len({line[-1] for line in lines}) == 1:
        return skeleton
    parents = list(skeleton.parents)
    for joint, parent in zip(matched, HUMANOID.parents, strict=True):
        parents[joint] = matched[parent] if parent >= 0 else -1
    return Skeleton(skeleton.names, parents)
