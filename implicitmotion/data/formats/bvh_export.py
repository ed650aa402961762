"""Writing BVH files, on the motion's own hierarchy if it came from one."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from implicitmotion.data.formats.bvh import BvhSource
from implicitmotion.data.formats.bvh_rotations import recover_channels
from implicitmotion.data.formats.markers import distinct
from implicitmotion.data.motion import Motion
from implicitmotion.data.skeleton import Skeleton

_POSITION, _ROTATION = ("Xposition", "Yposition", "Zposition"), ("Zrotation", "Xrotation", "Yrotation")
_RIGID = 1e-3  # of the body's radius: a joint that strays further from its offset gets position channels


def write_bvh(motion: Motion, path: Path) -> None:
    """Write `motion` as joint rotations.

    A motion read from BVH, or forecast from one, keeps that file's joints, offsets and channels. Any other
    gets its first frame as the rest pose, and position channels for the joints that rotations cannot place.
    """
    if not len(motion) or motion.gaps.any():
        names = [motion.skeleton.names[joint] for joint in motion.gaps.any(0).nonzero()[:5, 0]]
        problem = f"has gaps in {', '.join(names)}" if names else "has no frames"
        raise ValueError(
            f"BVH needs a whole pose in every frame, but the motion {problem}. Write .npz or .csv."
        )
    positions = motion.positions.detach().cpu()
    rig = motion.source
    if not isinstance(rig, BvhSource) or rig.skeleton != motion.skeleton:
        rig = _invent_rig(motion.skeleton, positions.double().numpy())
    elif not torch.equal(rig.positions(), positions.float()):
        rig = replace(rig, values=recover_channels(rig, positions.double().numpy()))
    header = ["HIERARCHY", *_hierarchy(rig), "MOTION", f"Frames: {len(motion)}"]
    header.append(f"Frame Time: {1 / motion.fps:.9f}")
    np.savetxt(path, rig.values, fmt="%.6f", header="\n".join(header), comments="", encoding="utf-8")


def _hierarchy(rig: BvhSource) -> Iterator[str]:
    """The lines of a rig whose joints are in depth-first order."""
    depths = rig.skeleton.depths
    for joint, (depth, next_depth) in enumerate(zip(depths, [*depths[1:], 0], strict=True)):
        indent, channels = "\t" * depth, rig.channels[joint]
        opening = f"{'JOINT' if depth else 'ROOT'} {rig.skeleton.names[joint]}"
        yield indent + ("End Site" if rig.end_sites[joint] else opening)
        yield indent + "{"
        yield indent + "\tOFFSET {:.6f} {:.6f} {:.6f}".format(*rig.offsets[joint])
        if channels or not rig.end_sites[joint]:
            yield indent + " ".join(["\tCHANNELS", str(len(channels)), *channels])
        yield from ("\t" * level + "}" for level in range(depth, next_depth - 1, -1))


def _invent_rig(skeleton: Skeleton, positions: np.ndarray) -> BvhSource:
    """A rig, with its values, that reproduces (T, J, 3) positions."""
    radius = np.linalg.norm(positions - positions.mean(1, keepdims=True), axis=-1).mean()
    skeleton, positions = _single_tree(skeleton, positions)
    offsets = positions[0] - positions[0, list(skeleton.parents)]
    offsets[0] = 0
    free = BvhSource(
        skeleton,
        offsets,
        (_POSITION + _ROTATION,) * len(skeleton),
        (False,) * len(skeleton),
        np.hstack([offsets, np.zeros_like(offsets)]).reshape(1, -1),
    )
    values = recover_channels(free, positions).reshape(len(positions), -1, 6)
    slides = np.abs(values[..., :3] - offsets).max((0, 2)) > _RIGID * radius
    slides[0] = True

    # Every branch must finish in an End Site. A rigid leaf named as our reader names them is one already.
    rows: list[tuple[str, int, np.ndarray, tuple[str, ...]]] = []
    row_of = {-1: -1}
    for joint, (name, parent) in enumerate(zip(skeleton.names, skeleton.parents, strict=True)):
        is_leaf, row_of[joint] = not skeleton.children[joint], len(rows)
        is_end = is_leaf and not slides[joint] and name == f"{skeleton.names[parent]}_end"
        channels = () if is_end else _POSITION + _ROTATION if slides[joint] else _ROTATION
        rows.append((name, row_of[parent], offsets[joint], channels))
        if is_leaf and not is_end:
            rows.append((f"{name}_end", row_of[joint], offsets[joint] / 10, ()))
    names, parents, all_offsets, all_channels = zip(*rows, strict=True)
    kept = [values[:, joint, 6 - len(all_channels[row_of[joint]]) :] for joint in range(len(skeleton))]
    # Other readers end a name at a space.
    names = tuple(distinct([re.sub(r"[\s{}]", "_", name) or "joint" for name in names]))
    end_sites = tuple(not channels for channels in all_channels)
    return BvhSource(
        Skeleton(names, parents), np.array(all_offsets), all_channels, end_sites, np.hstack(kept)
    )


def _single_tree(skeleton: Skeleton, positions: np.ndarray) -> tuple[Skeleton, np.ndarray]:
    """The joints in depth-first order, under a new root at their centre if they had several."""
    if skeleton.parents.count(-1) > 1:
        parents = [len(skeleton) if parent < 0 else parent for parent in skeleton.parents]
        skeleton = Skeleton(distinct([*skeleton.names, "centre"]), [*parents, -1])
        positions = np.concatenate([positions, positions.mean(1, keepdims=True)], 1)
    order, waiting = [], [skeleton.order[0]]
    while waiting:
        order.append(waiting.pop())
        waiting.extend(reversed(skeleton.children[order[-1]]))
    return skeleton.subset(order), positions[:, order]
