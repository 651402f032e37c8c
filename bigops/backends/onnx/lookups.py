"""Finding elements in a fixed list, in an exported model."""

from __future__ import annotations

import numpy as np

from bigops.backends.onnx.builder import Wire, ints
from bigops.backends.onnx.elementwise import isnan
from bigops.backends.onnx.table import Site, lowers
from bigops.backends.onnx.tensors import Tensor
from bigops.core.types import FLOAT, Array


def _last_position(x: Wire, keys: Array) -> Wire:
    absent = len(keys)
    if not len(keys):
        return x.builder.constant(absent, "int64").op("Expand", x.op("Shape"))
    if x.dtype in FLOAT:  # LabelEncoder has no float64, and never finds NaN.
        column = x.unsqueeze(-1)
        same = column.equals(keys) | (isnan(column) & np.isnan(keys))
        counted = same.cast("int64") * np.arange(1, len(keys) + 1, dtype=np.int64)
        last = counted.op("ReduceMax", ints(-1), keepdims=0) - 1
        return (last < 0).where(absent, last)
    positions = {key: i for i, key in enumerate(keys.tolist())}
    kind, source = ("strings", x) if x.dtype == "string" else ("int64s", x.cast("int64"))
    attrs = {f"keys_{kind}": list(positions), "values_int64s": list(positions.values())}
    (found,) = x.builder.add(
        "ai.onnx.ml.LabelEncoder", [source], ["int64"], default_int64=absent, **attrs
    )
    return found


@lowers("position_in")
def _position_in(site: Site, x: Tensor, *, keys: Array) -> Tensor:
    return x.holding(_last_position(x.wire, keys))
