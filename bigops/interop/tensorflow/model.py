"""A frozen GraphDef or a SavedModel, read into one form."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Final

from bigops.core.errors import ModelError
from bigops.core.types import Shape, show_shape
from bigops.interop.tensorflow import protos
from bigops.interop.tensorflow.checkpoint import open_inside
from bigops.interop.tensorflow.graphs import Endpoint, NodeDef, read_nodes, tensor_named
from bigops.interop.tensorflow.plans import IDLE
from bigops.interop.tensorflow.state import FILLS_TABLE

MAX_BYTES: Final = 2**31 - 1  # No protobuf message is larger.
_INIT: Final = "__saved_model_init_op"
_ASSETS: Final = "saved_model_assets"
_NOT_OUTPUTS: Final = (
    *IDLE,
    *FILLS_TABLE,
    "Assert",
    "Const",
    "Placeholder",
    "PlaceholderWithDefault",
)


@dataclass(frozen=True)
class Port:
    """An input or an output, with the dtype code and the shape that the file declares, if any."""

    tensor: Endpoint
    dtype: int = 0
    shape: Shape | None = None

    def __str__(self) -> str:
        dtype = protos.dtype_name(self.dtype) if self.dtype else "?"
        return dtype + ("[...]" if self.shape is None else show_shape(self.shape))


@dataclass(frozen=True)
class ParsedModel:
    """`setup` are the nodes that fill variables and tables, given the file names in `feeds`."""

    format: str
    size: int
    folder: Path
    nodes: Mapping[str, NodeDef]
    functions: Mapping[str, Any]
    inputs: Mapping[str, Port]
    outputs: Mapping[str, Port]
    setup: tuple[str, ...]
    feeds: Mapping[Endpoint, str] = field(default_factory=dict)
    has_signature: bool = False


def read_model(path: str | os.PathLike[str], signature: str | None) -> ParsedModel:
    file = Path(path)
    saved = file.is_dir() or file.name == "saved_model.pb"
    folder = file if file.is_dir() else file.parent
    # A link is followed to a file that the user named, but not out of a model's folder.
    named = Path(os.path.realpath(file))
    where = (folder, "saved_model.pb") if file.is_dir() else (named.parent, named.name)
    with open_inside(*where) as stream:
        if os.fstat(stream.fileno()).st_size > MAX_BYTES:
            raise ModelError("it is over 2 GiB, which no graph is.")
        data = stream.read()
    if saved:
        return _saved_model(folder, data, signature)
    if signature is not None:
        raise ModelError("only a SavedModel has signatures. Name the inputs and outputs instead.")
    nodes, functions = _graph(protos.parse("GraphDef", data))
    inputs = {
        name: port(Endpoint(name), nodes) for name, n in nodes.items() if n.op == "Placeholder"
    }
    outputs = {name: port(Endpoint(name), nodes) for name in _ends(nodes)}
    setup = [name for name, n in nodes.items() if n.op in FILLS_TABLE or name == "init_all_tables"]
    return ParsedModel(
        "TensorFlow GraphDef", len(data), folder, nodes, functions, inputs, outputs, tuple(setup)
    )


def port(tensor: Endpoint, nodes: Mapping[str, NodeDef]) -> Port:
    if (node := nodes.get(tensor.node)) is None:
        raise ModelError(f"it has no node {tensor.node!r}. See its names with `bigops inspect`.")
    if not node.op.startswith("Placeholder"):
        return Port(tensor)
    dtype, shape = (node.attrs.get(name, protos.message("Attr")()) for name in ("dtype", "shape"))
    return Port(
        tensor, dtype.type, protos.to_shape(shape.shape) if shape.HasField("shape") else None
    )


def _graph(graph: Any) -> tuple[dict[str, NodeDef], dict[str, Any]]:
    functions = {protos.text(f.signature.name): f for f in graph.library.function}
    if not graph.node or not all(node.name and node.op for node in graph.node):
        raise ModelError("it holds no TensorFlow graph. Give a GraphDef or a SavedModel's folder.")
    return read_nodes(graph.node, functions), functions


def _ends(nodes: Mapping[str, NodeDef]) -> list[str]:
    """The nodes that nothing reads, less the unused ends that version 1's cond leaves behind."""
    read = {source for node in nodes.values() for source in node.sources}
    switches = {name for name, node in nodes.items() if node.op == "Switch"}
    return [
        name
        for name, node in nodes.items()
        if name not in read
        and node.op not in _NOT_OUTPUTS
        and not (node.op == "Identity" and switches.intersection(node.sources))
    ]


def _ports(infos: Any) -> dict[str, Port]:
    found = protos.entries(infos)
    if composite := [name for name, info in found.items() if not info.name]:
        raise ModelError(f"{composite} are sparse or ragged. Export a signature of dense tensors.")
    return {
        name: Port(tensor_named(protos.text(info.name)), info.dtype, protos.to_shape(info.shape))
        for name, info in found.items()
    }


def _saved_model(folder: Path, data: bytes, wanted: str | None) -> ParsedModel:
    saved = protos.parse("SavedModel", data)
    if not saved.meta_graph:
        raise ModelError("its saved_model.pb holds no graph. Export the model again.")
    meta = max(saved.meta_graph, key=lambda m: ("serve" in m.info.tags, -len(m.info.tags)))
    nodes, functions = _graph(meta.graph)
    signatures, collections = protos.entries(meta.signature), protos.entries(meta.collection)
    setup = [meta.saver.restore_op_name]
    setup += (
        [entry.value.name for entry in signatures.pop(_INIT).outputs] if _INIT in signatures else []
    )
    for key in collections.keys() & {"saved_model_main_op", "legacy_init_op"}:
        setup += collections[key].node_list.value
    name = wanted or (next(iter(signatures)) if len(signatures) == 1 else "serving_default")
    if name not in signatures:
        raise ModelError(
            f"it has no signature {name!r}. Pass one of {list(signatures)} as signature=, "
            "or export the model with one."
        )
    # Version 1 lists its assets in a collection.
    older = collections[_ASSETS].any_list.value if _ASSETS in collections else ()
    assets = [*(protos.parse("Asset", packed.value) for packed in older), *meta.asset]
    feeds = {asset.tensor.name: f"assets/{protos.text(asset.filename)}" for asset in assets}
    feeds[meta.saver.filename_tensor_name] = "variables/variables"
    return ParsedModel(
        "TensorFlow SavedModel",
        len(data),
        folder,
        nodes,
        functions,
        _ports(signatures[name].inputs),
        _ports(signatures[name].outputs),
        tuple(tensor_named(protos.text(target)).node for target in setup if target),
        {tensor_named(protos.text(fed)): file for fed, file in feeds.items() if fed},
        has_signature=True,
    )
