"""Forecast two people frame by frame, while one of them is out of the tracker's sight for half a second.

python examples/streaming.py
"""

import torch

from implicitmotion import Stream, load
from implicitmotion.data.synthetic import synthetic_clips


def main(seconds: float = 3.0) -> list[list[bool]]:
    print("Synthetic motion, forecast by the pretrained humanoid model.")
    clips = synthetic_clips(2, seconds)
    frames = torch.stack([clip.positions for clip in clips])
    frames[1, 20:35] = torch.nan

    stream = Stream(load("humanoid"), clips[0].skeleton, clips[0].fps)
    readiness = []
    for now, frame in enumerate(frames.split(1, dim=1)):
        forecast = stream.push(frame)
        if forecast is None:  # Nobody has half a second of history yet.
            continue
        readiness.append(forecast.ready.tolist())
        if now % 5 == 0:
            travel = (forecast.positions[:, -1, 0] - frame[:, 0, 0]).norm(dim=-1)
            answers = [
                f"goes {distance:4.0f} mm in the next second ({steps} solver steps)"
                if ready
                else "is not ready"
                for distance, steps, ready in zip(
                    travel, forecast.solution.steps, forecast.ready, strict=True
                )
            ]
            print(f"frame {now:3}: the first {answers[0]}; the second {answers[1]}")
    return readiness


if __name__ == "__main__":
    main()
