"""Implicit layers, E(3)-equivariant blocks and motion forecasters for PyTorch."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from implicitmotion.data import read_motion, write_motion
    from implicitmotion.layers import ImplicitLayer, argmin, fixed_point, root_find
    from implicitmotion.models import load, predict, save
    from implicitmotion.streaming import Stream
    from implicitmotion.training import evaluate, fit

__all__ = [
    "ImplicitLayer",
    "Stream",
    "argmin",
    "evaluate",
    "fit",
    "fixed_point",
    "load",
    "predict",
    "read_motion",
    "root_find",
    "save",
    "write_motion",
]

# Names load on first use, so that `--help` does not wait for torch nor an image DEQ for the motion code.
_HOMES = {
    "ImplicitLayer": "layers",
    "Stream": "streaming",
    "argmin": "layers",
    "evaluate": "training",
    "fit": "training",
    "fixed_point": "layers",
    "load": "models",
    "predict": "models",
    "read_motion": "data",
    "root_find": "layers",
    "save": "models",
    "write_motion": "data",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
