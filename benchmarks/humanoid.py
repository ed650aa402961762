"""The figures and the picture of the `humanoid` model's card, docs/humanoid.md.

    IMPLICITMOTION_DATA=folder python -m benchmarks humanoid

The folder holds the corpus's test subjects in `cmu_corpus/test`, clips in `hdm05` and BVH files in `formats`.
"""

import os
import statistics
import time
import warnings
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path

import torch
from matplotlib.figure import Figure
from torch import Tensor

from benchmarks.measure import save_picture, table
from implicitmotion import Stream
from implicitmotion.data import Clip, Windows, humanoid_clips, load_clips
from implicitmotion.data.rigs import HUMANOID, bone_length_error, foot_sliding
from implicitmotion.data.rigs.humanoid import ANKLES, ELBOWS, KNEES, PELVIS, WRISTS
from implicitmotion.models import BASELINES, Forecaster, Retarget, load
from implicitmotion.training.objective import energy_score

# The other BVH samples are CMU takes, which the training data may overlap, or are shorter than a window.
OTHER_STUDIOS = ("bvh_test1.bvh", "dab.bvh", "walk01.bvh")
HORIZONS = (100, 200, 400, 600, 1000)  # ms
PLANTED = 100  # mm a second
SAMPLES = 20
LIMBS = KNEES + ANKLES + ELBOWS + WRISTS

Results = dict[str, Tensor]
Tracker = Callable[[Tensor], Tensor]
"""What a sensor makes of a history."""


@torch.no_grad()
def measure(
    model: Forecaster,
    clips: Sequence[Clip],
    stride: int,
    tracker: Tracker = torch.clone,
    seconds: float | None = None,
) -> Results:
    """Each measure's values `(windows, future, ...)` on clips of one rig, over the model's 14 joints."""
    skeleton, fps = clips[0].motion.skeleton, clips[0].motion.fps
    retarget = Retarget(model, skeleton, fps, seconds=seconds)
    windows, matched = Windows(clips, retarget.past, retarget.future), retarget.matched
    torch.manual_seed(0)
    results = defaultdict(list)
    for batch in torch.arange(0, len(windows), stride).split(128):
        history, truth = windows[batch]
        history, truth = tracker(history), truth[:, :, matched]
        first = model(retarget.to_model(history))
        path = first.positions
        while path.shape[1] < retarget.steps:
            path = torch.cat([path, model(path[:, -model.past :]).positions], 1)
        posed = retarget.from_model(path, history)
        forecasts = {name: rule(history[:, :, matched], retarget.future) for name, rule in BASELINES.items()}
        for name, positions in (forecasts | {"humanoid": posed[:, :, matched]}).items():
            results[name].append((positions - truth).norm(dim=-1))
        results["bones"].append(bone_length_error(posed, history[:, -1], skeleton))
        results["feet"].append(foot_sliding(posed[:, :, matched], truth, ANKLES, fps, planted=PLANTED))
        results["true feet"].append(foot_sliding(truth, truth, ANKLES, fps, planted=PLANTED))
        if first.radius is not None:
            results["radius"].append(retarget.radius_from_model(first.radius, history)[:, :, matched])
    return {name: torch.cat(values) for name, values in results.items()}


def ratio(results: Results) -> float:
    """The mean error, as a share of the better baseline's."""
    return float(results["humanoid"].mean() / min(results[baseline].mean() for baseline in BASELINES))


def coverage(results: Results) -> float:
    """The share of true joints that lie within the radius."""
    return float((results["humanoid"] <= results["radius"]).float().mean())


def lose_points(history: Tensor) -> Tensor:
    """Each joint of each frame is lost with a chance of one in ten."""
    return history.masked_fill(torch.rand(*history.shape[:3], 1) < 0.1, torch.nan)


def hide(*joints: int) -> Tracker:
    return lambda history: history.index_fill(2, torch.tensor(joints), torch.nan)


def jitter(deviation: float) -> Tracker:
    return lambda history: history + deviation * torch.randn_like(history)


@torch.no_grad()
def still_pose_ratio(model: Forecaster, clips: Sequence[Clip], stride: int, deviation: float = 20) -> float:
    """The error on poses held still and seen with jitter, as a share of freezing the last frame's."""
    poses = torch.cat([clip.motion.positions for clip in clips])[::stride, None]
    torch.manual_seed(0)
    history = jitter(deviation)(poses.expand(-1, model.past, -1, -1))
    posed = Retarget(model, HUMANOID, None).from_model(model(history).positions, history)
    return float((posed - poses).norm(dim=-1).mean() / (history[:, -1:] - poses).norm(dim=-1).mean())


