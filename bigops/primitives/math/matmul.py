"""The matrix product, as ``numpy.matmul`` defines it for one row."""

from __future__ import annotations

import math
from typing import Any, Final

import numpy as np

from bigops.core.errors import GraphError
from bigops.core.ir import Primitive, Value
from bigops.core.types import NUMBER, Array, TensorType, broadcast, compatible, same_dtype
from bigops.primitives.math.elementwise import align
from bigops.primitives.shape.layout import (
    apply_shape,
    expand_dims,
    permute,
    reshape,
    sizes,
    squeeze,
)


def _matmul_type(a: TensorType, b: TensorType) -> TensorType:
    dtype = same_dtype(a, b, among=NUMBER)
    if not a.ndim or not b.ndim:
        raise GraphError(f"needs vectors or matrices, but got {a} and {b}. Use * for scalars.")
    if not compatible(a.shape[-1:], b.shape[-2:][:1]):
        raise GraphError(
            f"cannot multiply {a} by {b}: the first's last axis must match the second's rows."
        )
    columns = b.shape[-1:] if b.ndim > 1 else ()
    return TensorType(dtype, (*broadcast(a.shape[:-2], b.shape[:-2]), *a.shape[-2:-1], *columns))


def _matmul(a: Array, b: Array) -> Array:
    if a.dtype == np.float16:  # NumPy has no fast kernel for it.
        return _matmul(a.astype(np.float32), b.astype(np.float32)).astype(np.float16)
    # With one side shared, the whole batch is a single matrix product.
    if len(b) == 1 and b.ndim <= 3:
        stacked = a.reshape(math.prod(a.shape[:-1]), a.shape[-1])
        return np.asarray(stacked @ b[0]).reshape(*a.shape[:-1], *b.shape[2:])
    if len(a) == 1 and a.ndim <= 3 and b.ndim == 2:
        return np.asarray(b @ a[0].T)
    left, right = align(a[:, None] if a.ndim == 2 else a, b[..., None] if b.ndim == 2 else b)
    return np.squeeze(left @ right, (-2,) * (a.ndim == 2) + (-1,) * (b.ndim == 2))


def matrix_transpose(x: Value) -> Value:
    """Swap the last two axes."""
    return permute(x, axes=(*range(x.ndim - 2), x.ndim - 1, x.ndim - 2))


def _matmul_gradient(g: Value, out: Value, a: Value, b: Value) -> tuple[Value, Value]:
    if a.ndim == 1 and b.ndim == 1:
        return g * b, g * a
    if a.ndim == 1 and b.ndim == 2:
        return matmul(g, matrix_transpose(b)), matmul(a[:, None], g[None, :])
    if a.ndim > 2 and b.ndim == 2:
        # One product over all leading axes, rather than one for each and then a sum.
        count: Any = math.prod(sizes(a)[:-1])
        left, right = (apply_shape(reshape, x, (count, sizes(x)[-1])) for x in (a, g))
        return matmul(g, matrix_transpose(b)), matmul(matrix_transpose(left), right)
    if b.ndim == 1:
        da, db = _matmul_gradient(g[..., None], out, a, b[:, None])
        return da, squeeze(db, axes=(db.ndim - 1,))
    if a.ndim == 1:
        da, db = _matmul_gradient(expand_dims(g, axes=(g.ndim - 1,)), out, a[None, :], b)
        return squeeze(da, axes=(da.ndim - 2,)), db
    return matmul(g, matrix_transpose(b)), matmul(matrix_transpose(a), g)


matmul: Final[Primitive] = Primitive(
    "matmul",
    _matmul_type,
    _matmul,
    _matmul_gradient,
    itemwise=lambda a, b: b.static and a.shape[-1] is not None,
)
