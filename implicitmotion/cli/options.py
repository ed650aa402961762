"""Arguments that several commands share."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

Data = Annotated[Path, typer.Argument(help="A motion file, or a folder of them.")]
Model = Annotated[str, typer.Argument(help="A run folder, a checkpoint file, 'cmu' or 'humanoid'.")]
Out = Annotated[Path, typer.Option(help="The run's folder.")]
Protocol = Annotated[
    str | None, typer.Option(help="A benchmark: cmu, h36m or 3dpw. Leave it out for own data.")
]
Fps = Annotated[float | None, typer.Option(help="The frame rate, for files that state none.")]
Past = Annotated[int | None, typer.Option(help="Observed frames.", show_default="10")]
Future = Annotated[int | None, typer.Option(help="Predicted frames.", show_default="25; 30 for 3dpw")]
Steps = Annotated[int | None, typer.Option(help="Training steps.", show_default="grows with the data")]
Resume = Annotated[bool, typer.Option("--resume", help="Carry on the run in --out.")]
Validate = Annotated[bool, typer.Option("--validate", help="Hold out take 5 of each CMU action, for tuning.")]
Angles = Annotated[bool, typer.Option("--angles", help="Use a benchmark's joint angles, not positions.")]
Device = Annotated[
    str | None, typer.Option(help="Such as cpu or cuda:1.", show_default="a GPU if there is one")
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Mapping = Annotated[
    Path | None, typer.Option(help='A JSON file of joints that do not match: {"left_knee": "Bone.014"}.')
]
Settings = Annotated[
    list[str] | None,
    typer.Option(
        "--set", metavar="NAME=VALUE", help="A keyword of the model or a field of the recipe. Repeatable."
    ),
]


def parse_settings(pairs: list[str] | None) -> dict[str, Any]:
    """`NAME=VALUE` pairs, with each value read as JSON or else kept as a word."""
    settings: dict[str, Any] = {}
    for pair in pairs or ():
        name, equals, value = pair.partition("=")
        if not equals:
            raise ValueError(f"--set takes NAME=VALUE, such as gradient=ift, not {pair!r}")
        value = {"False": "false", "True": "true", "None": "null"}.get(value, value)
        try:
            settings[name.replace("-", "_")] = json.loads(value)
        except ValueError:
            settings[name.replace("-", "_")] = value
    return settings
