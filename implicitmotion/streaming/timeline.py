"""Frames that come at uneven times or out of order, read back at an even rate."""

import numpy as np

LONGEST_GAP = 0.25
"""Seconds. A joint that is unseen for longer is not interpolated."""
_SAME_MOMENT = 0.05  # In frames. Trackers round their timestamps.


class Timeline:
    """One person's latest frames in order of time, starting from an even `history` that ends at `now`.

    Attributes:
        now: the latest frame's time, in seconds.
    """

    def __init__(self, history: np.ndarray, now: float, fps: float) -> None:
        self.offsets = np.arange(1 - len(history), 1) / fps
        self.tolerance, self.longest = _SAME_MOMENT / fps, max(LONGEST_GAP, 1.5 / fps)
        self.times, self.frames, self.now, self._too_late = now + self.offsets, history, now, 0

    def clear(self) -> None:
        """Forget every frame. The next may be on any clock."""
        self.times, self.frames = self.times[:0], self.frames[:0]

    def add(self, times: np.ndarray, frames: np.ndarray) -> bool:
        """Put frames `(n, J, 3)` in their places, over any of the same time. False if one was too old."""
        all_used = True
        for time, frame in zip(times, frames, strict=True):
            self._too_late = self._too_late + 1 if time < self.now + self.offsets[0] - self.longest else 0
            if self._too_late >= len(self.offsets):
                # So many in a row are not late: the clock was set back, or one timestamp was far ahead.
                self.clear()
            if self._too_late and len(self.times):
                all_used = False
                continue
            self.now, self._too_late = max(self.now, time) if len(self.times) else time, 0
            needed = self.times >= self.now + self.offsets[0] - 2 * self.longest
            needed &= np.abs(self.times - time) > self.tolerance / 10
            order = (moments := np.append(self.times[needed], time)).argsort()
            self.times, self.frames = (
                moments[order],
                np.concatenate([self.frames[needed], frame[None]])[order],
            )
        return all_used

    def history(self) -> np.ndarray:
        """`(past, J, 3)` ending at `now`, and NaN where a joint was not seen on both sides of a moment.

        Each joint follows a cubic Hermite curve through the frames that show it. Straight lines would put
        kinks in the accelerations that a model reads, and Lagrange's cubic overshoots between close frames.
        """
        count, joints = self.frames.shape[:2]
        # A frame of NaN at either end stands for "there is none".
        times = np.concatenate([[np.nan], self.times - self.now, [np.nan]])
        frames = np.full((count + 2, joints, 3), np.nan)
        frames[1:-1] = self.frames
        seen, rows, joint = np.isfinite(frames).all(2), np.arange(count + 2)[:, None], np.arange(joints)
        last_seen = np.maximum.accumulate(np.where(seen, rows, 0))
        next_seen = np.minimum.accumulate(np.where(seen, rows, count + 1)[::-1])[::-1]

        row = np.searchsorted(times[1:-1], self.offsets + self.tolerance, "right")
        b, c = last_seen[row], next_seen[row + 1]
        nodes = np.stack(
            [last_seen[np.maximum(b - 1, 0), joint], b, c, next_seen[np.minimum(c + 1, count + 1), joint]]
        )
        (t0, t1, t2, t3), (p0, p1, p2, p3) = times[nodes][..., None], frames[nodes, joint]
        span, since = t2 - t1, self.offsets[:, None, None] - t1
        secant = (p2 - p1) / span
        # How far the slope at each end departs from the secant. Next to an end, the curve is a parabola.
        first, second = (p2 - p0) / (t2 - t0) - secant, (p3 - p1) / (t3 - t1) - secant
        first, second = np.where(np.isnan(first), -second, first), np.where(np.isnan(second), -first, second)
        share = since / span
        curve = p1 + since * (secant + np.nan_to_num((1 - share) * ((1 - share) * first - share * second)))
        return np.where(since <= self.tolerance, p1, np.where(span <= self.longest, curve, np.nan))
