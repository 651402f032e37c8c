"""A user's own NumPy function as a node."""

from __future__ import annotations

from collections.abc import Callable, Sized
from typing import Any, Final

import numpy as np

from bigops.core.columns import Column, expand_all, from_rows
from bigops.core.errors import GraphError
from bigops.core.interpreter import RowFailure, fail_where
from bigops.core.ir import Primitive, Value, always
from bigops.core.types import (
    TEXT,
    Array,
    Shape,
    TensorType,
    as_array,
    compatible,
    numpy_dtype,
    show_shape,
)
from bigops.data.conform import find_changed


def _call(*arrays: Array, fn: Callable[..., Any], dtype: str, shape: Shape, **_: Any) -> Column:
    views = [array.view() for array in expand_all(*arrays)]
    for view in views:
        view.flags.writeable = False  # Other nodes read the same data.
    result, count = fn(*views), len(views[0])
    message = f"numpy_function: {{}} does not fit {dtype}."
    whole = isinstance(result, np.ndarray) and (result.dtype != object or result.ndim > 1)
    if whole or None not in shape or not isinstance(result, Sized) or len(result) != count:
        given, converted, changed = _convert_result(result, fn, dtype, (count, *shape))
        fail_where(changed, message, given)
        return converted
    rows = [_convert_result(row, fn, dtype, shape, "in each row") for row in result]  # type: ignore[attr-defined]
    if (bad := np.array([changed.any() for *_, changed in rows])).any():
        raise RowFailure(bad, lambda i: message.format(rows[i][0][rows[i][2]][0]))
    return from_rows([converted for _, converted, _ in rows])


def _convert_result(
    result: Any, fn: Callable[..., Any], dtype: str, wanted: Shape, where: str = "rows first"
) -> tuple[Array, Array, Array]:
    """What `fn` gave, the same in `dtype`, and the elements that this changed."""
    given, found = as_array(result)
    if not compatible(given.shape, wanted) or (
        found != dtype and {found, dtype} & {*TEXT} and given.size
    ):
        raise GraphError(
            f"numpy_function {label(fn)} must return {dtype}{show_shape(wanted)}, {where}, "
            f"but returned {found}{show_shape(given.shape)}. Fix it, or declare that type."
        )
    converted = given.astype(numpy_dtype(dtype), copy=False)
    exact = found == dtype or not given.size
    return given, converted, np.zeros(1, bool) if exact else find_changed(given, converted)


def label(fn: Callable[..., Any]) -> str:
    return getattr(fn, "__name__", type(fn).__name__)


def _gradient(g: Value, out: Value, *operands: Value, fn: Any, gradient: Any, **_: Any) -> Any:
    if gradient is None:
        raise GraphError(
            f"numpy_function {label(fn)} has no gradient. "
            "Pass gradient=... to it, or wrap its result in bo.stop_gradient."
        )
    found = gradient(g, out, *operands)
    return (found,) if isinstance(found, Value) else found


numpy_call: Final = Primitive(
    "numpy_function",
    lambda *types, dtype, shape, **_: TensorType(dtype, shape),
    _call,
    _gradient,
    can_fail=always,
    pure=False,
)
