"""From an ONNX model to a Graph.

The model is imported at batch size 1: each input row gets a batch axis, and each output loses it.
So an If, a Loop or a reduction with no axis sees one row, as it would if that row were run alone.
"""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from onnx import ModelProto, TypeProto, ValueInfoProto

from bigops import storage
from bigops.core.errors import ModelError
from bigops.core.ir import Value
from bigops.core.leaves import Input, constant_value
from bigops.core.types import Shape
from bigops.interop.batch_axes import batch_size, check_rows_apart, with_batch, without_batch
from bigops.interop.description import Description
from bigops.interop.onnx.casts import never_dropped
from bigops.interop.onnx.ml_maps import map_input, map_keys
from bigops.interop.onnx.model import (
    ModelSource,
    check_nesting,
    operator_name,
    read_model,
    reads,
    walk,
)
from bigops.interop.onnx.sequences import Items, Stacked
from bigops.interop.onnx.size_expressions import always_equals
from bigops.interop.onnx.tensors import (
    Carried,
    declared_shape,
    dtype_of,
    show_type,
    unsupported_type,
)
from bigops.interop.onnx.training import ModuleState
from bigops.interop.onnx.translate import Scope, Translator, opsets_of
from bigops.interop.onnx.weight_files import weight_files
from bigops.interop.problems import FAILED
from bigops.interop.random_keys import key_inputs
from bigops.modules import Graph


def import_onnx(
    path: ModelSource, batch_axis: int | None = 0, *, key: Input | None = None
) -> Graph:
    """The graph of an ONNX model, given as a path or a ``ModelProto``.

    The model's `batch_axis` becomes the rows, and each row gets the answer that the model gives
    for that row alone. With ``batch_axis=None`` a whole input tensor is one row. Names are kept,
    and every inner tensor can be asked for as an output. `key` is one more input, such as an id,
    that random operators draw from. Without it, they draw from the row's other inputs.

    >>> import bigops as bo
    >>> import onnx.parser
    >>> text = "g (float[n, 2] x) => (float[n, 2] y) { y = Relu(x) }"
    >>> model = onnx.parser.parse_model('<ir_version: 9, opset_import: ["": 18]>' + text)
    >>> bo.import_onnx(model).run({"x": [[-1, 2]]})["y"].tolist()
    [[0.0, 2.0]]
    """
    with _open_model(path) as (model, file):
        graph, translator = _import(model, file, batch_axis, key)
    if graph is None:
        raise translator.problems.error(
            path if file else "the model", "bigops.interop.onnx.register"
        )
    return graph


def describe(path: ModelSource, batch_axis: int | None = 0) -> Description:
    """A model's inputs, outputs and operators, and whatever would stop its import."""
    with _open_model(path) as (model, file):
        _, translator = _import(model, file, batch_axis)
    nodes = [*model.graph.node, *(node for f in model.functions for node in f.node)]
    return Description(
        "ONNX",
        {str(info.name): show_type(info.type) for info in _inputs(model)},
        {str(info.name): show_type(info.type) for info in model.graph.output},
        dict(sorted(Counter(map(operator_name, walk(nodes))).items())),
        dict(sorted(Counter(translator.opaque.values()).items())),
        tuple(translator.problems),
    )


@contextmanager
def _open_model(source: ModelSource) -> Iterator[tuple[ModelProto, Path | None]]:
    if isinstance(source, str | os.PathLike):
        with storage.fetch_local(source, weight_files) as file:
            yield read_model(file)
    else:
        yield read_model(source)


def _inputs(model: ModelProto) -> list[ValueInfoProto]:
    weights = {tensor.name for tensor in model.graph.initializer}
    return [info for info in model.graph.input if info.name not in weights]


def _names(declared: TypeProto) -> list[str]:
    return [dim.dim_param for dim in declared.tensor_type.shape.dim]


