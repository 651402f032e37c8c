"""Reading a model file, and refusing a broken structure before any work is done on it."""

from __future__ import annotations

import heapq
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Final

from google.protobuf.message import DecodeError
from onnx import FunctionProto, GraphProto, ModelProto, NodeProto

from bigops.core.errors import ModelError

MAX_DEPTH: Final = 24  # Of subgraphs and function calls within one another.
MAX_NODES: Final = 500_000  # With functions expanded.
MAX_FILE_BYTES: Final = 2 << 30  # Protobuf's own limit.
_LOOP_TRACES: Final = 4  # A loop's body is imported up to this often, until its types settle.

ModelSource = str | os.PathLike[str] | ModelProto
FunctionKey = tuple[str, str, str]


def read_model(source: ModelSource) -> tuple[ModelProto, Path | None]:
    """The model, and the path that its external weights are relative to."""
    if isinstance(source, ModelProto):
        model, path = source, None
    elif isinstance(source, str | os.PathLike):
        path = Path(source)
        model = _parse(path)
    else:
        raise ModelError(f"An ONNX model is a path or a ModelProto, not {type(source).__name__}.")
    if not (model.graph.output and model.opset_import):
        raise ModelError(
            f"Cannot import {path or 'the model'}: it has no outputs or no opset, so it is "
            "truncated or not an ONNX model. Export it again."
        )
    return model, path


def _parse(path: Path) -> ModelProto:
    try:
        if path.exists() and not path.is_file():
            raise ModelError(f"Cannot open {path}: it is not a file. Give the .onnx file itself.")
        if path.stat().st_size > MAX_FILE_BYTES:
            raise ModelError(
                f"Cannot import {path}: it is past ONNX's limit of 2 GiB. Use external weights."
            )
        return ModelProto.FromString(path.read_bytes())
    except OSError as error:
        raise ModelError(f"Cannot open {path}: {error.strerror}. Check the path.") from None
    except DecodeError:
        raise ModelError(
            f"Cannot import {path}: it is truncated, not an ONNX model, or nested more than "
            f"{MAX_DEPTH} deep. Export it again."
        ) from None


def domain_of(domain: str) -> str:
    return "" if domain == "ai.onnx" else domain


def operator_name(node: NodeProto) -> str:
    plain = domain_of(node.domain) in ("", "ai.onnx.ml")
    return str(node.op_type) if plain else f"{node.domain}.{node.op_type}"


def label(node: NodeProto) -> str:
    """A node as errors name it. Many have no name, but all have outputs."""
    name = repr(node.name) if node.name else f"that gives {next(iter(node.output), '')!r}"
    return f"{operator_name(node)} node {name}"


def local_functions(model: ModelProto) -> dict[FunctionKey, FunctionProto]:
    return {(domain_of(f.domain), f.name, f.overload): f for f in model.functions}


def function_key(node: NodeProto) -> FunctionKey:
    return domain_of(node.domain), node.op_type, node.overload


def subgraphs(node: NodeProto) -> list[GraphProto]:
    return [attr.g for attr in node.attribute if attr.HasField("g")]


def walk(nodes: Iterable[NodeProto]) -> Iterator[NodeProto]:
    """The nodes, and those in their subgraphs."""
    stack = list(nodes)[::-1]
    while stack:
        yield (node := stack.pop())
        stack += [inner for graph in subgraphs(node) for inner in graph.node][::-1]


def check_nesting(model: ModelProto) -> None:
    """Refuse recursion, deep nesting, and a small file that would expand into a huge graph."""
    functions = local_functions(model)
    sizes: dict[tuple[FunctionKey, int], int] = {}

    def size(nodes: Sequence[NodeProto], depth: int) -> int:
        if depth > MAX_DEPTH:
            raise ModelError(
                f"its subgraphs and functions nest more than {MAX_DEPTH} deep, "
                "or a function calls itself. Flatten the model"
            )
        total = len(nodes)
        for node in nodes:
            traces = 1 if node.op_type == "If" else _LOOP_TRACES
            total += traces * sum(size(graph.node, depth + 1) for graph in subgraphs(node))
            if (key := function_key(node)) in functions:
                if (key, depth) not in sizes:
                    sizes[key, depth] = size(functions[key].node, depth + 1)
                total += sizes[key, depth]
        return total

    if size(model.graph.node, 0) > MAX_NODES:
        raise ModelError(f"it expands to more than the limit of {MAX_NODES:,} nodes. Split it")


def reads(node: NodeProto) -> set[str]:
    """The names that a node needs: its inputs, and what its subgraphs take from outside."""
    names = set(node.input)
    for graph in subgraphs(node):
        own = {v.name for v in (*graph.input, *graph.initializer)}
        own.update(name for inner in graph.node for name in inner.output)
        names |= {v.name for v in graph.output}.union(*map(reads, graph.node)) - own
    return names - {""}


def in_order(nodes: Sequence[NodeProto]) -> list[NodeProto]:
    """Each node after those it reads, and otherwise as in the file, which need not be sorted."""
    maker: dict[str, int] = {}
    for i, node in enumerate(nodes):
        for name in filter(None, node.output):
            if maker.setdefault(name, i) != i:
                raise ModelError(f"two nodes give the tensor {name!r}. Export the model again")
    waiting = [{maker[name] for name in reads(node) if name in maker} for node in nodes]
    readers = defaultdict(list)
    for i, makers in enumerate(waiting):
        for j in makers:
            readers[j].append(i)
    ready, order = [i for i, makers in enumerate(waiting) if not makers], []
    while ready:
        order.append(nodes[done := heapq.heappop(ready)])
        for i in readers[done]:
            waiting[i].remove(done)
            if not waiting[i]:
                heapq.heappush(ready, i)
    if len(order) < len(nodes):
        stuck = next(node for node, makers in zip(nodes, waiting, strict=True) if makers)
        raise ModelError(f"the graph has a cycle at or before the {label(stuck)}. Export it again")
    return order
