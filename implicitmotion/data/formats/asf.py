"""Acclaim skeleton (ASF) files, version 1.10."""

import re
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from implicitmotion.data.formats.euler import euler_rotations
from implicitmotion.data.formats.limits import check_depth, check_size
from implicitmotion.data.formats.text import Lines, open_lines, quote
from implicitmotion.data.skeleton import Skeleton

_DOFS = {"tx", "ty", "tz", "rx", "ry", "rz", "l"}


@dataclass(frozen=True, eq=False)
class Asf:
    """The root and the bones: their channels, (J, 3) directions, (J,) lengths and (J, 3, 3) axes at rest."""

    path: Path
    skeleton: Skeleton
    dofs: tuple[tuple[str, ...], ...]
    directions: np.ndarray
    lengths: np.ndarray
    axes: np.ndarray
    root_position: np.ndarray
    root_orientation: np.ndarray
    degrees: bool


@dataclass
class _Bone:
    line: int
    name: str = ""
    parent: str | None = None
    dofs: tuple[str, ...] = ()
    axis_order: str = "xyz"
    numbers: dict[str, list[float]] = field(default_factory=dict)


def read_asf(path: Path) -> Asf:
    """Read a skeleton. Names match in any case; joint limits and masses are ignored."""
    bones = [_Bone(1, "root", numbers={"direction": [0, 0, 0], "length": [0]})]
    by_name: dict[str, _Bone] = {}
    section, degrees = "", True
    with open_lines(path) as lines:
        for line in lines:
            if not (words := re.findall(r"[^\s(),]+", line.partition("#")[0])):
                continue
            keyword = words[0].lower()
            if keyword.startswith(":"):
                section = keyword
                if section == ":hierarchy":
                    by_name = _index(lines, bones)
            elif section == ":units" and keyword == "angle":
                degrees = not words[-1].lower().startswith("rad")
            elif section == ":root":
                _read_property(lines, bones[0], keyword, words[1:])
            elif section == ":bonedata" and keyword == "begin":
                bones.append(_Bone(lines.number))
                check_size(path, 0, len(bones), lines.number)
            elif section == ":bonedata" and len(bones) > 1:
                _read_property(lines, bones[-1], keyword, words[1:])
            elif section == ":hierarchy" and keyword not in ("begin", "end"):
                _attach(lines, by_name, words)
        if not by_name:
            raise lines.error("the file ends without a :hierarchy section; it is truncated or no ASF file.")
        return _assemble(lines, bones, degrees)


def _read_property(lines: Lines, bone: _Bone, keyword: str, words: list[str]) -> None:
    if keyword == "axis" and words and words[-1].isalpha():
        bone.axis_order = words.pop().lower()
        if sorted(bone.axis_order) != list("xyz"):
            raise lines.error(f"expected an order of axes such as XYZ, found {quote(bone.axis_order)}.")
        if not words:
            return
    if keyword == "name":
        bone.name = lines.to_name(" ".join(words))
    elif keyword in ("dof", "order"):
        bone.dofs = tuple(word.lower() for word in words)
        if len(_DOFS.intersection(bone.dofs)) < len(bone.dofs):
            raise lines.error(
                f"expected different channels out of {sorted(_DOFS)}, found {quote(str(words))}."
            )
    elif keyword in ("direction", "length", "axis", "position", "orientation"):
        count = 1 if keyword == "length" else 3
        if len(words) != count:
            raise lines.error(f"expected {count} number(s) after {keyword}, found {len(words)}.")
        bone.numbers[keyword] = [lines.to_float(word, keyword) for word in words]


def _index(lines: Lines, bones: list[_Bone]) -> dict[str, _Bone]:
    by_name: dict[str, _Bone] = {}
    for bone in bones:
        if not bone.name or not bone.numbers.keys() >= {"direction", "length"}:
            raise lines.error("expected a name, a direction and a length for this bone.", bone.line)
        if by_name.setdefault(bone.name.lower(), bone) is not bone:
            raise lines.error(f"a second bone is called {quote(bone.name)}.", bone.line)
    return by_name


def _attach(lines: Lines, by_name: dict[str, _Bone], names: list[str]) -> None:
    if unknown := [name for name in names if name.lower() not in by_name]:
        raise lines.error(f"bone {quote(unknown[0])} is not in :bonedata.")
    parent, *children = (by_name[name.lower()] for name in names)
    for child in children:
        if child.parent is not None or child.name == "root":
            raise lines.error(f"bone {quote(child.name)} already has its place in the hierarchy.")
        child.parent = parent.name


def _assemble(lines: Lines, bones: list[_Bone], degrees: bool) -> Asf:
    root = bones[0]
    if loose := [bone.name for bone in bones[1:] if bone.parent is None]:
        raise lines.error(f"bone {quote(loose[0])} has no parent in :hierarchy; the file seems truncated.")
    place = {bone.name: index for index, bone in enumerate(bones)}
    try:
        skeleton = Skeleton(place, [place.get(bone.parent or "", -1) for bone in bones])
    except ValueError as error:
        raise lines.error(str(error)) from error
    check_depth(lines.path, max(skeleton.depths), lines.number)

    # The angles are always listed as x, y, z; the order says which is applied first.
    angles = np.array(
        [bone.numbers.get("orientation" if bone is root else "axis", [0.0] * 3) for bone in bones]
    )
    orders = [
        (bone.axis_order, [3 * index + "xyz".index(axis) for axis in bone.axis_order])
        for index, bone in enumerate(bones)
    ]
    (axes,) = euler_rotations((angles if degrees else np.degrees(angles)).reshape(1, -1), orders)
    return Asf(
        lines.path,
        skeleton,
        tuple(bone.dofs for bone in bones),
        np.array([bone.numbers["direction"] for bone in bones], float),
        np.array([bone.numbers["length"][0] for bone in bones], float),
        np.concatenate([np.eye(3)[None], axes[1:]]),
        np.array(root.numbers.get("position", [0.0] * 3)),
        axes[0],
        degrees,
    )
