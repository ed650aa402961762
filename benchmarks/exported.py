"""A warm frame of `humanoid` in onnxruntime and in PyTorch, on one thread, along a synthetic clip.

python -m benchmarks exported
"""

import statistics
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from benchmarks.measure import table
from implicitmotion import load
from implicitmotion.data.synthetic import synthetic_clips
from implicitmotion.models import Retarget, export_onnx
from implicitmotion.solvers import FixedPoint

RTOL = 0.025


def in_pytorch(model, windows):
    stop, state = replace(model.default_stop(training=False), rtol=RTOL, advance=True, check_every=1), None
    for history in windows:
        with torch.inference_mode():
            forecast = model(history, start=state, stop=stop)
        state = forecast.solution.value
        yield forecast.positions, forecast.solution.steps


def in_onnxruntime(session, windows):
    state = np.zeros((1, session.get_inputs()[1].shape[1]), np.float32)
    for history in windows.numpy():
        positions, state, _, steps, *_ = session.run(None, {"history": history, "start": state})
        yield positions, steps


def compare(model, path, seconds=5.0, repeats=10):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options)
    clip = synthetic_clips(1, seconds)[0]
    windows = clip.positions.unfold(0, model.past, 1).movedim(-1, 1)
    windows = Retarget(model, clip.skeleton, None).to_model(windows)[:, None].contiguous()

    contenders = {"PyTorch": (in_pytorch, model), "onnxruntime": (in_onnxruntime, session)}
    times, answers = {name: np.zeros((repeats, len(windows) - 1)) for name in contenders}, {}
    for repeat in range(repeats):
        for name, (run, runner) in contenders.items():
            frames = run(runner, windows)
            next(frames)  # The first frame is cold.
            answers[name] = []
            for frame in range(len(windows) - 1):
                start = time.thread_time()
                answers[name].append(next(frames))
                times[name][repeat, frame] = 1e3 * (time.thread_time() - start)

    # Each frame's best time leaves out most of what other processes do to the caches.
    best = {name: times[name].min(0).mean() for name in contenders}
    median = {name: np.median(times[name], axis=0).mean() for name in contenders}
    positions = {name: np.stack([np.asarray(frame[0]) for frame in answers[name]]) for name in contenders}
    movement = np.linalg.norm(positions["PyTorch"] - windows[1:, :, -1:].numpy())
    rows = [
        [
            name,
            *(figure for ms in (best, median) for figure in (ms[name], ms["PyTorch"] / ms[name])),
            statistics.fmean(frame[1].item() for frame in answers[name]),
            float(np.linalg.norm(positions[name] - positions["PyTorch"]) / movement),
        ]
        for name in contenders
    ]
    header = ["", "Best ms", "Times faster", "Median ms", "Times faster", "Steps", "Difference / movement"]
    table(f"A warm frame in CPU time, of {repeats} runs", header, rows)


def main(quick=False):
    model, threads = load("humanoid"), torch.get_num_threads()
    if quick:  # Anderson's mixing takes most of the time to export.
        model.layer.solver = FixedPoint()
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder:
        export_onnx(model, path := Path(folder, "humanoid.onnx"), rtol=RTOL)
        compare(model, path, *((1.0, 1) if quick else ()))
    torch.set_num_threads(threads)
