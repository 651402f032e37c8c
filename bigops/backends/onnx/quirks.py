"""Faults of ONNX Runtime's kernels that depend on its version and on the processor."""

from __future__ import annotations

import functools

import numpy as np
import onnxruntime as ort

from bigops.backends.onnx.builder import Builder, Quirks
from bigops.backends.onnx.elementwise import isnan
from bigops.backends.onnx.model import Model
from bigops.backends.onnx.quantised import LAYER, quantised_by_row
from bigops.core.types import Array


@functools.cache
def quirks_here() -> Quirks:
    """Those of the ONNX Runtime in this process, found by trying."""
    builder = Builder()
    builder.scope.inputs = x, codes = builder.wire("float32"), builder.wire("uint8")
    weights = builder.constant(np.full((64, 64), 127, np.int8))
    builder.scope.outputs = [
        x.op("Erf"),
        isnan(x).where(np.inf, x).op("Sqrt"),
        *builder.add("MatMulInteger", [codes, weights], ["int32"]),
    ]
    given = np.full(17, np.nan, np.float32), np.full((8, 64), 255, np.uint8)
    erf, root, product = _run(builder, *given)
    saturates = bool((product != 64 * 255 * 127).any())
    return Quirks(not np.isnan(erf).all(), saturates, _fuses_inexactly(), not np.isinf(root).all())


def _fuses_inexactly() -> bool:
    """A compiler may round the scaling and the bias as one, which depends on the processor."""
    builder, rng = Builder(), np.random.default_rng(0)
    rows, scales, bias = np.split(rng.standard_normal((18, 37), np.float32), [16, 17])
    given = rng.integers(-64, 64, (37, 37), np.int8), scales[0], np.zeros(37, np.int8), bias[0]
    builder.scope.inputs = [x := builder.wire("float32")]
    fused = builder.add(LAYER, [x, *map(builder.constant, given)], ["float32"])
    builder.scope.outputs = [*fused, *quantised_by_row(x, 3)]
    found, codes, scale, zero = _run(builder, rows[None])
    total = (codes.astype(np.int32) - zero) @ given[0]
    return not np.array_equal(found, total.astype(np.float32) * (scale * scales) + bias)


def _run(builder: Builder, *arrays: Array) -> list[Array]:
    settings = ort.SessionOptions()
    settings.intra_op_num_threads = 1
    model = Model(builder).proto.SerializeToString()
    feeds = {wire.name: array for wire, array in zip(builder.scope.inputs, arrays, strict=True)}
    session = ort.InferenceSession(model, settings, ["CPUExecutionProvider"])
    found: list[Array] = session.run(None, feeds)
    return found
