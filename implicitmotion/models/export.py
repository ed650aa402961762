"""A forecaster as one ONNX file, with its solver's loop inside."""

import json
import logging
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

from implicitmotion.backward import Backward
from implicitmotion.data import atomic_path
from implicitmotion.models.forecaster import Forecast, Forecaster
from implicitmotion.models.shortcut import Shortcut, add_branches


def export_onnx(model: Forecaster, path: str | os.PathLike[str], *, rtol: float | None = None) -> None:
    """Write a float32 `model` as an ONNX graph for any batch size. It needs the extra `onnx`.

    The graph maps `history` to `positions` and, where the model has them, `radius`, `converged` and `steps`.
    For a model that takes a `start`, the fixed point comes out as `state` `(B, N)` and goes back in as `start`,
    in which a row of zeros begins afresh. The metadata holds the joints, the rate and the window, as JSON.

    Args:
        rtol: the solver's tolerance, in place of the model's own. 0.025 is what a warm `Stream` uses.
    """
    try:
        import onnxscript  # noqa: F401
    except ImportError as error:
        raise ImportError("exporting needs the extra onnx: pip install 'implicitmotion[onnx]'") from error
    if Path(path).suffix.lower() != ".onnx":
        raise ValueError(f"the file's name must end in .onnx, and {path} does not")
    if model.speed.dtype != torch.float32:
        raise ValueError(
            f"the graph is in float32, but the model is in {model.speed.dtype}; pass model.float()"
        )

    with atomic_path(Path(path)) as temporary, _for_export(model):
        graph = _Graph(model, rtol).eval()
        program = _trace(graph)
        described = {
            "model": model.name,
            "joints": model.skeleton.names,
            "parents": model.skeleton.parents,
            "fps": model.fps,
            "past": model.past,
            "future": model.future,
            "units": model.units,
            "up": model.up_axis,
            "handles_missing": model.handles_missing,
            "rtol": graph.options["stop"].tolerance if graph.options else None,
        }
        program.model.metadata_props.update({key: json.dumps(value) for key, value in described.items()})
        temporary.write_bytes(program.model_proto.SerializeToString())


class _Graph(nn.Module):
    """The model between plain tensors, with its state, which may be any pytree, as one matrix."""

    def __init__(self, model: Forecaster, rtol: float | None) -> None:
        super().__init__()
        self.model, stop = model, model.default_stop(training=False)
        if rtol is not None:
            if stop is None:
                raise ValueError(f"{model.name} takes no stop, so it has no tolerance to set")
            stop = replace(stop, rtol=rtol, advance=True)
        self.options: dict[str, Any] = {} if stop is None else {"stop": replace(stop, check_every=1)}
        self.one_step = {} if stop is None else {"stop": replace(stop, max_steps=1, strict=False)}

        # Tracers treat a batch of 1 as a special case.
        noise = torch.randn(2, model.past, len(model.skeleton), 3, generator=torch.Generator().manual_seed(0))
        history = noise[:, :1].to(model.speed) + model.speed * noise.to(model.speed).cumsum(1)
        solution = model(history, **self.one_step).solution
        self.example = {"history": history}
        if solution is not None and "start" in model.takes:
            leaves, self.structure = tree_flatten(solution.value)
            self.shapes = [leaf.shape[1:] for leaf in leaves]
            zeros = self.example["start"] = torch.zeros_like(state := _flatten(solution.value))
            from_zeros = model(history, start=self._unflatten(zeros), **self.one_step)
            self.starts_at_zero = _state(from_zeros).equal(state)

    def forward(self, history: Tensor, start: Tensor | None = None) -> dict[str, Tensor]:
        options = dict(self.options)
        if start is not None:
            if not self.starts_at_zero:  # Only the model knows its first guess, and one step from it will do.
                guess = _state(self.model(history, **self.one_step))
                start = torch.where((start == 0).all(1, keepdim=True), guess, start)
            options["start"] = self._unflatten(start)
        forecast = self.model(history, **options)
        outputs = {"positions": forecast.positions}
        if start is not None:
            # A state that is not finite would spoil every later frame.
            state = _state(forecast)
            outputs["state"] = torch.where(state.sum(1, keepdim=True).abs() < torch.inf, state, 0)
        if forecast.solution is not None:
            outputs |= {"converged": forecast.solution.converged, "steps": forecast.solution.steps}
        if forecast.radius is not None:
            outputs["radius"] = forecast.radius
        return outputs

    def _unflatten(self, state: Tensor) -> Any:
        parts = zip(state.split([shape.numel() for shape in self.shapes], dim=1), self.shapes, strict=True)
        return tree_unflatten([part.reshape(-1, *shape) for part, shape in parts], self.structure)


