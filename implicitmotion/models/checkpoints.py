"""A model as one safetensors file, which cannot run code."""

import json
import os
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save as serialise
from torch import Tensor

from implicitmotion.data import Skeleton, atomic_path
from implicitmotion.models.cell_stack import CellStack
from implicitmotion.models.eqmotion import EqMotion
from implicitmotion.models.forecaster import Forecaster
from implicitmotion.models.motion_deq import MotionDEQ
from implicitmotion.models.progressive import ProgressiveTransformer

FORMAT_VERSION = 1
WEIGHTS_FILE = "model.safetensors"
PRETRAINED = Path(__file__).parent / "pretrained"
MODELS: dict[str, type[Forecaster]] = {
    model.name: model for model in (MotionDEQ, EqMotion, CellStack, ProgressiveTransformer)
}
LARGEST_SIZE = 4096
"""The most that a checkpoint may give as any length, width or count."""


def save(model: Forecaster, path: str | os.PathLike[str]) -> None:
    """Write `model` atomically to the file `path`, or into it if it is a folder."""
    if type(model) not in MODELS.values():
        raise ValueError(
            f"only the named models can be rebuilt from a checkpoint, and {type(model).__name__} is not one; "
            "store its state_dict with safetensors"
        )
    path = Path(path)
    metadata = {
        "format_version": str(FORMAT_VERSION),
        "model": model.name,
        "config": json.dumps({"past": model.past, "future": model.future, **model.options}),
        "skeleton": json.dumps({"names": model.skeleton.names, "parents": model.skeleton.parents}),
        "fps": json.dumps(model.fps),
        "units": json.dumps(model.units),
    }
    write_tensors(path / WEIGHTS_FILE if path.is_dir() else path, model.state_dict(), metadata)


def load(source: str | os.PathLike[str]) -> Forecaster:
    """The model in a run folder or a checkpoint file, or a pretrained one: "cmu" or "humanoid".

    It comes on the CPU, in evaluation mode and in the dtype in which it was saved. A bare pretrained name
    always means the packaged model; write "./cmu" for a folder of that name.
    """
    path = _locate(source)
    tensors, metadata = read_tensors(path)
    version = metadata.get("format_version")
    if version is None or "model" not in metadata:
        raise ValueError(f"{path} is not a model checkpoint of implicitmotion")
    if version != str(FORMAT_VERSION):
        raise ValueError(
            f"{path} has checkpoint format {version}, but this release reads {FORMAT_VERSION}; upgrade implicitmotion"
        )
    try:
        model = _build(metadata).to(tensors["speed"].dtype)
        model.load_state_dict(tensors)
    except (KeyError, TypeError, ValueError, RuntimeError) as error:
        raise ValueError(f"{path} is a damaged checkpoint: {' '.join(str(error).split())[:300]}") from error
    return model.eval()


def write_tensors(path: Path, tensors: dict[str, Tensor], metadata: dict[str, str]) -> None:
    content = serialise(
        {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}, metadata
    )
    with atomic_path(path) as temporary:
        temporary.write_bytes(content)


def read_tensors(path: Path) -> tuple[dict[str, Tensor], dict[str, str]]:
    try:
        with safe_open(path, framework="pt") as file:
            return {name: file.get_tensor(name) for name in file.offset_keys()}, file.metadata() or {}
    except SafetensorError as error:
        raise ValueError(
            f"{path} is not a whole safetensors file ({error}); pickles are never loaded"
        ) from error


def _locate(source: str | os.PathLike[str]) -> Path:
    pretrained = {path.stem: path for path in sorted(PRETRAINED.glob("*.safetensors"))}
    if isinstance(source, str) and source in pretrained:
        return pretrained[source]
    path = Path(source)
    if path.is_dir():
        path /= WEIGHTS_FILE
    if not path.is_file():
        raise FileNotFoundError(
            f"there is no model at {path}; give a run folder, a checkpoint file or one of: {', '.join(pretrained)}"
        )
    return path


def _build(metadata: dict[str, str]) -> Forecaster:
    if metadata["model"] not in MODELS:
        raise ValueError(f"its model {metadata['model']!r} is none of {', '.join(MODELS)}")
    config: dict[str, Any] = dict(json.loads(metadata["config"]))
    skeleton = Skeleton(**json.loads(metadata["skeleton"]))
    for name, size in {**config, "joints": len(skeleton)}.items():
        if isinstance(size, int) and size > LARGEST_SIZE:
            raise ValueError(f"it gives {name} as {size}, past the limit of {LARGEST_SIZE}")
    with torch.random.fork_rng(devices=[]):  # Loading must not move the caller's random numbers.
        model = MODELS[metadata["model"]](skeleton, **config)
    model.fps, model.units = json.loads(metadata["fps"]), json.loads(metadata["units"])
    return model
