"""What the formats of bare positions share: gaps, units and names."""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np

from implicitmotion.data.motion import MILLIMETRES, Motion
from implicitmotion.data.rigs.landmarks import read_landmarks
from implicitmotion.data.skeleton import Skeleton

_UNITS = {"inch": "in", "inches": "in", "foot": "ft", "feet": "ft"} | {
    f"{prefix}{word}": short
    for prefix, short in {"milli": "mm", "centi": "cm", "deci": "dm", "": "m"}.items()
    for word in ("metre", "metres", "meter", "meters")
}
_ORIGIN = re.compile(r"origin|global|world|root|reference", re.IGNORECASE)


def spell_units(units: str) -> str | None:
    """A unit's short name, such as "mm" for "Millimeters"; None for no unit."""
    units = units.strip("\0 ")
    return units.lower() if units.lower() in MILLIMETRES else _UNITS.get(units.lower(), units or None)


def distinct(names: Sequence[str]) -> list[str]:
    """The names, with `_2`, `_3` and so on after those that repeat."""
    taken, seen, result = set(names), Counter[str](), []
    for name in names:
        seen[name] += 1
        unique = name
        while seen[name] > 1 and (unique := f"{name}_{seen[name]}") in taken:
            seen[name] += 1
        taken.add(unique)
        result.append(unique)
    return result


def mark_gaps(positions: np.ndarray, names: Sequence[str]) -> np.ndarray:
    """Make NaN, in place, each sample of (T, J, 3) that lacks a coordinate or was lost to (0, 0, 0)."""
    x, y, z = positions.transpose(2, 0, 1)
    if (lacking := ~np.isfinite(x + y + z)).any():
        positions[lacking] = np.nan
    at_origin = x == 0
    if not at_origin.any():
        return positions
    at_origin &= (y == 0) & (z == 0)
    always = (at_origin | lacking).all(0)
    empty = (at_origin | lacking).all(1) & ((~always).sum() > 2)
    if always.any():
        distance = _distance_to_origin(positions[:: 1 + len(positions) // 100, ~always])
        landmarks = read_landmarks(names)
    for marker in np.flatnonzero(at_origin.any(0)).tolist():
        if always[marker]:
            # Data that is centred on a joint keeps it at the origin. A standing body's feet are 1.5 away.
            lost = distance > (1 if landmarks[marker][1] else 2) and not _ORIGIN.search(names[marker])
        else:
            lost = _jumps_to_origin(positions[:, marker], at_origin[:, marker])
        positions[at_origin[:, marker] if lost else empty, marker] = np.nan
    return positions


def marker_motion(positions: np.ndarray, fps: float, names: Sequence[str], units: str | None) -> Motion:
    """Unconnected markers (T, J, 3)."""
    return Motion(positions, fps, Skeleton(distinct(names), [-1] * len(names)), units)


def _distance_to_origin(positions: np.ndarray) -> float:
    """The furthest that the body's centre gets from the origin, in the body's mean radii."""
    points = np.ma.masked_invalid(positions.astype(np.float64))
    if not points.count():
        return 0.0
    centre = points.mean(1, keepdims=True)
    radius = np.ma.sqrt(((points - centre) ** 2).sum(-1)).mean()
    return float(np.ma.sqrt((centre**2).sum(-1)).max() / max(radius, 1e-30))


def _jumps_to_origin(track: np.ndarray, at_origin: np.ndarray) -> bool:
    """Many systems write a lost marker as (0, 0, 0). One really there stays, or moves off smoothly."""
    steps = np.linalg.norm(np.diff(track.astype(np.float64), axis=0), axis=-1)
    known = np.isfinite(steps)
    crossing = steps[known & (at_origin[1:] != at_origin[:-1])]
    ordinary = steps[known & ~at_origin[1:] & ~at_origin[:-1]]
    return bool(len(crossing) and len(ordinary) and np.median(crossing) > 3 * np.quantile(ordinary, 0.9))
