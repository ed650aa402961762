"""A model as one safetensors file, which cannot run code or choose any to import."""

import hashlib
import json
import os
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save as serialise
from torch import Tensor

from implicitmotion.data import Skeleton, atomic_path
from implicitmotion.models.catalogue import MODELS
from implicitmotion.models.forecaster import Forecaster
from implicitmotion.models.options import WINDOW, UnsavedError, from_json, signature, to_json

FORMAT_VERSION = 1
WEIGHTS_FILE = "model.safetensors"
PRETRAINED = Path(__file__).parent / "pretrained"
LARGEST_SIZE = 4096
"""The most that a checkpoint of a named model may give as any length, width or count."""
_LAYER_SETTINGS = ("solver", "backward", "stop", "eval_stop")

Builder = Callable[..., Forecaster]


def save(model: Forecaster, path: str | os.PathLike[str], *, unfinished: str | None = None) -> None:
    """Write any `Forecaster` atomically to the file `path`, or into it if it is a folder.

    Args:
        unfinished: how far its training had come, such as "step 200 of 900". `load` warns of it.
    """
    kind = type(model)
    described = {
        "config": to_json({"past": model.past, "future": model.future, **model.config()}),
        "skeleton": {"names": model.skeleton.names, "parents": model.skeleton.parents},
        "layers": layer_settings(model),
        "adapter": model.adapter_kind,
        "fps": model.fps,
        "units": model.units,
        "up": model.up_axis,
        "run": model.run,
    }
    metadata = {"format_version": str(FORMAT_VERSION), "model": kind.name}
    metadata |= {key: json.dumps(value) for key, value in described.items()}
    if kind not in (named for named, _ in MODELS.values()):
        metadata["class"] = f"{kind.__module__}:{kind.__qualname__}"  # Only ever shown in a message.
    if unfinished is not None:
        metadata["unfinished"] = unfinished
    path = Path(path)
    write_tensors(path / WEIGHTS_FILE if path.is_dir() else path, model.state_dict(), metadata)


def load(source: str | os.PathLike[str], cls: Builder | None = None) -> Forecaster:
    """The model in a run folder or a checkpoint file, or a pretrained one: "cmu" or "humanoid".

    It comes on the CPU, in evaluation mode and in the dtype in which it was saved. A bare pretrained name
    always means the packaged model; write "./cmu" for a folder of that name.

    Args:
        cls: the class of a model of your own, which is rebuilt from its saved options. If it was given
            objects, such as modules, pass a function `(skeleton, past, future)` that builds it.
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
    if cls is None and "class" in metadata:
        raise ValueError(
            f"{path} holds a {metadata['class']}, and a checkpoint never imports code. Name the class: "
            "load(path, cls=...), or --class package.module:Class"
        )
    try:
        with torch.random.fork_rng(devices=[]):  # Loading must not move the caller's random numbers.
            model = _rebuild(metadata, cls).to(tensors["speed"].dtype)
        model.load_state_dict(tensors)
    except UnsavedError as error:
        raise ValueError(
            f"{path} was built with {error}, which a checkpoint cannot hold. Pass a function that builds the "
            "model with it: load(path, cls=lambda skeleton, past, future: ...)"
        ) from error
    except (KeyError, TypeError, ValueError, RuntimeError, AttributeError) as error:
        fault = "is a damaged checkpoint" if cls is None else f"does not fit {getattr(cls, '__name__', cls)}"
        raise ValueError(f"{path} {fault}: {' '.join(str(error).split())[:300]}") from error
    if "unfinished" in metadata:
        warnings.warn(
            f"{path} is from a run that has reached only {metadata['unfinished']}; --resume finishes it.",
            stacklevel=2,
        )
    return model.eval()


def build(builder: Builder, skeleton: Skeleton, options: Mapping[str, Any]) -> Forecaster:
    """Call a class or function with `options`. A class may fix its window, and a function anything."""
    parameters = signature(builder.__init__ if isinstance(builder, type) else builder).parameters  # type: ignore[misc]
    if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        optional = WINDOW if isinstance(builder, type) else options
        options = {key: value for key, value in options.items() if key in parameters or key not in optional}
    return builder(skeleton, **options)


def layer_settings(model: Forecaster) -> dict[str, Any]:
    """Each implicit layer's solver, gradient and stops as they are now, as plain data."""
    return {
        name: {setting: to_json(getattr(layer, setting)) for setting in _LAYER_SETTINGS}
        for name, layer in model.implicit_layers().items()
    }


