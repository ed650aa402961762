"""What every picture of a forecast shows: three tracks of one body, upright over a floor."""

from dataclasses import dataclass

import numpy as np

from implicitmotion.data import Motion, Skeleton
from implicitmotion.data.rigs import match_humanoid
from implicitmotion.data.rigs.humanoid import ANKLES, HEAD, HIPS, KNEES, SHOULDERS
from implicitmotion.data.rigs.matching import lineage

# From Okabe and Ito's palette, which colour-blind readers can tell apart.
COLOURS = {"observed": "#0072b2", "truth": "#8f979f", "forecast": "#d55e00"}
FLOOR_COLOUR = "#dde1e5"


@dataclass(frozen=True)
class Scene:
    """Tracks (T, J, 3) on one clock, NaN without a pose. Z is up, the floor at 0 and the body 1 tall."""

    title: str
    names: tuple[str, ...]
    bones: np.ndarray
    """(N, 2) joint indices."""
    times: np.ndarray
    """(T,) seconds after the last observed frame."""
    tracks: dict[str, np.ndarray]
    low: np.ndarray
    high: np.ndarray
    """Opposite corners of a box around the floor and every pose."""

    def floor(self) -> np.ndarray:
        """(N, 2, 3) ends of the lines of a grid under the motion."""
        xs, ys = (
            np.linspace(a, b, 1 + round((b - a) * 4))
            for a, b in zip(self.low[:2], self.high[:2], strict=True)
        )
        along_y = [[(x, ys[0], 0), (x, ys[-1], 0)] for x in xs[:: 1 + len(xs) // 50]]
        along_x = [[(xs[0], y, 0), (xs[-1], y, 0)] for y in ys[:: 1 + len(ys) // 50]]
        return np.array(along_y + along_x)


def stage(observed: Motion, forecast: Motion, truth: Motion | None, title: str) -> Scene:
    """Put the tracks on one clock and turn them so that the body stands up and travels along X."""
    motions = {"observed": observed, "truth": truth, "forecast": forecast}
    given = {name: motion for name, motion in motions.items() if motion is not None and len(motion)}
    if observed.gaps.all() or not len(forecast):
        raise ValueError(
            "There is nothing to draw: expected at least one observed pose and one forecast frame."
        )
    for name, motion in given.items():
        if (motion.skeleton, motion.fps) != (observed.skeleton, observed.fps):
            raise ValueError(
                f"The {name} has {len(motion.skeleton)} joints at {motion.fps:g} Hz; expected the observed "
                f"motion's skeleton ({len(observed.skeleton)} joints) and rate ({observed.fps:g} Hz)."
            )
    past, skeleton = len(observed), observed.skeleton
    tracks = np.full((len(given), past + len(forecast), len(skeleton), 3), np.nan)
    for track, (name, motion) in zip(tracks, given.items(), strict=True):
        positions = motion.positions.detach().cpu().double().numpy()
        if name == "observed":
            track[:past] = positions
        else:
            track[past : past + len(motion)] = positions[: len(forecast)]
    tracks[~np.isfinite(tracks).all(-1)] = np.nan

    body = _find_body(skeleton)
    shown = _shown_joints(skeleton, body)
    turned = tracks @ _upright_axes(tracks[0, :past], body).T
    tracks, skeleton = turned[:, :, shown], skeleton.subset(shown)
    poses = tracks[np.isfinite(tracks).any((2, 3))]
    height = np.median((np.nanmax(poses, 1) - np.nanmin(poses, 1)).max(1)) or 1.0
    tracks = (tracks - np.nanmin(poses, (0, 1))) / height
    high = np.ceil(np.nanmax(tracks, (0, 1, 2)) * 4 + [0.6, 0.6, 0.1]) / 4
    bones = np.array([(parent, joint) for joint, parent in enumerate(skeleton.parents) if parent >= 0], int)
    return Scene(
        title,
        skeleton.names,
        bones.reshape(-1, 2),
        np.arange(1 - past, 1 + len(forecast)) / observed.fps,
        dict(zip(given, tracks, strict=True)),
        np.array([-0.25, -0.25, 0]),
        high,
    )


def _find_body(skeleton: Skeleton) -> list[int] | None:
    try:
        return match_humanoid(skeleton)
    except ValueError:
        return None


def _shown_joints(skeleton: Skeleton, body: list[int] | None) -> list[int]:
    """All but the helpers above the body, which may lie anywhere in the room."""
    lines = [lineage(skeleton, joint) for joint in range(len(skeleton))]
    shared = set.intersection(*(set(lines[joint]) for joint in body)) if body else set()
    top = max(shared, key=skeleton.depths.__getitem__, default=None)
    return [joint for joint, line in enumerate(lines) if top is None or top in line]


def _upright_axes(observed: np.ndarray, body: list[int] | None) -> np.ndarray:
    """A rotation's rows: along the motion, across it and up. Up is one of the file's axes."""
    centres = np.ma.masked_invalid(observed).mean(1).compressed().reshape(-1, 3)
    pose = np.ma.masked_invalid(observed).mean(0).filled(np.nan)
    if body and np.isfinite(pose[body]).all():
        joints = pose[body]
        up = joints[[HEAD, *SHOULDERS, *HIPS]].mean(0) - joints[KNEES + ANKLES].mean(0)
        across = joints[HIPS[0]] - joints[HIPS[1]]
    else:
        # With no anatomy to go by, a body is taller than it is wide or deep, and files are Y-up or Z-up.
        up, across = np.nanstd(pose, 0) * [0, 1, 1] + [0, 1e-12, 0], np.zeros(3)
    axis = np.abs(up).argmax()
    up = np.eye(3)[axis] * np.copysign(1, up[axis])
    # A body that goes nowhere is turned by the way it faces.
    ahead = centres[-1] - centres[0] + np.cross(across, up) + 1e-12 * np.roll(up, -1)
    ahead[axis] = 0
    ahead /= np.linalg.norm(ahead)
    return np.array([ahead, np.cross(up, ahead), up])
