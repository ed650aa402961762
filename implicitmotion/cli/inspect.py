"""The `inspect` command."""

import json
from pathlib import Path
from typing import Annotated

import typer

from implicitmotion.cli import options

Layout = Annotated[
    str | None,
    typer.Option(help="The order of unnamed joints: h36m17, coco17, mediapipe33, smpl22, smpl24 or ntu25."),
]
Person = Annotated[str | None, typer.Option(help="Whose motion to take, in a file with several people.")]


def inspect(
    clip: Annotated[
        Path, typer.Argument(help="A motion file: BVH, AMC, C3D, TRC, CSV, MVNX, NTU, NumPy or 3DPW.")
    ],
    fps: options.Fps = None,
    layout: Layout = None,
    person: Person = None,
    mapping: options.Mapping = None,
    as_json: options.Json = False,
) -> None:
    """Show a clip's joints, rate, length, units and gaps, and where the humanoid model finds its joints."""
    from implicitmotion.data.formats.files import read_clip
    from implicitmotion.data.summary import describe, summarise

    motion = read_clip(clip, fps, layout, person)
    print(json.dumps(summarise(motion, mapping), indent=2) if as_json else describe(motion, mapping))
