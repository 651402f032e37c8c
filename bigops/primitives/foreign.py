"""A user's own NumPy function as a node."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Final

from bigops.core.columns import expand_all
from bigops.core.conform import lost
from bigops.core.errors import GraphError
from bigops.core.interpreter import fail_where
from bigops.core.ir import Primitive, Value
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


def _call(*arrays: Array, fn: Callable[..., Any], dtype: str, shape: Shape, **_: Any) -> Array:
    views = [array.view() for array in expand_all(*arrays)]
    for view in views:
        view.flags.writeable = False  # Other nodes read the same data.
    result, found = as_array(fn(*views))
    wanted = (len(views[0]), *shape)
    if not compatible(result.shape, wanted) or (
        found != dtype and {found, dtype} & {*TEXT} and result.size
    ):
        raise GraphError(
            f"numpy_function {label(fn)} must return {dtype}{show_shape(wanted)}, rows first, "
            f"but returned {found}{show_shape(result.shape)}. Fix it, or declare that type."
        )
    converted = result.astype(numpy_dtype(dtype), copy=False)
    if found != dtype:
        fail_where(lost(result, converted), f"numpy_function: {{}} does not fit {dtype}.", result)
    return converted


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
    can_fail=lambda *_, **__: True,
    pure=False,
)
