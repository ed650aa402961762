"""The `inspect` command."""

import json
from pathlib import Path
from typing import Annotated

import typer


def inspect(
    clip: Annotated[Path, typer.Argument(help="A motion file: BVH, AMC, C3D, TRC, CSV, .npz, .npy or 3DPW.")],
    fps: Annotated[float | None, typer.Option(help="The frame rate, for a file that states none.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON in place of text.")] = False,
) -> None:
    """Show a clip's joints, rate, length, units and gaps."""
    from implicitmotion.data import read_motion
    from implicitmotion.data.summary import describe, summarise

    motion = read_motion(clip, fps)
    print(json.dumps(summarise(motion), indent=2) if as_json else describe(motion))
