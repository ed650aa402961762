"""A stream's resident memory over 100,000 frames of synthetic motion (Linux).

python -m benchmarks.stream_memory
"""

import os
from pathlib import Path

from benchmarks.measure import table
from implicitmotion import Stream, load
from implicitmotion.data.synthetic import synthetic_clips


def resident_megabytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6


def main(quick: bool = False) -> None:
    model = load("humanoid")
    frames = synthetic_clips(1, seconds=20)[0].subset(model.skeleton.names).positions[None].split(1, dim=1)
    stream, marks, rows = Stream(model), (20, 40) if quick else (1000, 10_000, 100_000), []
    for count in range(1, marks[-1] + 1):
        stream.push(frames[count % len(frames)])
        if count in marks:
            rows.append([f"{count:,}", f"{resident_megabytes():.1f}"])
    table("A stream's memory", ["Frames pushed", "Resident MB"], rows)


if __name__ == "__main__":
    main()
