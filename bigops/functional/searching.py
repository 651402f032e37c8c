"""Finding elements among fixed keys."""

from __future__ import annotations

from typing import Any

import numpy as np

from bigops.core.errors import GraphError
from bigops.core.ir import Value
from bigops.core.leaves import as_value, constant
from bigops.core.types import Array
from bigops.primitives.indexing import gather
from bigops.primitives.lookup import position_in

__all__ = ["lookup"]


def lookup(x: Any, keys: Any, values: Any, default: Any) -> Value:
    """The item of `values` at each element's position in `keys`, or `default` if it is not there.

    Keys are strings or numbers, and NaN finds NaN. `values` may have further axes. A null `x`
    gives null.

    >>> import bigops as bo
    >>> city = bo.Input("city", "string")
    >>> code = bo.lookup(city, ["Oslo", "Lima"], [47, 51], default=-1)
    >>> bo.Graph([city], {"code": code}).run({"city": ["Lima", "Bern", None]})["code"].tolist()
    [51, -1, None]
    """
    if isinstance(keys, str | bytes | set | frozenset):
        raise GraphError("lookup: the keys' order pairs them with the values, so pass a list.")
    x, table = as_value(x), constant(values)
    known, items = _array(keys, x.dtype, "keys"), table.node.attrs["value"]
    if known.ndim != 1 or items.shape[:1] != known.shape:
        raise GraphError(
            f"lookup: needs a list of keys and one value for each, but the keys have the shape "
            f"{list(known.shape)} and the values {list(items.shape)}."
        )
    _check_distinct(known.tolist())
    try:
        last = np.broadcast_to(_array(default, table.dtype, "default"), (1, *items.shape[1:]))
    except ValueError:
        raise GraphError(
            f"lookup: the default must fit one value, whose shape is {list(items.shape[1:])}."
        ) from None
    whole = constant(np.concatenate([items, last]), table.dtype)
    return gather(whole, position_in(x, keys=known), axis=0)


def _array(data: Any, dtype: str, what: str) -> Array:
    try:
        array: Array = constant(data, dtype).node.attrs["value"]
    except GraphError as error:
        raise GraphError(f"lookup: the {what} must be {dtype}. {error}") from None
    return array


def _check_distinct(keys: list[Any]) -> None:
    if len(set(keys)) < len(keys):
        last = {key: i for i, key in enumerate(keys)}
        repeated = next(key for i, key in enumerate(keys) if last[key] != i)
        raise GraphError(f"lookup: the key {repeated!r} repeats. Give each key once.")