@torch.no_grad()
def measure_samples(model: Forecaster, clips: Sequence[Clip], stride: int) -> dict[str, dict[str, float]]:
    """Scores of the single forecast and of its samples, on `HUMANOID` clips at the model's rate."""
    retarget, windows = Retarget(model, HUMANOID, None), Windows(clips, model.past, model.future)
    torch.manual_seed(0)
    scores: dict[str, dict[str, list[Tensor]]] = defaultdict(lambda: defaultdict(list))
    true_speeds = []
    for batch in torch.arange(0, len(windows), stride).split(16):
        history, truth = windows[batch]
        forecast = model(history, codes=torch.randn(len(batch), SAMPLES, model.code_size))
        # Two copies of the single forecast make a distribution of one point.
        single = forecast.positions[:, None].expand(-1, 2, -1, -1, -1)
        true_speeds.append(_late_speed(truth))
        for name, paths in (("single", single), ("samples", forecast.samples)):
            posed = retarget.from_model(paths.flatten(0, 1), history.repeat_interleave(paths.shape[1], 0))
            paths = posed.view(paths.shape)
            errors = (paths - truth[:, None]).norm(dim=-1).mean((2, 3))
            scores[name]["error"].append(errors.mean(1))
            scores[name]["best"].append(errors.amin(1))
            scores[name]["energy"].append(energy_score(paths, truth).mean(1))
            scores[name]["speed"].append(_late_speed(posed).view(len(batch), -1).mean(1))
    means = {name: {k: float(torch.cat(v).mean()) for k, v in row.items()} for name, row in scores.items()}
    speed = float(torch.cat(true_speeds).mean())
    return {name: row | {"speed": row["speed"] / speed} for name, row in means.items()}


def measure_stream(model: Forecaster, clips: Sequence[Clip], tracker: Tracker) -> tuple[float, float, float]:
    """The share of frames with a finite forecast, their mean error, and the median CPU ms of a push."""
    torch.manual_seed(0)
    errors, seconds = [], []
    for clip in clips:
        stream, truth = Stream(model), clip.motion.positions
        for now, frame in enumerate(tracker(truth[None, : -model.future]).split(1, dim=1)):
            start = time.process_time()
            with warnings.catch_warnings(action="ignore"):
                forecast = stream.push(frame)
            if now >= model.past - 1:
                seconds.append(time.process_time() - start)
                positions = torch.nan if forecast is None else forecast.positions
                errors.append((positions - truth[now + 1 :][: model.future]).norm(dim=-1).mean())
    scores = torch.stack(errors)
    return float(scores.isfinite().float().mean()), float(scores.nanmean()), 1000 * statistics.median(seconds)