def checksum(tensors: Mapping[str, Tensor], metadata: Mapping[str, Any] | None = None) -> str:
    """A SHA-256 of the tensors' names and bytes, and of any JSON that goes with them."""
    digest = hashlib.sha256(json.dumps([sorted(tensors), metadata], sort_keys=True).encode())
    for name in sorted(tensors):
        digest.update(tensors[name].detach().cpu().contiguous().view(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()


def write_tensors(path: Path, tensors: Mapping[str, Tensor], metadata: dict[str, str]) -> None:
    """Write a safetensors file atomically, with a checksum."""
    # Copies, because safetensors refuses tied weights.
    copies = {name: tensor.detach().to("cpu", copy=True).contiguous() for name, tensor in tensors.items()}
    with atomic_path(path) as temporary:
        temporary.write_bytes(serialise(copies, metadata | {"checksum": checksum(copies, metadata)}))


def read_tensors(path: Path) -> tuple[dict[str, Tensor], dict[str, str]]:
    """A safetensors file's tensors and metadata, checked against its checksum if it has one."""
    try:
        with safe_open(path, framework="pt") as file:
            # Copies, because a tensor would keep the file mapped, and Windows cannot replace a mapped file.
            tensors = {name: file.get_tensor(name).clone() for name in file.offset_keys()}
            metadata = file.metadata() or {}
    except SafetensorError as error:
        raise ValueError(
            f"{path} is not a whole safetensors file ({error}); pickles are never loaded"
        ) from error
    expected = metadata.pop("checksum", None)
    ours = metadata.get("format_version", str(FORMAT_VERSION)) == str(FORMAT_VERSION)
    if ours and expected is not None and expected != checksum(tensors, metadata):
        raise ValueError(f"{path} is damaged: its contents do not match its checksum; use another copy")
    return tensors, metadata


def _locate(source: str | os.PathLike[str]) -> Path:
    pretrained = {path.stem: path for path in sorted(PRETRAINED.glob("*.safetensors"))}
    if isinstance(source, str) and source in pretrained:
        return pretrained[source]
    path = Path(source)
    if path.is_dir():
        path /= WEIGHTS_FILE
    if path.is_file():
        return path
    if path.name == WEIGHTS_FILE and path.with_name("resume.safetensors").exists():
        raise FileNotFoundError(
            f"the run in {path.parent} has no trained weights yet; --resume carries it on"
        )
    raise FileNotFoundError(
        f"there is no model at {path}; give a run folder, a checkpoint file or one of: {', '.join(pretrained)}"
    )


def _rebuild(metadata: dict[str, str], cls: Builder | None) -> Forecaster:
    """The model that `metadata` describes, with new weights."""

    def saved(key: str) -> Any:
        return json.loads(metadata.get(key, "null"))

    name, config, skeleton = metadata["model"], dict(saved("config")), Skeleton(**saved("skeleton"))
    if cls is None:
        if name not in MODELS:
            raise ValueError(f"its model {name!r} is none of {', '.join(MODELS)}")
        cls = MODELS[name][0]
        for key, size in {**config, "joints": len(skeleton)}.items():
            if isinstance(size, int) and size > LARGEST_SIZE:
                raise ValueError(f"it gives {key} as {size}, past the limit of {LARGEST_SIZE}")
    options = {}
    for key, value in config.items():
        try:
            options[key] = from_json(value)
        except UnsavedError as error:
            if isinstance(cls, type):
                raise UnsavedError(f"{error} as its {key}") from error
    model = build(cls, skeleton, options)
    if name not in (getattr(parent, "name", None) for parent in type(model).__mro__):
        raise ValueError(f"it holds a {name}, not a {model.name}")
    if (model.past, model.future) != (config["past"], config["future"]):
        raise ValueError(f"it has {config['past']} frames in and {config['future']} out")
    if saved("adapter") and model.adapter is None:
        model.add_adapter(saved("adapter"))
    built = layer_settings(model)
    for layer, settings in (saved("layers") or {}).items():
        for setting in _LAYER_SETTINGS:
            if settings[setting] != built[layer][setting]:
                setattr(model.get_submodule(layer), setting, from_json(settings[setting]))
    model.fps, model.units = saved("fps"), saved("units")
    if saved("up"):
        model.up_axis = saved("up")
    # A file that names no run was trained all the same if it has a frame rate.
    model.run = saved("run") if "run" in metadata or model.fps is None else "unknown"
    return model
