"""The command line. Commands import the library when they run, so that `--help` is instant."""

import os
import sys
import warnings

import typer

from implicitmotion.cli.adapt import adapt, rounds
from implicitmotion.cli.demo import demo
from implicitmotion.cli.evaluate import evaluate
from implicitmotion.cli.export import export
from implicitmotion.cli.inspect import inspect
from implicitmotion.cli.predict import predict
from implicitmotion.cli.stream import stream
from implicitmotion.cli.train import train

__all__ = ["app", "main"]

app = typer.Typer(
    help="Forecast 3D human motion with implicit layers.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for command in (demo, predict, inspect, train, evaluate, stream, export, adapt, rounds):
    app.command()(command)


def main(arguments: list[str] | None = None) -> None:
    """Run a command. A user's mistake ends in one message and a non-zero exit."""
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_: print(f"Note: {message}", file=sys.stderr)
        try:
            app(arguments, prog_name="implicitmotion")
        except (ValueError, OSError, ImportError, FloatingPointError) as error:
            if os.environ.get("IMPLICITMOTION_TRACEBACK"):
                raise
            print(f"Error: {error}", file=sys.stderr)
            sys.exit(1)
