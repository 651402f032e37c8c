"""From an exported decoder to the functions that `generate` runs."""

from __future__ import annotations

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Final

from bigops.core import tree
from bigops.core.function import Function, ancestors, close_over
from bigops.core.ir import Node, Value
from bigops.core.leaves import PLACEHOLDER, placeholder
from bigops.core.table import Table
from bigops.interop.onnx import import_onnx
from bigops.transforms.simplify import simplify

# The files of an export.
DECODER: Final = "decoder.onnx"
ENCODER: Final = "encoder.onnx"
SOFTCAPS: Final = "softcaps.json"


def read_networks(file: Path) -> dict[str, Any]:
    """All of a `Decoder`'s attributes but `choose`."""
    whole = _import_function(file, batch_axis=None)
    (token, position, state, *attended), (*parts, logits) = whole.params, whole.results
    ends, crosses, projected = [], [], []
    for query, key, value, bias in zip(*[iter(parts)] * 4, strict=True):
        crosses.append(any(x is state for node in ancestors([key]) for x in node.inputs))
        ends.append([query] if crosses[-1] else [query, key, value, bias])
        projected += [key, value] * crosses[-1]
    starts = [[token, position], *([result] for result in attended)]
    found = {
        "stages": _cut_stages(starts, [*ends, [logits]]),
        "crosses": tuple(crosses),
        "softcaps": tuple(json.loads(file.with_name(SOFTCAPS).read_bytes())),
    }
    if not projected:
        return found
    encoder = _import_function(file.with_name(ENCODER), batch_axis=0)
    return {**found, "encoder": encoder, "projection": Function((state,), tuple(projected))}


def _import_function(file: Path, batch_axis: int | None) -> Function:
    graph = import_onnx(file, batch_axis)
    params = {given.name: placeholder(given.type) for given in graph.inputs}
    return simplify(Function(tuple(params.values()), tuple(tree.leaves(graph(Table(params))))))


def _cut_stages(
    starts: Sequence[Sequence[Value]], ends: Sequence[Sequence[Value]]
) -> tuple[Function, ...]:
    """A function from each start to its end, which also hands on what later ones need."""
    first_use: dict[Node, int] = {}
    for i, results in enumerate(ends):
        for node in ancestors(results, lambda value: value.node in first_use):
            first_use[node] = -1 if node.primitive is PLACEHOLDER else i
    stages: list[Function] = []
    needed: list[Value] = []
    for i in reversed(range(len(ends))):
        own = {node for node, stage in first_use.items() if stage == i}
        (stage,), needed = close_over([[*ends[i], *needed]], own.__contains__, starts[i])
        stages.insert(0, stage)
    return tuple(stages)
