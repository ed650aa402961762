"""The `export` command."""

from pathlib import Path
from typing import Annotated

import typer

from implicitmotion.cli import options


def export(
    model: options.Model,
    out: Annotated[Path, typer.Option(help="The .onnx file to write.")],
    rtol: Annotated[
        float | None,
        typer.Option(help="The solver's tolerance. A warm stream's is 0.025.", show_default="the model's"),
    ] = None,
    cls: options.Class = None,
) -> None:
    """Write a model as one ONNX file, with its solver inside, to run without PyTorch."""
    from implicitmotion.models.export import export_onnx

    export_onnx(options.load_model(model, cls).float(), out, rtol=rtol)
    print(f"Wrote {out}.")
