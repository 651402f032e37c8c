"""The nodes without operands: inputs, constants, trainable parameters and null."""

from __future__ import annotations

from typing import Any, Final

import numpy as np

from bigops.core.columns import NULL
from bigops.core.errors import GraphError
from bigops.core.ir import Node, Primitive, Value
from bigops.core.types import (
    FLOAT,
    INTEGER,
    TEXT,
    Array,
    Shape,
    TensorType,
    as_array,
    as_dtype,
    as_shape,
    numpy_dtype,
)


def _declared_type(*, dtype: str, shape: Shape, shared: bool = True) -> TensorType:
    return TensorType(as_dtype(dtype), as_shape(shape), shared)


def _array_type(*, value: Array, dtype: str, name: str | None = None) -> TensorType:
    if name is not None and not (isinstance(name, str) and name):
        raise GraphError(f"a name is a string that is not empty, but got {name!r}.")
    if value.dtype != numpy_dtype(dtype):
        raise GraphError(f"an array of {value.dtype} cannot be a constant of {dtype}.")
    return TensorType(dtype, value.shape)


def _array_kernel(*, value: Array, **_: Any) -> Array:
    return value[None]


PLACEHOLDER: Final = Primitive("placeholder", _declared_type, pure=False, sets_level=True)
CONSTANT: Final = Primitive("constant", _array_type, _array_kernel)
PARAMETER: Final = Primitive("parameter", _array_type, _array_kernel, pure=False)
NULL_CONSTANT: Final = Primitive("null", _declared_type, evaluate=lambda batch, **_: (NULL,))


def placeholder(like: TensorType) -> Value:
    """An argument of a Function."""
    return PLACEHOLDER(dtype=like.dtype, shape=like.shape, shared=like.shared)


def null(like: TensorType) -> Value:
    """A value that is null for every row."""
    return NULL_CONSTANT(dtype=like.dtype, shape=like.shape)


def constant(data: Any, dtype: Any = None, name: str | None = None) -> Value:
    """A tensor that every row shares. The data is copied, unless it is read-only.

    A `name` makes it a weight: ``graph.parameters`` lists it, and ``trainable=`` can pick it.
    """
    return CONSTANT(**_constant_attributes(data, dtype, name))


def weight_name(value: Value) -> str | None:
    """The name that a constant or a Parameter was given, and ``None`` for any other value."""
    return value.node.attrs.get("name") if value.node.primitive in (CONSTANT, PARAMETER) else None


def constant_value(value: Value) -> Array | None:
    """The array behind a constant, or ``None`` for any other value."""
    return value.node.attrs["value"] if value.node.primitive is CONSTANT else None


def _constant_attributes(data: Any, dtype: Any, name: str | None = None) -> dict[str, Any]:
    array, found = as_array(data)
    wanted = found if dtype is None else as_dtype(dtype)
    if wanted != found:
        array = _convert(array, found, wanted)
    elif array.flags.writeable:
        array = array.copy()
    array.flags.writeable = False
    return {"value": array, "dtype": wanted, **({} if name is None else {"name": name})}


def _convert(array: Array, found: str, wanted: str) -> Array:
    if not array.size or (found not in TEXT and wanted not in TEXT):
        with np.errstate(all="ignore"):
            converted = array.astype(numpy_dtype(wanted))
        if wanted in FLOAT or np.array_equal(converted, array):
            return converted
    advice = "float64" if found in FLOAT else "int64" if found in INTEGER else found
    raise GraphError(
        f"The value {np.array2string(array, threshold=6)} does not fit the dtype {wanted}. "
        f'Cast the other side, for example with bo.cast(x, "{advice}").'
    )


class Input(Value):
    """A named input of a graph. `shape` is that of one row, with ``None`` for a ragged axis.

    >>> import bigops as bo
    >>> bo.Input("pixels", "float32", (64,)) * 2
    <float32[64] from multiply>
    """

    __slots__ = ("name",)

    def __init__(self, name: str, dtype: Any, shape: int | Shape | list[int | None] = ()) -> None:
        if not isinstance(name, str) or not name:
            raise GraphError(f"An Input's name is a string that is not empty, but got {name!r}.")
        self.name = name
        attrs = {"dtype": as_dtype(dtype), "shape": as_shape(shape), "shared": False}
        Node(PLACEHOLDER, (), attrs, self)

    def __repr__(self) -> str:
        return f"Input({self.name!r}, {self.dtype!r}, {self.shape})"


class Parameter(Value):
    """A tensor that ``bo.fit`` trains, starting from `array`. Elsewhere it acts as a constant.

    >>> import bigops as bo
    >>> x = bo.Input("x", "float64")
    >>> graph = bo.Graph([x], {"y": bo.Parameter(2.0, name="slope") * x})
    >>> graph.run({"x": [4]})["y"].tolist()
    [8.0]
    """

    __slots__ = ()

    def __init__(self, array: Any, dtype: Any = None, name: str | None = None) -> None:
        Node(PARAMETER, (), _constant_attributes(array, dtype, name), self)

    @property
    def value(self) -> Array:
        array: Array = self.node.attrs["value"]
        return array


class Literal(Value):
    """A Python number, string or list, which takes the dtype of the values it meets."""

    __slots__ = ()

    def __init__(self, data: Any) -> None:
        Node(CONSTANT, (), _constant_attributes(data, None), self)


class KeylessSeed(Value):
    """The seed of random values that have no key. A Function of rows refuses it."""

    __slots__ = ()

    def __init__(self, seed: int) -> None:
        Node(CONSTANT, (), _constant_attributes(seed, "int64"), self)


def as_value(data: Any, dtype: str | None = None) -> Value:
    """`data` as a value. Only Python data takes `dtype`: values and NumPy arrays keep theirs."""
    if not isinstance(data, Value):
        # np.float64 is a Python float, so `x * np.sqrt(2)` works for any float x.
        python = isinstance(data, bool | int | float | str | bytes | list | tuple | range)
        data = Literal(data) if python else constant(data)
    if isinstance(data, Literal) and dtype not in (None, data.dtype):
        return constant(data.node.attrs["value"], dtype)
    value: Value = data
    return value


def as_values(*operands: Any) -> list[Value]:
    """Operands that must share a dtype, with the Python numbers among them given that dtype."""
    values = [as_value(operand) for operand in operands]
    typed = [value.dtype for value in values if not isinstance(value, Literal)]
    if typed:
        return [as_value(value, typed[0]) for value in values]
    widest = max((v.dtype for v in values), key=lambda d: (d in FLOAT, d in INTEGER), default=None)
    return [as_value(value, widest) for value in values]
