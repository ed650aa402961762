"""Frame rates, as files state them."""

from pathlib import Path

from implicitmotion.data.formats.limits import MotionFileError


def require_rate(path: Path, stated: float | None, fps: float | None) -> float:
    """The file's own rate, else the one supplied. A rate is never guessed."""
    rate = stated or fps
    if rate is None:
        raise MotionFileError(path, "the file states no frame rate. Give it with --fps (in Python, fps=).")
    return rate


def undo_rounding(rate: float, tolerance: float = 2e-4) -> float:
    """The whole rate that a rounded time stands for: 120 for a frame time of 0.008333."""
    whole = round(rate)
    return float(whole) if abs(rate - whole) <= tolerance * rate else float(f"{rate:.7g}")
