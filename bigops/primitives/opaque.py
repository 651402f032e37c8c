"""One ONNX node that bigops has no mapping for, run by ONNX Runtime on each row alone."""

from __future__ import annotations

from functools import lru_cache
from typing import Any, Final, NoReturn

import numpy as np

from bigops.core.columns import Column, expand_all, from_rows
from bigops.core.errors import GraphError
from bigops.core.ir import Primitive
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

Results = tuple[tuple[str, Shape], ...]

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
    """An ONNX Runtime session of one thread, which is all that a single row can use."""
    import onnxruntime

    _check_model(model)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.log_severity_level = 4
    options.add_session_config_entry("session.load_model_format", "ONNX")
    try:
        return onnxruntime.InferenceSession(
            model, options, providers=["CPUExecutionProvider"], enable_fallback=False
        )
    except Exception as error:  # Its errors share no base class.
        raise GraphError(f"ONNX Runtime refuses it: {str(error).strip()[-300:]}") from None


def _opaque_type(*_: TensorType, op: str, model: bytes, results: Results) -> tuple[TensorType, ...]:
    _check_model(model)
    return tuple(TensorType(as_dtype(dtype), as_shape(shape)) for dtype, shape in results)


def _run(*arrays: Array, op: str, model: bytes, results: Results) -> tuple[Column, ...]:
    runner = session(model)
    names = [param.name for param in runner.get_inputs()]
    batch = expand_all(*arrays)
    rows = [
        runner.run(None, {name: a[i, ...].copy() for name, a in zip(names, batch, strict=True)})
        for i in range(len(batch[0]))
    ]
    for row in rows:
        for found, (dtype, shape) in zip(row, results, strict=True):
            if found.dtype != numpy_dtype(dtype) or not compatible(found.shape, shape):
                raise ValueError(
                    f"{op} gave {found.dtype}{show_shape(found.shape)}, "
                    f"not {dtype}{show_shape(shape)}"
                )
    return tuple(
        np.stack(column) if len({row.shape for row in column}) == 1 else from_rows(column)
        for column in zip(*rows, strict=True)
    )


def _gradient(*_: Any, op: str, **attrs: Any) -> NoReturn:
    raise GraphError(
        f"The ONNX operator {op} is opaque: ONNX Runtime runs it, and it has no gradient. "
        "Wrap its result in bo.stop_gradient, or register a rule that builds it from bo functions."
    )


# `model` is a serialised ONNX model of one `op` node, whose inputs are the operands in order.
# `results` gives the dtype and shape of each of its outputs.
opaque: Final = Primitive("opaque", _opaque_type, _run, _gradient, can_fail=lambda *_, **__: True)