@dataclass(frozen=True)
class _Batching:
    """Where a model keeps its batch: on `axis`, unless a tensor has its `name` elsewhere."""

    axis: int | None
    size: int
    name: str | None
    others: frozenset[str]  # The names of the sizes that lie beside the batch, such as a length.
    free: frozenset[str] = frozenset()  # The names of all the inputs' sizes.

    @staticmethod
    def of(inputs: Sequence[ValueInfoProto], axis: int | None) -> _Batching:
        size = batch_size([declared_shape(info.type) for info in inputs], axis)
        if axis is None:
            return _Batching(None, size, None, frozenset())
        named = [names for info in inputs if len(names := _names(info.type)) > axis]
        if axis and not named:
            raise ModelError(f"no input has an axis {axis}. Pass another batch_axis")
        name = next(filter(None, (names[axis] for names in named)), None)
        beside = {other for names in named if names[axis] == name for other in names}
        free = frozenset(other for info in inputs for other in _names(info.type))
        return _Batching(axis, size, name, frozenset(beside - {name, ""}), free)

    def _is_batch(self, name: str) -> bool:
        """Whether a declared size is the batch's: by its name, or as an expression."""
        known = {self.name: self.size} if self.name else {}
        return name == self.name or always_equals(name, self.size, known, self.free)

    def _axis(self, declared: TypeProto, shape: Shape, is_input: bool) -> int | None:
        """The batch axis of a tensor that has `shape` at this batch size, if it has one."""
        if (axis := self.axis) is None:
            return None
        names, given = _names(declared), declared_shape(declared)
        if given is None or len(given) != len(shape):
            return axis if shape[axis : axis + 1] == (self.size,) else None
        named = [
            i for i, name in enumerate(names) if shape[i] in (None, 1) and self._is_batch(name)
        ]
        if named:
            return axis if axis in named else named[0]
        if axis < len(shape):
            free = (is_input and names[axis] not in self.others) or given[axis] == self.size
            if shape[axis] == self.size or (shape[axis] is None and free):
                return axis
        # As in an LSTM's last state: a size that the file leaves free, but that is 1 for one row.
        sizes = zip(given, shape, strict=True)
        return next((i for i, pair in enumerate(sizes) if pair == (None, 1)), None)

    def feed(self, info: ValueInfoProto) -> tuple[Input, Value]:
        """An input of one row, and the same as the model sees it."""
        if not info.type.HasField("tensor_type"):
            raise unsupported_type(show_type(info.type))
        dtype, shape = dtype_of(info.type.tensor_type.elem_type), declared_shape(info.type)
        if shape is None:
            raise ModelError("its rank is not declared. Give it a shape, whose sizes may be free")
        axis = self._axis(info.type, shape, is_input=True)
        if axis is None:
            return (whole := Input(info.name, dtype, shape)), whole
        row = Input(info.name, dtype, shape[:axis] + shape[axis + 1 :])
        return row, with_batch(row, axis, self.size)

    def row(self, value: Value, declared: TypeProto) -> Value:
        """A tensor of the model without its batch axis. One that has none is the row's whole."""
        axis = self._axis(declared, value.shape, is_input=False)
        return value if axis is None else without_batch(value, axis, self.size)

    def output(self, found: Any, declared: TypeProto) -> Any:
        if isinstance(found, Carried):
            raise unsupported_type(found.dtype)
        if isinstance(found, Items) and found.values:
            return tuple(self.row(item, declared.sequence_type.elem_type) for item in found.values)
        if isinstance(found, Stacked):
            return found.value
        if not isinstance(found, Value):
            raise ModelError("it holds no tensor")
        if self._axis(declared, found.shape, is_input=False) is None:
            check_rows_apart(found, self.size)
        return self.row(found, declared)


def _import(
    model: ModelProto, path: Path | None, batch_axis: int | None, key: Input | None = None
) -> tuple[Graph | None, Translator]:
    translator = Translator(model, path)
    build = partial(_build, model, translator, batch_axis, key_inputs(key))
    graph = translator.problems.attempt("The model", build)
    return (None if translator.problems else graph), translator


def _build(
    model: ModelProto, translator: Translator, batch_axis: int | None, ids: tuple[Input, ...]
) -> Graph | None:
    check_nesting(model)
    translator.state = ModuleState.read(model)
    batching = _Batching.of(_inputs(model), batch_axis)
    keys = map_keys(model.graph)
    rows, scope = [], Scope({}, opsets_of(model))
    for info in _inputs(model):
        feed = partial(map_input, keys=keys[info.name]) if info.name in keys else batching.feed
        fed = translator.problems.attempt(f"Input {info.name!r}", partial(feed, info))
        row, scope.values[info.name] = (FAILED, FAILED) if fed is FAILED else fed
        rows.append(row)
    read = set().union(*map(reads, model.graph.node))
    used = tuple(value for name, value in scope.values.items() if name in read)
    scope = replace(
        scope, key=ids or used or tuple(scope.values.values()), shown=never_dropped(model.graph)
    )
    outputs, metadata = {}, {}
    for info, found in zip(model.graph.output, translator.graph(model.graph, scope), strict=True):
        if found is not FAILED:
            convert = partial(batching.output, found, info.type)
            outputs[info.name] = translator.problems.attempt(f"Output {info.name!r}", convert)
        if isinstance(found, Value) and found in translator.metadata:
            metadata[info.name] = translator.metadata[found]
    if translator.problems:
        return None
    declared = {info.name: info.type for info in model.graph.value_info}
    layers = {
        name: batching.row(value, declared.get(name, TypeProto()))
        for node in model.graph.node
        for name in node.output
        if isinstance(value := scope.values.get(name), Value)
        and name not in outputs
        and constant_value(value) is None
    }
    missing = "nan" if translator.takes_missing else "null"
    inputs = [*rows, *ids]
    graph = Graph(inputs, outputs, layers=layers, metadata=metadata, missing=missing, keys=keys)
    state = translator.state
    return Graph._of(state.attach(graph._signature, scope.values)) if state else graph
