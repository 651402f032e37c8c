"""The network between the preprocessing and the answer: the folder's ONNX model, or an export."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Final

from bigops import functional as fn
from bigops.core.errors import ModelError
from bigops.core.ir import Value
from bigops.core.table import Table
from bigops.core.types import FLOAT
from bigops.interop.huggingface.files import Folder, cached
from bigops.interop.onnx import import_onnx
from bigops.modules import Graph
from bigops.primitives.extras import extra

_ONNX: Final = ("onnx/model.onnx", "model.onnx")
_EXPORT_VERSION: Final = 1  # Raise it when an export changes, so that cached ones are made again.


def apply_network(
    folder: Folder, auto_class: str, offered: Mapping[str, Value], onnx: str | bool
) -> dict[str, Value]:
    """The model's outputs by name, in float32, for those of the `offered` inputs that it takes.

    auto_class: the class of transformers that opens the model, if it has to be exported.
    """
    names = [onnx] if isinstance(onnx, str) else _ONNX if onnx else ()
    for name in names:
        if file := folder.first(name):
            folder.existing(f"{name}_data", f"{name}.data")  # A large model's weights.
            return _applied(import_onnx(file), offered)
    if isinstance(onnx, str):
        raise ModelError(f"it has no file {onnx}.")
    config = folder.settings("config.json")
    if "auto_map" in config or "quantization_config" in config:
        raise ModelError(
            "it needs code of its own or of a quantising library, and bigops runs neither. "
            "Export it to ONNX yourself, as model.onnx in its folder."
        )
    shapes = {name: value.shape for name, value in offered.items()}

    def export(given: Path, target: Path) -> None:
        for module in ("torch", "onnxscript", "transformers"):
            extra(module)
        from bigops.interop.huggingface.exporting import write_network

        write_network(given, auto_class, shapes, target)

    sources = [*folder.existing("config.json"), *folder.weights()]
    with cached(sources, "model.onnx", f"{_EXPORT_VERSION} {auto_class} {shapes}", export) as file:
        return _applied(import_onnx(file), offered)


def _applied(network: Graph, offered: Mapping[str, Value]) -> dict[str, Value]:
    if unknown := [given.name for given in network.inputs if given.name not in offered]:
        raise ModelError(
            f"its ONNX model takes {', '.join(unknown[:3])}, but only {', '.join(offered)} can be "
            "made from a row. Pass onnx=False to export it afresh, or use bo.import_onnx."
        )
    fed = {given.name: fn.cast(offered[given.name], given.dtype) for given in network.inputs}
    found: Any = network(Table(fed))
    results = found.values() if isinstance(found, Table) else [found]
    pairs = zip(network.outputs, results, strict=True)
    return {name: fn.cast(value, "float32") for name, value in pairs if value.dtype in FLOAT}


def output_of(outputs: Mapping[str, Value], ndim: int, *names: str) -> Value:
    """The output with one of these `names`, or else the first, which must have this rank."""
    value = next((outputs[name] for name in (*names, *outputs) if name in outputs), None)
    if value is None or value.ndim != ndim or (names[0] != "logits" and "logits" in outputs):
        raise ModelError(
            f"its ONNX model gives {', '.join(outputs)}, where {names[0]} is needed. "
            "Pass onnx=False to export it afresh, or use bo.import_onnx."
        )
    return value