def _state(forecast: Forecast) -> Tensor:
    assert forecast.solution is not None
    return _flatten(forecast.solution.value)


def _flatten(state: Any) -> Tensor:
    return torch.cat([leaf.reshape(leaf.shape[0], -1) for leaf in tree_leaves(state)], dim=1)


def _trace(graph: _Graph) -> torch.onnx.ONNXProgram:
    from onnx_ir.passes.common import ClearMetadataAndDocStringPass

    inputs, batch = tuple(graph.example.values()), torch.export.Dim("batch")
    outputs = list(graph(*inputs))
    torch.compiler.reset()  # An earlier trace leaves guards on torch.while_loop that can fail this one.
    try:
        # Given a module, the ONNX exporter would settle for a fixed batch size where it finds no other way.
        exported = torch.export.export(graph, inputs, dynamic_shapes=[{0: batch}] * len(inputs))
        program = torch.onnx.export(
            exported, dynamic_shapes=[{0: "batch"}] * len(inputs), output_names=outputs, verbose=False
        )
    except Exception as error:
        cause = " ".join(str(error.__cause__ or error).split())[:400]
        raise ValueError(
            f"{graph.model.name} cannot be exported. Its forward must not branch on a tensor's values or fix "
            f"the batch size, as len(tensor) does. torch says: {cause}"
        ) from error
    assert program is not None
    _use_cheaper_operators(program.model)
    add_branches(program.model)
    # Each node holds a stack trace, with the paths of whoever exported it.
    ClearMetadataAndDocStringPass()(program.model)
    return program


def _use_cheaper_operators(model: Any) -> None:
    """Rewrite what torch makes of `x.square()` and `x * y.rsqrt()`, which onnxruntime runs slowly."""
    from onnx_ir.passes.common import RemoveUnusedNodesPass
    from onnxscript.rewriter.pattern import RewriteRule, RewriteRuleSet

    square = RewriteRule(lambda op, x: op.Pow(x, 2), lambda op, x: op.Mul(x, x))
    ratio = RewriteRule(lambda op, x, y: op.Mul(x, op.Reciprocal(y)), lambda op, x, y: op.Div(x, y))
    RewriteRuleSet([square, ratio], commute=True).apply_to_model(model)
    RemoveUnusedNodesPass()(model)  # onnxruntime would warn of the unused exponent.


@contextmanager
def _for_export(model: Forecaster) -> Iterator[None]:
    """Evaluation mode, no gradients, shortcuts, and none of the exporter's notes on its own internals."""
    training, silenced = model.training, logging.root.manager.disable
    rules = {layer: layer.backward for layer in model.implicit_layers().values()}
    for layer, rule in rules.items():
        layer.backward = Shortcut() if type(rule).solve is Backward.solve else rule
    model.eval()
    logging.disable(logging.WARNING)
    try:
        with torch.no_grad(), warnings.catch_warnings(action="ignore"):
            yield
    finally:
        for layer, rule in rules.items():
            layer.backward = rule
        model.train(training)
        logging.disable(silenced)
