"""The order in which a skeleton's joints are decoded."""

from typing import Literal, get_args

from implicitmotion.data import Skeleton

StageOrder = Literal["outward", "inward", "together"]


def skeleton_stages(skeleton: Skeleton, order: StageOrder = "outward") -> tuple[tuple[int, ...], ...]:
    """The joints of each stage: the roots and the torso first, then one bone further out each time.

    The rule is ours and reads only the tree, so it suits a hand or a quadruped as well as a person.
    `"inward"` reverses the stages and `"together"` merges them into one.

    >>> names = ["hips", "chest", "head", "left arm", "left hand", "right arm", "right hand", "leg"]
    >>> skeleton_stages(Skeleton(names, [-1, 0, 1, 1, 3, 1, 5, 0]))
    ((0, 1), (2, 3, 5, 7), (4, 6))
    """
    if order not in get_args(StageOrder):
        raise ValueError(f"order must be one of {', '.join(get_args(StageOrder))}; got {order!r}")
    joints = range(len(skeleton))
    if order == "together":
        return (tuple(joints),)
    stages = []
    stage = _torso(skeleton)
    remaining = set(joints)
    while stage:
        stages.append(tuple(sorted(stage)))
        remaining -= stage
        stage = {joint for joint in remaining if skeleton.parents[joint] in stage}
    return tuple(stages if order == "outward" else reversed(stages))


def _torso(skeleton: Skeleton) -> set[int]:
    """Each root, and its trunk as far as the last fork.

    The trunk follows the branch that carries the most joints. It ends where branches tie, as paired
    limbs do, or where it would leave most of the tree behind, as a finger would.
    """
    joints = range(len(skeleton))
    children: dict[int, list[int]] = {joint: [] for joint in (-1, *joints)}
    carried = dict.fromkeys(children, 1)
    for joint in sorted(joints, key=skeleton.depths.__getitem__, reverse=True):
        children[skeleton.parents[joint]].append(joint)
        carried[skeleton.parents[joint]] += carried[joint]

    torso = set(children[-1])
    for root in children[-1]:
        trunk = [root]
        while branches := sorted(children[trunk[-1]], key=carried.__getitem__, reverse=True):
            if len(branches) > 1:
                torso.update(trunk)
                if carried[branches[0]] == carried[branches[1]]:
                    break
            if 3 * carried[branches[0]] < carried[root]:
                break
            trunk.append(branches[0])
    return torso
