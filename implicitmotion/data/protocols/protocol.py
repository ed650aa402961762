"""What a report scores, and how it labels it."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Protocol:
    """The rules of a score. Future frames count from 1.

    Attributes:
        description: one sentence for a report to state.
        past, future: the default lengths of a window's two parts.
        frames: the future frames that a table shows.
        mean_frames: the frames of the headline mean, or None for all.
        label_fps: the rate that the papers' labels assume, where it is not the true one.
        test_sets: the choices of test windows.
    """

    name: str
    description: str
    past: int = 10
    future: int = 25
    frames: tuple[int, ...] = (2, 4, 8, 10, 14, 25)
    mean_frames: tuple[int, ...] | None = None
    label_fps: float | None = None
    test_sets: tuple[str, ...] = ("all",)

    def scored_frames(self, future: int) -> tuple[int, ...]:
        """The frames to show for a forecast of this length: those that it reaches, and its last."""
        return (*(frame for frame in self.frames if frame < future), future)

    def headline_frames(self, future: int) -> tuple[int, ...]:
        """The frames to average for a forecast of this length."""
        reached = tuple(frame for frame in self.mean_frames or () if frame <= future)
        return reached or tuple(range(1, future + 1))

    def label_ms(self, frame: int, fps: float) -> int:
        """The time by which papers know a frame. Its true time is 1000 frame / fps."""
        return round(1000 * frame / (self.label_fps or fps))


OWN_DATA = Protocol("own", "Own data: every gap-free window, pooled; all joints; root motion kept.")
