"""The defaults that `train` gives large data, against those tuned on CMU's 34,000 windows.

    IMPLICITMOTION_DATA=folder python -m benchmarks.recipe [SHARE]

It trains twice on the folder's `cmu_corpus` and `more_motion`, on 14 joints with 10 frames in and 25 out.
SHARE is the part of each default budget to spend: all of it by default, which takes hours on one core.
"""

import math
import os
import sys
import time
from dataclasses import replace
from pathlib import Path

from torch import manual_seed

from benchmarks.measure import table
from implicitmotion import fit
from implicitmotion.data import Clip, humanoid_clips, load_clips
from implicitmotion.data.rigs import HUMANOID
from implicitmotion.models import MotionDEQ
from implicitmotion.training.evaluation import score
from implicitmotion.training.inputs import as_dataset

PAST, FUTURE = 10, 25
SOURCES = {
    "corpus": "cmu_corpus/{}",
    "cmu": "more_motion/{}/cmu",
    "accad": "more_motion/{}/accad",
    "reactidle": "more_motion/{}/reactidle",
}


def large_data(folder: str) -> list[Clip]:
    """The training and validation clips, named so that each source is an action."""
    return [
        replace(clip, name=f"{source}/{split}/{clip.name}")
        for source, pattern in SOURCES.items()
        for split in ("train", "val")
        if (path := Path(folder, pattern.format(split))).exists()
        for clip in load_clips(path)
    ]


def main(share: float = 1.0) -> None:
    dataset = as_dataset(humanoid_clips(large_data(os.environ["IMPLICITMOTION_DATA"])), PAST + FUTURE)
    windows, rows = dataset.count_train_windows(PAST + FUTURE), []
    validation = dataset.windows("validation", PAST, FUTURE)
    contenders = {
        "As for small data": (0, MotionDEQ.recipe),
        "Default": (
            MotionDEQ.default_options(HUMANOID, windows, {})["body"],
            MotionDEQ.recipe.for_data(windows),
        ),
    }
    for name, (body, recipe) in contenders.items():
        manual_seed(0)
        model, steps = MotionDEQ(HUMANOID, PAST, FUTURE, body=body), recipe.default_steps(windows)
        steps, start = math.ceil(share * steps), time.process_time()
        fit(model, dataset, steps=steps, recipe=recipe)
        minutes = (time.process_time() - start) / 60
        report = score(model, validation, dataset.protocol, most=9000)
        rows.append(
            [name, steps, recipe.batch, minutes, report.mpjpe[9], report.mpjpe[-1], f"{report.mean:.2f}"]
        )
    header = ["Settings", "Steps", "Batch", "CPU minutes", "Frame 10", "Frame 25", "Mean"]
    table(f"Validation error in mm after training on {windows:,} windows", header, rows)


if __name__ == "__main__":
    main(*map(float, sys.argv[1:]))
