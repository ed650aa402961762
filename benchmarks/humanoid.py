"""The figures of the `humanoid` model's card, docs/humanoid.md.

    IMPLICITMOTION_DATA=folder python -m benchmarks.humanoid

The folder holds the corpus's test subjects in `cmu_corpus/test` and BVH files in `formats`.
"""

import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor

from benchmarks.measure import table
from implicitmotion.data import Clip, Windows, load_clips
from implicitmotion.data.rigs import HUMANOID, bone_length_error, foot_sliding
from implicitmotion.data.rigs.humanoid import ANKLES, HIPS, KNEES
from implicitmotion.models import BASELINES, Forecaster, Retarget, load

# The other BVH samples are CMU takes, which the corpus may overlap, or are shorter than a window.
OTHER_STUDIOS = ("bvh_test1.bvh", "dab.bvh", "walk01.bvh")
CMU_ON_OTHER_RIGS = ("02_01.bvh", "10_03.bvh", "cmu_12_01_walk.bvh", "jumping_jacks.bvh")
HORIZONS = (100, 200, 400, 600, 800, 1000)  # ms
PLANTED = 100  # mm a second; only the corpus states its unit, so only its sliding is reported


@torch.no_grad()
def measure(model: Forecaster, clips: Sequence[Clip], stride: int, noise: float = 0) -> dict[str, Tensor]:
    """Each measure's values `(windows, future)` on clips of one rig. Errors are over the matched joints."""
    skeleton, fps = clips[0].motion.skeleton, clips[0].motion.fps
    retarget = Retarget(model, skeleton, fps)
    windows, matched = Windows(clips, retarget.past, retarget.future), retarget.matched
    generator = torch.Generator().manual_seed(0)
    results = defaultdict(list)
    for batch in torch.arange(0, len(windows), stride).split(128):
        history, truth = windows[batch]
        if noise:
            history = history + noise * torch.randn(history.shape, generator=generator)
        raw = model(retarget.to_model(history)).positions
        posed = retarget.from_model(raw, history)
        results["all joints"].append((posed - truth).norm(dim=-1).mean(-1))
        results["bones"].append(bone_length_error(posed, history[:, -1], skeleton))

        history, truth = history[:, :, matched], truth[:, :, matched]
        results["thigh"].append((truth[:, :, HIPS] - truth[:, :, KNEES]).norm(dim=-1).mean(-1))
        forecasts = {name: baseline(history, retarget.future) for name, baseline in BASELINES.items()}
        forecasts |= {"humanoid": posed[:, :, matched], "truth": truth}
        if raw.shape == truth.shape:
            forecasts["network alone"] = raw
        for name, positions in forecasts.items():
            results[name].append((positions - truth).norm(dim=-1).mean(-1))
            results[f"{name} bones"].append(bone_length_error(positions, history[:, -1], HUMANOID))
            results[f"{name} feet"].append(foot_sliding(positions, truth, ANKLES, fps, planted=PLANTED))
    return {name: torch.cat(values) for name, values in results.items()}


def ratio(results: dict[str, Tensor], name: str = "humanoid") -> float:
    """The mean error over the second, as a share of the better baseline's."""
    return float(results[name].mean() / min(results[baseline].mean() for baseline in BASELINES))


def _in_place(clip: Clip) -> Clip:
    """The clip without its root's horizontal travel. The corpus is Y up."""
    positions = clip.motion.positions
    positions = positions - positions[:, :1] * positions.new_tensor([1, 0, 1])
    return replace(clip, motion=replace(clip.motion, positions=positions))


def report_corpus(model: Forecaster, clips: Sequence[Clip], stride: int) -> None:
    results = measure(model, clips, stride)
    frames = [round(horizon * clips[0].motion.fps / 1000) - 1 for horizon in HORIZONS]
    table(
        f"Test subjects, {len(results['truth'])} windows: error of the 14 joints in mm",
        ["Forecast", *(f"{horizon} ms" for horizon in HORIZONS), "Mean", "Ratio"],
        [
            [name, *results[name].mean(0)[frames].tolist(), float(results[name].mean()), ratio(results, name)]
            for name in ("humanoid", "network alone", *BASELINES)
        ],
    )
    print(f"\nMean over all {len(clips[0].motion.skeleton)} joints: {results['all joints'].mean():.0f} mm.")
    bones = {"humanoid": "bones", "network alone": "network alone bones"}
    table(
        "Test subjects: plausibility",
        ["Forecast", "Bone-length error (%)", "Foot sliding (mm/s)"],
        [
            [
                name,
                f"{100 * results[bones.get(name, 'truth bones')].mean():.2f}",
                float(results[f"{name} feet"].nanmean()),
            ]
            for name in (*bones, "truth")
        ],
    )
    pinned = [_in_place(clip) for clip in clips]
    print(f"\nRatio with the pelvis held over one spot: {ratio(measure(model, pinned, 8 * stride)):.3f}.")
    noisy = {noise: measure(model, clips, 8 * stride, noise) for noise in (0, 2, 5, 10)}
    table(
        "Test subjects, with Gaussian noise on every coordinate of the history",
        ["Deviation (mm)", "Mean error (mm)", "Ratio"],
        [[noise, float(results["humanoid"].mean()), ratio(results)] for noise, results in noisy.items()],
    )


def report_files(title: str, model: Forecaster, paths: Sequence[Path], stride: int) -> None:
    rows, ratios, pooled = [], [], defaultdict(list)
    for path in paths:
        (clip,) = load_clips(path)
        results = measure(model, [clip], stride)
        ratios.append(ratio(results))
        for name in ("humanoid", *BASELINES):  # The files' units differ.
            pooled[name].append(results[name].mean(1) / results["thigh"].mean())
        rows.append(
            [path.name, len(clip.motion.skeleton), round(clip.motion.fps), len(results["truth"]), ratios[-1]]
        )
    rows.append(["mean of the files", "", "", "", sum(ratios) / len(ratios)])
    together = {name: torch.cat(errors) for name, errors in pooled.items()}
    rows.append(["all their windows", "", "", len(together["humanoid"]), ratio(together)])
    table(title, ["File", "Joints", "Hz", "Windows", "Ratio"], rows)


def main(quick: bool = False) -> None:
    if not (folder := os.environ.get("IMPLICITMOTION_DATA")):
        print("Skipped the humanoid model's figures: IMPLICITMOTION_DATA is not set.")
        return
    model, stride = load("humanoid"), 100 if quick else 1
    report_corpus(model, load_clips(Path(folder, "cmu_corpus", "test")), stride)
    for title, names in (
        ("Other studios' files", OTHER_STUDIOS),
        ("CMU takes on other rigs", CMU_ON_OTHER_RIGS),
    ):
        report_files(title, model, [Path(folder, "formats", name) for name in names], stride)


if __name__ == "__main__":
    main()
