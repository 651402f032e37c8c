"""Writing a graph as an ONNX model whose first axis is the rows."""

from __future__ import annotations

import os
import uuid
import warnings
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, Final

import onnx
from onnx import numpy_helper

from bigops import storage
from bigops.backends.onnx.builder import Builder, RowByRow, Unsupported, Wire
from bigops.backends.onnx.model import Model
from bigops.backends.onnx.table import NULL_MESSAGE, REASONS, lower
from bigops.backends.onnx.tensors import Tensor, row_by_row, stack_rows
from bigops.core.errors import ModelError
from bigops.core.function import Function
from bigops.core.ir import Value
from bigops.core.leaves import Input
from bigops.core.signature import Signature
from bigops.core.types import FLOAT
from bigops.formats.onnx_nulls import hides_own_nulls, replace_nulls
from bigops.primitives.dataset.over_rows import reduces_rows
from bigops.storage.files import own_path
from bigops.transforms.simplify import simplify

_MOST_INLINE: Final = 2**31 - 2**27  # Protobuf's limit, less room for the nodes.
_ALIGNMENT: Final = 1 << 16  # At such offsets, a reader can map the weights into memory.
_MOST_DEPTH: Final = 30  # Protobuf reads 100 levels of messages, and a subgraph takes three.


def export_onnx(
    graph: Signature, path: str | os.PathLike[str], never_null: Collection[str] = ()
) -> None:
    """Write `graph` to `path`. Weights past 2 GB go to a second file beside it."""
    outputs = list(_flatten_outputs(graph.outputs))
    names = [*(value.name for value in graph.inputs), *(name for name, _ in outputs)]
    if not graph.inputs:
        raise ModelError("Cannot export a graph without inputs, since it has no rows. Add one.")
    if repeated := [name for i, name in enumerate(names) if not name or name in names[:i]]:
        raise ModelError(
            f"Cannot export the output {repeated[0]!r}: ONNX needs a name of its own for each "
            'input and output. Rename it with graph.select({"old name": "new name"}).'
        )
    function = simplify(Function(graph.inputs, tuple(value for _, value in outputs)))
    if any(map(reduces_rows, function.walk())):  # Or its tests of nulls would be blamed first.
        raise ModelError(f"Cannot export over_rows: {REASONS['over_rows']}")
    function, notes = replace_nulls(function, _nullable(graph, never_null))
    function = simplify(function)
    # Some input must tell the number of rows.
    inputs = [x for x in graph.inputs if x in function.used] or [graph.inputs[0]]
    function = Function(tuple(inputs), function.results)
    names = [*(x.name for x in inputs), *names[len(graph.inputs) :]]
    try:
        try:
            builder = _lower_model(function, inputs, names, together=True)
        except RowByRow:
            builder = _lower_model(function, inputs, names, together=False)
    except Unsupported as error:
        raise ModelError(f"Cannot export {error}") from None
    if builder.scope.depth > _MOST_DEPTH:
        raise ModelError(
            f"Cannot export branches and loops that nest more than {_MOST_DEPTH} deep. "
            "Use bo.switch for a long chain of alternatives."
        )
    if builder.makes_nulls:
        warnings.warn(f"The exported model fails on some rows. {NULL_MESSAGE}", stacklevel=3)
    for note in notes:
        warnings.warn(f"An ONNX tensor is never null. {note}", stacklevel=3)
    if graph.encodings:
        forms = f"as text, or as ticks of this unit: {dict(graph.encodings)}"
        warnings.warn(f"The exported model takes some inputs {forms}.", stacklevel=3)
    _write(Model(builder), os.fspath(path))


def _nullable(graph: Signature, never_null: Collection[str]) -> list[Input]:
    """The inputs that may be null when the function gets them."""
    names = [x.name for x in graph.inputs]
    if isinstance(never_null, str) or not set(never_null) <= set(names):
        raise ModelError(f"never_null is a list of the inputs {names}, but got {never_null!r}.")
    inputs = (x for x in graph.inputs if x.name not in never_null)
    return [x for x in inputs if graph.missing != "nan" or x.dtype not in FLOAT or x.ndim]


def _flatten_outputs(outputs: Any, prefix: str = "") -> Iterator[tuple[str, Value]]:
    """Each value, with the keys that lead to it in a Table joined by dots."""
    for key, output in outputs.items():
        if isinstance(output, Value):
            yield f"{prefix}{key}", output
        else:
            yield from _flatten_outputs(output, f"{prefix}{key}.")


def _lower_model(
    function: Function, inputs: Sequence[Input], names: Sequence[str], together: bool
) -> Builder:
    prefix = "_"
    while any(name.startswith(prefix) for name in names):
        prefix += "_"
    builder = Builder(portable=True, prefix=prefix, null_as_nan=not hides_own_nulls(function))

    def declare_wire(wire: Wire, name: str, value: Value) -> Wire:
        if wire.dtype == "bytes":
            raise Unsupported(f"{name!r}: ONNX has no dtype for bytes. Use strings or uint8.")
        sizes = (f"{name}_{i}" if n is None else n for i, n in enumerate(value.shape))
        wire.name, wire.dims = name, ["rows", *sizes]
        return wire

    def results_of(*args: Tensor) -> list[Tensor]:
        return lower(builder, function, args)

    args = [stack_rows(declare_wire(builder.wire(x.dtype), x.name, x), x.shape) for x in inputs]
    builder.scope.inputs, count = [arg.wire for arg in args], args[0].wire.size(0)
    results = results_of(*args) if together else row_by_row(results_of, *args)
    builder.scope.outputs = [
        declare_wire(result.for_rows(count).wire.op("Identity"), name, value)
        for result, name, value in zip(results, names[len(args) :], function.results, strict=True)
    ]
    return builder


def _write(model: Model, path: str) -> None:
    weights = {t.name: t for t in model.proto.graph.initializer if t.name in model.weights}
    if sum(array.nbytes for array in model.weights.values()) > _MOST_INLINE:
        _write_weights(model, weights, path)
    else:
        for name, tensor in weights.items():
            tensor.CopyFrom(numpy_helper.from_array(model.weights[name], name))
    with storage.replace_file(path) as scratch:
        scratch.write_bytes(model.proto.SerializeToString())


def _write_weights(model: Model, tensors: Mapping[str, onnx.TensorProto], path: str) -> None:
    path = path if storage.is_remote(path) else own_path(path)
    # A new name, so that an earlier model at `path` keeps its weights until this one replaces it.
    location = f"{os.path.basename(path)}.{uuid.uuid4().hex[:8]}.data"
    beside = path.removesuffix(os.path.basename(path)) + location
    with storage.replace_file(beside, permissions_of=path) as scratch, scratch.open("wb") as file:
        for name, array in model.weights.items():
            offset = file.seek(-(-file.tell() // _ALIGNMENT) * _ALIGNMENT)
            bits = array.view(f"u{array.itemsize}")  # bfloat16 has no byte order of its own.
            bits.astype(bits.dtype.newbyteorder("<"), copy=False).tofile(file)
            del tensors[name].external_data[:]
            for key, value in {
                "location": location,
                "offset": offset,
                "length": array.nbytes,
            }.items():
                tensors[name].external_data.add(key=key, value=str(value))
