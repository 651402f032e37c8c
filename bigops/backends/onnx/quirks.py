"""Faults of ONNX Runtime's kernels that depend on its version and on the processor."""

from __future__ import annotations

import functools

import numpy as np
import onnxruntime as ort

from bigops.backends.onnx.builder import Builder, Quirks
from bigops.backends.onnx.model import Model


@functools.cache
def quirks_here() -> Quirks:
    """Those of the ONNX Runtime in this process, found by trying."""
    builder = Builder()
    builder.scope.inputs = x, codes = builder.wire("float32"), builder.wire("uint8")
    weights = builder.constant(np.full((64, 64), 127, np.int8))
    builder.scope.outputs = [
        x.op("Erf"),
        *builder.add("MatMulInteger", [codes, weights], ["int32"]),
    ]
    settings = ort.SessionOptions()
    settings.intra_op_num_threads = 1
    model = Model(builder).proto.SerializeToString()
    feeds = {x.name: np.full(17, np.nan, np.float32), codes.name: np.full((8, 64), 255, np.uint8)}
    erf, product = ort.InferenceSession(model, settings, ["CPUExecutionProvider"]).run(None, feeds)
    return Quirks(not np.isnan(erf).all(), bool((product != 64 * 255 * 127).any()))
