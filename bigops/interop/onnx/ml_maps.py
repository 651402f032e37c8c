"""Map inputs. One that feeds a DictVectorizer becomes a vector whose elements have its keys."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from onnx import GraphProto, ValueInfoProto

from bigops import functional as fn
from bigops.core.errors import ModelError
from bigops.core.ir import Value
from bigops.core.leaves import Input
from bigops.core.types import NUMBER
from bigops.interop.adapters import SourceNode
from bigops.interop.onnx.common import accepting
from bigops.interop.onnx.tensors import dtype_of


@dataclass(frozen=True)
class MapInput:
    """A map as the nodes see it."""

    values: Value
    keys: list[Any]


def map_keys(graph: GraphProto) -> dict[str, list[Any]]:
    """For each map input, the keys that some DictVectorizer reads."""
    maps = {info.name for info in graph.input if info.type.HasField("map_type")}
    keys: dict[str, dict[Any, None]] = {}
    for node in graph.node:
        if node.op_type == "DictVectorizer" and node.input[:1] and node.input[0] in maps:
            for given in node.attribute:
                words = [word.decode() for word in given.strings]
                keys.setdefault(node.input[0], {}).update(dict.fromkeys([*words, *given.ints]))
    return {name: list(found) for name, found in keys.items()}


def map_input(info: ValueInfoProto, keys: list[Any]) -> tuple[Input, MapInput]:
    """An input of one row, and the same as `vectorise_map` takes it."""
    dtype = dtype_of(info.type.map_type.value_type.tensor_type.elem_type)
    if dtype not in NUMBER:
        raise ModelError(f"a map's values must be numbers, but are {dtype}")
    row = Input(info.name, dtype, (len(keys),))
    return row, MapInput(row, keys)


def vocabulary(node: SourceNode) -> list[Any]:
    return [*node.attribute("string_vocabulary", []), *node.attribute("int64_vocabulary", [])]


@accepting(MapInput)
def vectorise_map(entries: Any, *, wanted: list[Any]) -> Value:
    if not isinstance(entries, MapInput):
        raise ModelError("it must read one of the model's map inputs")
    places = {key: i for i, key in enumerate(entries.keys)}
    return fn.take(entries.values, [places[key] for key in wanted])[None]
