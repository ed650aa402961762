"""What the formats of bare positions share: gaps, units and names."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from implicitmotion.data.formats.limits import check_size
from implicitmotion.data.formats.text import Lines
from implicitmotion.data.motion import MILLIMETRES, Motion
from implicitmotion.data.skeleton import Skeleton

_UNITS = {"inch": "in", "inches": "in", "foot": "ft", "feet": "ft"} | {
    f"{prefix}{word}": short
    for prefix, short in {"milli": "mm", "centi": "cm", "deci": "dm", "": "m"}.items()
    for word in ("metre", "metres", "meter", "meters")
}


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


def spread_frames(lines: Lines, positions: np.ndarray, numbers: np.ndarray, places: np.ndarray) -> np.ndarray:
    """Put each row, read from line `places`, at its frame number, so that dropped rows become gaps.

    Numbers may rise in any regular step, as they do in a file that was thinned.
    """
    steps = np.diff(numbers)
    if len(wrong := np.flatnonzero(~(steps >= 1) | (steps % 1 != 0))):
        before, after = numbers[wrong[0] : wrong[0] + 2]
        cause = f"frame {after:g} follows frame {before:g}; expected rising whole numbers."
        raise lines.error(cause, int(places[wrong[0] + 1]))
    if (steps == steps[:1]).all():
        return positions
    check_size(lines.path, int(steps.sum() / steps.min()) + 1, positions.shape[1], lines.number)
    rows = np.concatenate([[0], np.cumsum(np.rint(steps / steps.min()))]).astype(np.int64)
    spread = np.full((rows[-1] + 1, *positions.shape[1:]), np.nan, positions.dtype)
    spread[rows] = positions
    return spread


def marker_motion(positions: np.ndarray, fps: float, names: Sequence[str], units: str | None) -> Motion:
    """Unconnected markers (T, J, 3). A sample that lacks a coordinate, or was lost to zero, is a gap."""
    positions[np.isnan(positions).any(-1)] = np.nan
    at_origin = np.logical_not(positions.any(-1))
    for marker in np.flatnonzero(at_origin.any(0)):
        if _jumps_to_origin(positions[:, marker], at_origin[:, marker]):
            positions[at_origin[:, marker], marker] = np.nan
    return Motion(positions, fps, Skeleton(distinct(names), [-1] * len(names)), units)


def _jumps_to_origin(track: np.ndarray, at_origin: np.ndarray) -> bool:
    """Many systems write a lost marker as (0, 0, 0). One really there stays, or moves off smoothly."""
    steps = np.linalg.norm(np.diff(track.astype(np.float64), axis=0), axis=-1)
    known = np.isfinite(steps)
    crossing = steps[known & (at_origin[1:] != at_origin[:-1])]
    ordinary = steps[known & ~at_origin[1:] & ~at_origin[:-1]]
    return bool(len(crossing) and len(ordinary) and np.median(crossing) > 3 * np.quantile(ordinary, 0.9))
