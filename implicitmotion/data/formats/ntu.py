"""NTU RGB+D's .skeleton files: each frame lists its bodies, and each body its 25 Kinect joints."""

from itertools import chain, islice
from pathlib import Path

import numpy as np

from implicitmotion.data.bodies import LAYOUTS
from implicitmotion.data.formats.limits import MAX_PEOPLE, check_size
from implicitmotion.data.formats.markers import mark_gaps
from implicitmotion.data.formats.rows import Rows
from implicitmotion.data.formats.text import Block, open_lines
from implicitmotion.data.motion import Motion

_BODY, _FPS = LAYOUTS["ntu25"], 30.0
_COLUMNS = 12  # x, y and z, then the joint's place in two images, its orientation and its tracking state


def read_ntu(path: Path) -> dict[str, Motion]:
    """Each body in metres at 30 Hz, numbered from 0 as they appear. A frame without it is a gap."""
    with open_lines(path) as lines:
        rows = chain.from_iterable(zip(*block, strict=True) for block in lines.blocks())

        def take(what: str) -> str:
            if (row := next(rows, None)) is None:
                raise lines.error(f"the file ends where {what} should follow; it seems truncated.")
            return row[1]

        frames = lines.to_count(take("the number of frames"), "the number of frames")
        check_size(path, frames, len(_BODY))
        bodies: dict[str, int] = {}
        seen: list[tuple[int, int]] = []
        joints: list[tuple[int, str]] = []
        for frame in range(frames):
            for _ in range(lines.to_count(take("a frame"), f"the bodies in frame {frame}")):
                seen.append((bodies.setdefault(take("a body").split(" ")[0], len(bodies)), frame))
                if (count := take("a number of joints").strip()) != str(len(_BODY)):
                    raise lines.error(f"expected 25 joints a body in frame {frame}, found {count[:20]!r}.")
                joints.extend(islice(rows, len(_BODY)))
        if not seen or len(joints) < len(seen) * len(_BODY):
            raise lines.error("the file seems truncated." if seen else "no frame shows a body.")
        if len(bodies) > MAX_PEOPLE:
            raise lines.error(f"its people are over the limit of {MAX_PEOPLE}.")
        numbers, texts = zip(*joints, strict=True)
        table = Rows(lines, None, _COLUMNS, 1, range(3), gaps=True).read(Block(numbers, list(texts)))
        points = next(table)[0].reshape(len(seen), -1, 3)
    body, frame_of = np.array(seen).T
    if len(set(frame_of)) == len(seen):  # never two at once: the tracker lost one person and found them again
        body[:] = 0
    check_size(path, frames * (body.max() + 1), len(_BODY))
    positions = np.full((body.max() + 1, frames, len(_BODY), 3), np.nan, np.float32)
    positions[body, frame_of] = points
    return {str(i): Motion(mark_gaps(one, _BODY.names), _FPS, _BODY, "m") for i, one in enumerate(positions)}
