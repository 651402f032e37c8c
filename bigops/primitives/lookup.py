"""Finding elements in a fixed list."""

from __future__ import annotations

from typing import Final

import numpy as np

from bigops.core.errors import GraphError
from bigops.core.ir import Primitive
from bigops.core.types import INTEGER, Array, TensorType, as_array, same_dtype
from bigops.primitives.elementwise import flat


def _position_type(x: TensorType, *, keys: Array) -> TensorType:
    dtype = same_dtype(x, among=(*INTEGER, "float32", "float64", "string"))
    if not isinstance(keys, np.ndarray) or keys.ndim != 1 or as_array(keys)[1] != dtype:
        raise GraphError(f"the keys must be a list of {dtype}, as the operand is {x}.")
    return TensorType("int64", x.shape)


def _position(x: Array, *, keys: Array) -> Array:
    import pyarrow as pa
    import pyarrow.compute as pc

    def hashable(array: Array) -> pa.Array:
        if array.dtype.kind == "f":  # Arrow compares bits, so each zero and NaN needs one form.
            array = np.where(np.isnan(array), np.nan, array + 0)
        return pa.array(array, pa.large_string() if array.dtype == object else None)

    from_end = pc.index_in(hashable(x.reshape(-1)), hashable(keys[::-1])).fill_null(-1)
    found: Array = len(keys) - 1 - from_end.to_numpy().astype(np.int64)
    return found.reshape(x.shape)


# Each element's last position in `keys`, or their count if it is not there. NaN matches NaN.
position_in: Final = Primitive("position_in", _position_type, _position, flat)
