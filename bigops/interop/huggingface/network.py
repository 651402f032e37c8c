"""The network between the preprocessing and the answer: the folder's ONNX model, or an export."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Final

from bigops import functional as fn
from bigops.core.errors import ModelError
from bigops.core.ir import Value
from bigops.core.leaves import Input
from bigops.core.signature import ERROR_COLUMN
from bigops.core.table import Table
from bigops.core.types import FLOAT
from bigops.interop.huggingface.files import cache_file
from bigops.interop.huggingface.model import Model
from bigops.interop.onnx import import_onnx
from bigops.interop.pytorch import agrees
from bigops.modules import Graph
from bigops.primitives.extras import extra

_EXPORT_VERSION: Final = 3  # Raise it when an export changes, so that cached ones are made again.


@dataclass(frozen=True)
class Feed:
    """How rows become the network's inputs.

    values: what is made from the graph's `inputs`, by the names that networks take it under.
    probe: gives some rows, each with the tensors that transformers makes of it.
    """

    inputs: Sequence[Input]
    values: Mapping[str, Value]
    probe: Callable[[], list[tuple[Sequence[Any], Mapping[str, Any]]]]


# Maps values like those of a Feed to the outputs by name, in float32.
Network = Callable[[Mapping[str, Value]], dict[str, Value]]


def open_network(model: Model, auto_class: str, feed: Feed, file: Path | None) -> Network:
    """The network of the ONNX `file`, or else of an export, which is checked on `feed`.

    auto_class: the class of transformers that opens the model, if it has to be exported.
    """
    if file:
        return partial(_apply_graph, import_onnx(file))
    shapes = {name: value.shape for name, value in feed.values.items()}
    opened: list[Graph] = []

    def export(given: Path, target: Path) -> None:
        for module in model.export_libraries:
            extra(module)
        from bigops.interop.huggingface.export import quiet, write_network

        with quiet():
            answer = write_network(given, auto_class, shapes, target)
            opened.append(import_onnx(target))
            _check_export(Graph(feed.inputs, _apply_graph(opened[0], feed.values)), feed, answer)

    recipe = f"{_EXPORT_VERSION} {auto_class} {shapes}"
    with cache_file(model.find_sources(), "model.onnx", recipe, export) as made:
        return partial(_apply_graph, opened[0] if opened else import_onnx(made))


def _check_export(graph: Graph, feed: Feed, answer: Callable[[Mapping[str, Any]], Any]) -> None:
    """Compare the graph with transformers, from the raw rows to the network's output."""
    for row, tensors in feed.probe():
        try:
            expected = answer(tensors)
        except (IndexError, RuntimeError, ValueError):
            continue  # Such as an empty text, for a tokenizer that adds no tokens.
        rows = {given.name: [item] for given, item in zip(feed.inputs, row, strict=True)}
        found = graph.run(rows, on_error="null")
        (problem,) = found.pop(ERROR_COLUMN)
        if problem or not all(map(agrees, (ours[0] for ours in found.values()), expected)):
            raise ModelError(
                f"the export does not give transformers' own answer for {str(row)[:60]}. "
                f"{problem or 'The numbers differ.'} Build the steps from bo.tokenize or "
                "bo.decode_image, and import the model with bo.import_model."
            )


def _apply_graph(network: Graph, offered: Mapping[str, Value]) -> dict[str, Value]:
    if "input_ids" in offered:  # A model takes zeros where the tokenizer gives no types.
        offered = {"token_type_ids": fn.zeros_like(offered["input_ids"]), **offered}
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
    others = () if names[0].endswith("_logits") else outputs  # Those come as a pair.
    value = next((outputs[name] for name in (*names, *others) if name in outputs), None)
    if value is None or value.ndim != ndim or (names[0] != "logits" and "logits" in outputs):
        raise ModelError(
            f"its ONNX model gives {', '.join(outputs)}, where {names[0]} is needed. "
            "Pass onnx=False to export it afresh, or use bo.import_onnx."
        )
    return value
