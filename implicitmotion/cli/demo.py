"""The `demo` command."""

import sys
from pathlib import Path
from typing import Annotated

import typer


def demo(
    out: Annotated[
        Path | None,
        typer.Option(help="The folder to write.", show_default="runs/demo, or the next free name"),
    ] = None,
    steps: Annotated[int, typer.Option(help="Training steps.")] = 1200,
) -> None:
    """Train on synthetic motion for a minute or two, score it on unseen clips and write a 3D viewer."""
    import rich
    import torch

    from implicitmotion.data.synthetic import synthetic_clips
    from implicitmotion.models.catalogue import DEFAULT_MODEL, MODELS
    from implicitmotion.models.checkpoints import build
    from implicitmotion.training import evaluate, fit
    from implicitmotion.viz import view

    if out is None:
        out, number = Path("runs/demo"), 1
        while out.exists():
            number += 1
            out = Path(f"runs/demo-{number}")
    print("Training MotionDEQ on synthetic walking and gesturing.", file=sys.stderr)
    seen, unseen = synthetic_clips(100, seconds=6, seed=0), synthetic_clips(8, seconds=6, seed=1)
    torch.manual_seed(0)
    model = build(MODELS[DEFAULT_MODEL][0], seen[0].skeleton, {"channels": 16, "features": 64})
    fit(model, seen, out, steps=steps)
    print("Results on synthetic clips that training never saw:")
    rich.print(evaluate(model, unseen))

    viewer = view(model, unseen[0], at=3, title="Synthetic motion", model_name="MotionDEQ")
    for name in ("forecast.gif", "forecast.html"):
        viewer.save(out / name)
    print(f"Wrote the animation {out / 'forecast.gif'}. Open {out / 'forecast.html'} for the 3D viewer.")
