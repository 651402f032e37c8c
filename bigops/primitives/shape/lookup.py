"""Finding elements in a fixed list."""

from __future__ import annotations

from functools import partial
from typing import Any, Final

import numpy as np

from bigops.core.errors import GraphError
from bigops.core.ir import Primitive, always
from bigops.core.types import INTEGER, Array, TensorType, as_array, same_dtype
from bigops.primitives.math.elementwise import flat


def _position_type(x: TensorType, *, keys: Array) -> TensorType:
    dtype = same_dtype(x, among=(*INTEGER, "float32", "float64", "string"))
    if not isinstance(keys, np.ndarray) or keys.ndim != 1 or as_array(keys)[1] != dtype:
        raise GraphError(f"the keys must be a list of {dtype}, as the operand is {x}.")
    return TensorType("int64", x.shape)


class KeyIndex:
    """A hash table of `keys`, which is built once. Arrow's would be built again at each call."""

    def __init__(self, *, keys: Array) -> None:
        import pandas as pd

        self._index = partial(pd.Index, dtype=keys.dtype, copy=False)
        last = ~self._index(keys).duplicated(keep="last")
        self._distinct = self._index(keys[last])
        self._positions = np.append(np.flatnonzero(last), len(keys)).astype(np.int64)
        self.find(keys[:1])  # Fills the table, before several threads share it.

    def find(self, x: Array) -> Array:
        found = self._distinct.get_indexer(self._index(x.reshape(-1)))  # -1 for an absent key.
        positions: Array = self._positions[found]
        return positions.reshape(x.shape)


def _position(x: Array, *, prepared: KeyIndex, **_: Any) -> Array:
    return prepared.find(x)


# Each element's last position in `keys`, or their count if it is not there. NaN matches NaN.
position_in: Final = Primitive(
    "position_in", _position_type, _position, flat, itemwise=always, prepare=KeyIndex
)
