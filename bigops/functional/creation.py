"""Tensors made from sizes. A size is an integer, or an integer value that may differ by row."""

from __future__ import annotations

from typing import Any

from bigops.core.errors import GraphError, check_choice
from bigops.core.ir import Value
from bigops.core.leaves import as_value
from bigops.core.options import check_flags
from bigops.core.types import FLOAT, as_dtype, as_shape, broadcast
from bigops.functional import manipulation as m
from bigops.functional.arithmetic import cast, clip, floor, where
from bigops.primitives.shape.indexing import positions
from bigops.primitives.shape.layout import Size

__all__ = [
    "broadcast_arrays", "empty", "empty_like", "eye", "linspace", "meshgrid", "ones", "tril",
    "triu", "zeros",
]  # fmt: skip


def zeros(shape: m.Sizes, dtype: Any = "float64") -> Value:
    """A tensor of zeros.

    >>> import bigops as bo
    >>> bo.evaluate(bo.zeros(2)).tolist()
    [0.0, 0.0]
    """
    return m.full(shape, 0, "float64" if dtype is None else dtype)


def ones(shape: m.Sizes, dtype: Any = "float64") -> Value:
    """A tensor of ones.

    >>> import bigops as bo
    >>> bo.evaluate(bo.ones((1, 2), "int32")).tolist()
    [[1, 1]]
    """
    return m.full(shape, 1, "float64" if dtype is None else dtype)


def empty(shape: m.Sizes, dtype: Any = "float64") -> Value:
    """The same as `zeros`, since a value is never written to.

    >>> import bigops as bo
    >>> bo.evaluate(bo.empty(2)).tolist()
    [0.0, 0.0]
    """
    return zeros(shape, dtype)


def empty_like(x: Any, dtype: Any = None) -> Value:
    """The same as `zeros_like`, since a value is never written to.

    >>> import bigops as bo
    >>> bo.evaluate(bo.empty_like([7, 8])).tolist()
    [0, 0]
    """
    return m.zeros_like(x, dtype)


def _count(size: Size) -> Size:
    if isinstance(size, Value):
        return cast(size, "int64")
    return as_shape([size])[0] or 0


def diagonals(rows: Size, columns: Size) -> Value:
    """How far each element of a matrix lies above the main diagonal."""
    return positions(columns) - positions(rows)[:, None]


def eye(n_rows: Size, n_cols: Size | None = None, k: Size = 0, dtype: Any = "float64") -> Value:
    """A matrix of zeros with ones on its diagonal, or on the one `k` places above it.

    >>> import bigops as bo
    >>> bo.evaluate(bo.eye(2)).tolist()
    [[1.0, 0.0], [0.0, 1.0]]
    """
    offsets = diagonals(_count(n_rows), _count(n_rows if n_cols is None else n_cols))
    return cast(offsets == cast(k, "int64"), "float64" if dtype is None else dtype)


def _triangle(name: str, x: Any, k: Size, side: int) -> Value:
    if (value := as_value(x)).ndim < 2:
        raise GraphError(f"{name}: needs a matrix, or a stack of them, but got {value.type}.")
    return where(side * (diagonals(*m.shape(value)[-2:]) - cast(k, "int64")) >= 0, value, 0)


def tril(x: Any, k: Size = 0) -> Value:
    """The matrix `x` with zeros above its diagonal, or above the one `k` places higher.

    >>> import bigops as bo
    >>> bo.evaluate(bo.tril([[1, 2], [3, 4]])).tolist()
    [[1, 0], [3, 4]]
    """
    return _triangle("tril", x, k, -1)


def triu(x: Any, k: Size = 0) -> Value:
    """The matrix `x` with zeros below its diagonal, or below the one `k` places higher.

    >>> import bigops as bo
    >>> bo.evaluate(bo.triu([[1, 2], [3, 4]])).tolist()
    [[1, 2], [0, 4]]
    """
    return _triangle("triu", x, k, 1)


def linspace(
    start: Any, stop: Any, num: Size, *, dtype: Any = None, endpoint: bool = True
) -> Value:
    """`num` evenly spaced numbers from `start` to `stop`, which ``endpoint=False`` leaves out.

    They have the dtype of a bound that is a float value, and otherwise float64.

    >>> import bigops as bo
    >>> bo.evaluate(bo.linspace(0, 1, 3)).tolist()
    [0.0, 0.5, 1.0]
    """
    check_flags(endpoint=endpoint)
    floats = [x.dtype for x in (start, stop) if isinstance(x, Value) and x.dtype in FLOAT]
    dtype = [*floats, "float64"][0] if dtype is None else as_dtype(dtype)
    start, stop, count = cast(start, "float64"), cast(stop, "float64"), _count(num)
    gaps = cast(clip(count - bool(endpoint), 1), "float64")
    steps = m.expand_dims(
        cast(positions(count), "float64"), range(1, 1 + max(start.ndim, stop.ndim))
    )
    found = where(steps == gaps, stop, start + (stop - start) / gaps * steps)
    return cast(found if dtype in FLOAT else floor(found), dtype)


def broadcast_arrays(*arrays: Any) -> tuple[Value, ...]:
    """The tensors, each repeated to fill the shape that they broadcast to.

    >>> import bigops as bo
    >>> bo.evaluate(bo.broadcast_arrays([[1], [2]], [5, 6])[0]).tolist()
    [[1, 1], [2, 2]]
    """
    values = [as_value(array) for array in arrays]
    sizes: Any = broadcast(*(value.shape for value in values))
    if None in sizes:
        first, *rest = (m.zeros_like(value, "int8") for value in values)
        sizes = m.shape(sum(rest, first))
    return tuple(m.broadcast_to(value, sizes) for value in values)


def meshgrid(*arrays: Any, indexing: str = "xy") -> tuple[Value, ...]:
    """For some vectors, the grid of all their combinations, as one tensor for each vector.

    With ``"ij"``, vector i runs along axis i. With ``"xy"``, the first two are swapped.

    >>> import bigops as bo
    >>> bo.evaluate(bo.meshgrid([1, 2], [5, 6, 7])[0]).tolist()
    [[1, 2], [1, 2], [1, 2]]
    """
    check_choice("indexing", indexing, ("xy", "ij"))
    axes = list(range(len(arrays)))
    if indexing == "xy":
        axes[:2] = axes[:2][::-1]
    lines = (
        m.expand_dims(m.reshape(array, -1), [other for other in axes if other != axis])
        for array, axis in zip(arrays, axes, strict=True)
    )
    return broadcast_arrays(*lines)
