"""Finding elements among fixed keys."""

from __future__ import annotations

from typing import Any

import numpy as np

from bigops.core.errors import GraphError
from bigops.core.ir import Value
from bigops.core.leaves import as_value, constant, constant_value
from bigops.core.types import Array
from bigops.functional.arithmetic import where
from bigops.functional.manipulation import broadcast_to, concat, shape
from bigops.primitives.dataset.vocabulary import find
from bigops.primitives.math.elementwise import check
from bigops.primitives.shape.indexing import gather
from bigops.primitives.shape.lookup import position_in

__all__ = ["lookup"]


def lookup(x: Any, keys: Any, values: Any, default: Any) -> Value:
    """The item of `values` at each element's position in `keys`, or `default` if it is not there.

    Keys are strings or numbers, and NaN finds NaN. `values` may have further axes. A null `x`
    gives null. The keys may be computed, as ``bo.rows.vocabulary`` is. Then `values` may be
    longer than they turn out to be.

    >>> import bigops as bo
    >>> city = bo.Input("city", "string")
    >>> code = bo.lookup(city, ["Oslo", "Lima"], [47, 51], default=-1)
    >>> bo.Graph([city], {"code": code}).run({"city": ["Lima", "Bern", None]})["code"].tolist()
    [51, -1, None]
    """
    if isinstance(keys, str | bytes | set | frozenset):
        raise GraphError("lookup: the keys' order pairs them with the values, so pass a list.")
    if any(isinstance(given, Value) for given in (keys, values, default)):
        return _look_up_dynamic(as_value(x), keys, as_value(values), default)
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


def _look_up_dynamic(x: Value, keys: Any, values: Value, default: Any) -> Value:
    known = as_value(keys, x.dtype)
    if known.ndim != 1 or not values.ndim:
        raise GraphError(
            f"lookup: needs a list of keys and one value for each, but got {known.type} and "
            f"{values.type}."
        )
    fixed, count, (last, *item) = constant_value(known), shape(known)[0], shape(values)
    if fixed is not None:
        _check_distinct(fixed.tolist())
    place = find(x, known) if fixed is None else position_in(x, keys=fixed)
    enough = as_value(last) >= count
    place = check(place, enough, message="lookup: there are fewer values than keys.")
    whole = concat([values, broadcast_to(as_value(default, values.dtype), (1, *item))])
    return gather(whole, where(place < count, place, last), axis=0)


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
