"""The small random test sets of the early papers, drawn as they drew them."""

from collections.abc import Sequence

import numpy as np

from implicitmotion.data.clips import Clip

_SEED = 1234567890
_HISTORY = 50  # the first papers observed 50 frames, so that is where every drawn forecast begins


def first_predicted_frames(clips: Sequence[Clip], protocol: str, per_action: int) -> list[list[int]]:
    """For each test clip of "cmu" or "h36m", the frames at which its drawn forecasts begin."""
    if protocol == "cmu":
        return [_draw([clip], per_action, low=0, margin=75)[0] for clip in clips]
    drawn: dict[str, list[int]] = {}
    for action in dict.fromkeys(clip.action for clip in clips):
        takes = [clip for clip in clips if clip.action == action]
        if len(takes) != 2:
            raise ValueError(
                f"Test set {per_action} draws from two takes of each action, but S5 has {len(takes)} of "
                f"{action}. Supply both, or use --test-set all."
            )
        frames = _draw(takes, per_action // 2, low=16, margin=150)
        drawn |= {take.name: found for take, found in zip(takes, frames, strict=True)}
    return [drawn[clip.name] for clip in clips]


def _draw(takes: Sequence[Clip], count: int, low: int, margin: int) -> list[list[int]]:
    """`count` draws from each take, taking turns at one new generator."""
    for take in takes:
        if len(take.motion) <= low + margin:
            raise ValueError(
                f"{take.name} has {len(take.motion)} frames, but this test set needs more than "
                f"{low + margin}. Use --test-set all."
            )
    generator = np.random.RandomState(_SEED)
    rounds = [[generator.randint(low, len(take.motion) - margin) for take in takes] for _ in range(count)]
    return [[draw + _HISTORY for draw in draws] for draws in zip(*rounds, strict=True)]
