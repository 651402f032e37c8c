"""One ONNX node that bigops has no mapping for, run by ONNX Runtime."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any, Final, NoReturn

import numpy as np

from bigops.core.columns import Column, expand, expand_all, from_rows
from bigops.core.errors import GraphError
from bigops.core.ir import Primitive, always
from bigops.core.types import (
    Array,
    Shape,
    TensorType,
    as_dtype,
    as_shape,
    compatible,
    numpy_dtype,
    show_shape,
)
from bigops.primitives.math.integer_products import unsign_weights

Results = tuple[tuple[str, Shape], ...]
Axes = tuple[tuple[int | None, ...], tuple[int, ...]]

_DOMAINS: Final = ("", "ai.onnx.ml", "com.microsoft")
# Their answer for a row would depend on the rows that the same session ran before.
RANDOM: Final = frozenset(
    """Bernoulli BiasDropout BitmaskBiasDropout BitmaskDropout Dropout Multinomial RandomNormal
    RandomNormalLike RandomUniform RandomUniformLike""".split()
)


@lru_cache(maxsize=256)
def _check_model(model: bytes) -> None:
    """The bytes may come from an untrusted file. They must only compute, from their operands."""
    import onnx
    from google.protobuf.message import DecodeError

    try:
        proto = onnx.ModelProto.FromString(model)
    except DecodeError:
        raise GraphError("its model is damaged.") from None
    graph = proto.graph
    if len(graph.node) != 1 or proto.functions or proto.metadata_props or graph.sparse_initializer:
        raise GraphError("its model must be one node and nothing else.")
    (node,) = graph.node
    if node.domain not in _DOMAINS or node.op_type == "EPContext":  # That one loads a binary.
        raise GraphError(f"{node.op_type} of the domain {node.domain!r} is not allowed.")
    if node.op_type in RANDOM:
        raise GraphError(f"{node.op_type} is random, so a row's answer would not be its own.")
    tensors = list(graph.initializer)
    for attr in node.attribute:
        if (
            attr.HasField("g")
            or attr.graphs
            or attr.HasField("sparse_tensor")
            or attr.sparse_tensors
        ):
            raise GraphError("its node cannot hold a subgraph or a sparse tensor.")
        tensors += [attr.t, *attr.tensors]
    if any(tensor.external_data or tensor.data_location for tensor in tensors):
        raise GraphError("its model cannot refer to other files.")


@lru_cache(maxsize=256)
def session(model: bytes) -> Any:
    """An ONNX Runtime session of one thread, for the rows that no region takes."""
    import onnx
    import onnxruntime

    _check_model(model)
    unsign_weights((proto := onnx.ModelProto.FromString(model)).graph)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.log_severity_level = 4
    options.add_session_config_entry("session.load_model_format", "ONNX")
    try:
        return onnxruntime.InferenceSession(
            proto.SerializeToString(), options, ["CPUExecutionProvider"], enable_fallback=False
        )
    except Exception as error:  # Its errors share no base class.
        raise GraphError(f"ONNX Runtime refuses it: {str(error).strip()[-300:]}") from None


def _opaque_type(
    *operands: TensorType, op: str, model: bytes, results: Results, axes: Axes | None = None
) -> tuple[TensorType, ...]:
    _check_model(model)
    if axes and tuple(map(len, axes)) != (len(operands), len(results)):
        raise GraphError("it needs one batch axis, or None, for each operand and result.")
    return tuple(TensorType(as_dtype(dtype), as_shape(shape)) for dtype, shape in results)


def _run(
    *arrays: Array, op: str, model: bytes, results: Results, axes: Axes | None = None
) -> tuple[Column, ...]:
    runner = session(model)
    names = [param.name for param in runner.get_inputs()]

    def call(operands: Iterable[Array]) -> list[Array]:
        feeds = {name: np.asarray(a, order="C") for name, a in zip(names, operands, strict=True)}
        found: list[Array] = runner.run(None, feeds)
        return found

    if axes and all(len(a) == 1 or at is not None for a, at in zip(arrays, axes[0], strict=True)):
        count = max(map(len, arrays))
        merged = call(
            a[0, ...] if at is None else np.moveaxis(expand(a, count).squeeze(at + 1), 0, at)
            for a, at in zip(arrays, axes[0], strict=True)
        )
        pairs = zip(merged, axes[1], strict=True)
        batches = tuple(np.expand_dims(np.moveaxis(y, at, 0), at + 1) for y, at in pairs)
        if any(len(batch) != count for batch in batches):
            raise ValueError(f"{op} did not give a result for each row")
        _check_row([batch[0] for batch in batches], op, results)
        return batches
    batch = expand_all(*arrays)
    rows = [call(a[i, ...] for a in batch) for i in range(len(batch[0]))]
    for row in rows:
        _check_row(row, op, results)
    return tuple(
        np.stack(column) if len({row.shape for row in column}) == 1 else from_rows(column)
        for column in zip(*rows, strict=True)
    )


def _check_row(row: Sequence[Array], op: str, results: Results) -> None:
    for found, (dtype, shape) in zip(row, results, strict=True):
        if found.dtype != numpy_dtype(dtype) or not compatible(found.shape, shape):
            raise ValueError(
                f"{op} gave {found.dtype}{show_shape(found.shape)}, not {dtype}{show_shape(shape)}"
            )


def _gradient(*_: Any, op: str, **attrs: Any) -> NoReturn:
    raise GraphError(
        f"The ONNX operator {op} is opaque: ONNX Runtime runs it, and it has no gradient. "
        "Wrap its result in bo.stop_gradient, or register a rule that builds it from bo functions."
    )


# `model` is a serialised ONNX model of one `op` node, whose inputs are the operands in order.
# `results` gives the dtype and shape of each of its outputs. Each row runs alone, unless `axes`
# gives the batch axis, of size 1, of each operand and each result. Rows must share an operand that
# has None there.
opaque: Final = Primitive("opaque", _opaque_type, _run, _gradient, can_fail=always)
