"""Dtypes, shapes and the rules for combining them."""

from __future__ import annotations

import operator
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any, Final

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from bigops.core.errors import GraphError

Array = NDArray[Any]
Shape = tuple[int | None, ...]

BOOL: Final = ("bool",)
INTEGER: Final = ("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64")
FLOAT: Final = ("bfloat16", "float16", "float32", "float64")
NUMBER: Final = INTEGER + FLOAT
TEXT: Final = ("string", "bytes")
DTYPES: Final = BOOL + NUMBER + TEXT

# BigDL's and Spark's names. Their "float" is 32 bits wide and their "int" too, unlike NumPy's.
_ALIASES: Final = {
    "boolean": "bool",
    "short": "int16",
    "int": "int32",
    "long": "int64",
    "float": "float32",
    "double": "float64",
    "char": "string",
    "str": "string",
    "binary": "bytes",
}
BFLOAT16: Final = np.dtype(ml_dtypes.bfloat16)
_NUMPY: Final = {name: np.dtype(object if name in TEXT else name) for name in DTYPES}


@dataclass(frozen=True)
class TensorType:
    """The type of one row's tensor. ``None`` is an axis whose size may differ between rows.

    A shared value is the same for every row: it depends on constants and ``bo.rows`` only.
    """

    dtype: str
    shape: Shape = ()
    shared: bool = False

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def static(self) -> bool:
        return None not in self.shape

    def fits(self, other: TensorType) -> bool:
        """Whether one tensor could have both types."""
        return self.dtype == other.dtype and compatible(self.shape, other.shape)

    def __str__(self) -> str:
        return f"{self.dtype}{show_shape(self.shape)}"


def show_shape(shape: Iterable[int | None]) -> str:
    return "[" + ", ".join("?" if size is None else str(size) for size in shape) + "]"


def as_dtype(dtype: Any) -> str:
    """The bigops name of a dtype given as a name, a NumPy dtype or a Python type."""
    if isinstance(dtype, str):
        name = _ALIASES.get(dtype, dtype)
    else:
        try:
            found = np.dtype(dtype)
            name = {"U": "string", "T": "string", "S": "bytes"}.get(found.kind, found.name)
        except TypeError:
            name = str(dtype)
    if name not in DTYPES:
        raise GraphError(f"Unsupported tensor type {name}. Cast it to one of: {', '.join(DTYPES)}.")
    return name


def as_shape(shape: int | Iterable[int | None]) -> Shape:
    sizes = shape if isinstance(shape, Iterable) else (shape,)
    try:
        result = tuple(None if size is None else operator.index(size) for size in sizes)
    except TypeError:
        raise GraphError(f"A shape holds integers and None, but got {shape!r}.") from None
    if any(size is not None and size < 0 for size in result):
        raise GraphError(f"The shape {shape!r} has a negative size. Use None for a ragged axis.")
    return result


def numpy_dtype(dtype: str) -> np.dtype[Any]:
    """How a dtype is held at run time. Strings and bytes are object arrays."""
    return _NUMPY[dtype]


def is_float(array: Array) -> bool:
    """Whether `array` holds floats. To NumPy, bfloat16 is not of that kind."""
    return array.dtype.kind == "f" or array.dtype == BFLOAT16


def widen_bfloat16(array: Array) -> Array:
    """`array`, or for bfloat16 the same numbers in float32. NumPy computes little in bfloat16."""
    return array.astype(np.float32) if array.dtype == BFLOAT16 else array


def show_number(number: Any) -> str:
    """A float as Python writes its shortest digits, which NumPy's versions do in several ways."""
    return repr(float(str(number))) if isinstance(number, np.floating) else str(number)


def as_array(data: Any) -> tuple[Array, str]:
    """Python or NumPy data in its run-time form, and its dtype."""
    try:
        array = np.asarray(data)
    except ValueError:
        raise GraphError("A tensor is rectangular, but these lists differ in length.") from None
    if array.dtype.kind in "US" and not isinstance(data, np.ndarray):
        array = np.asarray(data, dtype=object)  # Fixed-width strings lose their trailing NULs.
    if array.dtype != object:
        dtype = as_dtype(array.dtype)
        return array.astype(_NUMPY[dtype], copy=False), dtype
    kinds = set(map(type, array.flat))
    for dtype, kind in (("string", str), ("bytes", bytes)):
        if all(issubclass(found, kind) for found in kinds):
            return array, dtype
    names = " and ".join(sorted(kind.__name__ for kind in kinds))
    raise GraphError(
        f"Unsupported tensor type object, holding {names}. "
        "A tensor holds numbers of at most 64 bits, booleans, strings or bytes, of one kind."
    )


def same_dtype(*types: TensorType, among: Collection[str] = DTYPES) -> str:
    """The one dtype of all of `types`, which must be `among` the given ones."""
    first = types[0].dtype
    for other in types[1:]:
        if other.dtype != first:
            wider = max(first, other.dtype, key=_width)
            raise GraphError(
                f"the dtypes must be equal, but got {first} and {other.dtype}. "
                f'Cast one side, for example with bo.cast(x, "{wider}").'
            )
    if first not in among:
        raise GraphError(
            f"Unsupported tensor type {first}. Use bo.cast to get one of: {', '.join(among)}."
        )
    return first


def _width(dtype: str) -> tuple[int, ...]:
    return dtype in TEXT, dtype in FLOAT, dtype != "bool", _NUMPY[dtype].itemsize


def broadcast(*shapes: Shape) -> Shape:
    """The shape that NumPy's broadcasting gives. A ragged axis is checked when the row runs."""
    result: list[int | None] = []
    for sizes in zip_longest(*map(reversed, shapes), fillvalue=1):
        known = set(sizes) - {1, None}
        if len(known) > 1:
            raise GraphError(
                f"the shapes {' and '.join(map(show_shape, shapes))} do not broadcast. "
                "Counting from the last axis, sizes must be equal or 1: reshape one side."
            )
        result.append(known.pop() if known else None if None in sizes else 1)
    return tuple(reversed(result))


def compatible(a: Shape, b: Shape) -> bool:
    """Whether one tensor could have both shapes."""
    return len(a) == len(b) and all(x == y or None in (x, y) for x, y in zip(a, b, strict=True))


def generalise(*shapes: Shape) -> Shape:
    """The narrowest shape that covers all of `shapes`, which have one rank."""
    return tuple(s[0] if len(set(s)) == 1 else None for s in zip(*shapes, strict=True))


def normalise_axis(axis: int, ndim: int) -> int:
    if not -ndim <= axis < ndim:
        raise GraphError(
            f"Axis {axis} is out of range for a tensor of rank {ndim}. "
            "Axes count from 0 and refer to one row's tensor."
        )
    return operator.index(axis) % ndim


def normalise_axes(axes: int | Iterable[int] | None, ndim: int) -> tuple[int, ...]:
    """Sorted axes from 0. ``None`` means all of them."""
    if axes is None:
        return tuple(range(ndim))
    given = list(axes) if isinstance(axes, Iterable) else [axes]
    result = sorted({normalise_axis(axis, ndim) for axis in given})
    if len(result) < len(given):
        raise GraphError(f"The axes {given} name one axis twice. Give each once.")
    return tuple(result)