def _late_speed(paths: Tensor) -> Tensor:
    """`(B,)` the limbs' mean movement a frame about the pelvis, over the last third of `paths`."""
    late = paths[:, -paths.shape[1] // 3 - 1 :]
    return (late[:, :, LIMBS] - late[:, :, PELVIS, None]).diff(dim=1).norm(dim=-1).mean((1, 2))


def draw(curves: dict[str, Results], fps: float) -> None:
    """Error against horizon, in one panel for each set of clips."""
    figure = Figure(figsize=(7, 2.6), layout="constrained")
    panels = figure.subplots(1, len(curves), sharey=True)
    colours = {"constant-velocity": "#e69f00", "zero-velocity": "#777777", "humanoid": "#0072b2"}
    for axes, (title, results) in zip(panels, curves.items(), strict=True):
        for name, colour in colours.items():
            errors = [0, *results[name].mean((0, 2)).tolist()]
            axes.plot(torch.arange(len(errors)) / fps, errors, color=colour, label=name)
        axes.set(title=title, xlabel="Horizon (s)")
        axes.margins(0)
    panels[0].set_ylabel("Mean joint error (mm)")
    panels[0].legend(frameon=False)
    save_picture(figure, "humanoid-error")


def report_errors(model: Forecaster, sets: dict[str, Sequence[Clip]], stride: int) -> dict[str, Results]:
    results = {title: measure(model, clips, stride) for title, clips in sets.items()}
    frames, rows = [round(horizon * model.fps / 1000) - 1 for horizon in HORIZONS], []
    for title, errors in results.items():
        longer = measure(model, sets[title], 4 * stride, seconds=2)
        for name in ("humanoid", *BASELINES):
            curve = errors[name].mean((0, 2))
            last = float(longer[name][:, -1].mean())
            rows.append([title, name, *curve[frames].tolist(), float(curve.mean()), last])
    table("Error in mm", ["Clips", "Forecast", *(f"{ms} ms" for ms in HORIZONS), "Mean", "2 s"], rows)
    return results


def report_clips(results: dict[str, Results]) -> None:
    table(
        "Ratio to the better baseline, and the radius",
        ["Clips", "Windows", "Ratio", "Within the radius (%)"],
        [[title, len(r["humanoid"]), ratio(r), 100 * coverage(r)] for title, r in results.items()],
    )


def report_trackers(model: Forecaster, clips: Sequence[Clip], stride: int) -> None:
    arm, leg = [ELBOWS[0], WRISTS[0]], [KNEES[0], ANKLES[0]]
    trackers = {
        "Clean": (torch.clone, []),
        "10% of points lost": (lose_points, []),
        "An elbow and its wrist never seen": (hide(*arm), arm),
        "A knee and its ankle never seen": (hide(*leg), leg),
        "Jitter of 5 mm": (jitter(5), []),
        "Jitter of 20 mm": (jitter(20), []),
    }
    results = {name: measure(model, clips, stride, tracker) for name, (tracker, _) in trackers.items()}
    clean, rows = results["Clean"]["humanoid"], []
    for name, (_, hidden) in trackers.items():
        errors = results[name]["humanoid"]
        of_hidden = float(errors[..., hidden].mean() / clean[..., hidden].mean()) if hidden else ""
        rows.append([name, float(errors.mean() / clean.mean()), of_hidden, 100 * coverage(results[name])])
    table(
        "Test subjects through a tracker",
        ["History", "Error over clean", "Of the hidden joints", "Within the radius (%)"],
        rows,
    )
    still = still_pose_ratio(model, clips, 4 * stride)
    print(f"\nA still pose with 20 mm of jitter: {still:.2f} of the error of freezing the last frame.")


def report_stream(model: Forecaster, clips: Sequence[Clip]) -> None:
    trackers = {"Clean": torch.clone, "10% of points lost": lose_points}
    table(
        "Test subjects through a `Stream`, frame by frame",
        ["History", "Share with a finite forecast", "Error (mm)", "CPU ms a frame"],
        [[name, *measure_stream(model, clips, tracker)] for name, tracker in trackers.items()],
    )


def report_samples(model: Forecaster, sets: dict[str, Sequence[Clip]], stride: int) -> None:
    table(
        f"The single forecast and {SAMPLES} samples",
        ["Clips", "Forecast", "Error (mm)", "Best (mm)", "Energy score (mm)", "Late limb speed over true"],
        [
            [title, name, *scores.values()]
            for title, clips in sets.items()
            for name, scores in measure_samples(model, humanoid_clips(clips), stride).items()
        ],
    )


def main(quick: bool = False, name: str = "humanoid") -> None:
    if not (folder := os.environ.get("IMPLICITMOTION_DATA")):
        print("Skipped the humanoid model's figures: IMPLICITMOTION_DATA is not set.")
        return
    model, stride = load(name), 200 if quick else 1
    test = load_clips(Path(folder, "cmu_corpus", "test"))
    sets = {"Test subjects": test, "HDM05": load_clips(Path(folder, "hdm05"))}
    results = report_errors(model, sets, stride)
    files = {
        file: measure(model, load_clips(Path(folder, "formats", file)), stride) for file in OTHER_STUDIOS
    }
    report_clips(results | files)
    feet, true_feet = (results["Test subjects"][key].nanmean() for key in ("feet", "true feet"))
    print(
        f"\nThe test subjects' planted ankles slide at {feet:.1f} mm/s, and the true ones at {true_feet:.1f}."
    )
    report_trackers(model, humanoid_clips(test), 4 * stride)
    report_stream(model, humanoid_clips(test[:1] if quick else test[::4]))
    report_samples(model, sets, 8 * stride)
    if not quick:
        draw(results, model.fps)
