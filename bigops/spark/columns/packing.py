"""Tensors as single ``binary`` values, which cross to Python much faster than arrays."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from pyspark.sql import DataFrame
from pyspark.sql import types as st

from bigops.core.errors import GraphError
from bigops.core.leaves import Input
from bigops.core.signature import Signature
from bigops.core.types import TEXT
from bigops.functional import reshape
from bigops.planner.settings import Settings
from bigops.spark.columns.names import exact_column
from bigops.spark.columns.schema import declared_type
from bigops.spark.columns.sources import resolve
from bigops.spark.execute import transform
from bigops.spark.modules import column_type


def pack(
    df: DataFrame, column: str, dtype: Any = None, shape: Sequence[int | None] | None = None
) -> DataFrame:
    """`df` with `column` as little-endian, row-major bytes, and its type in the field's metadata.

    `dtype` and `shape` default to the column's own. At most one axis may be ragged.

    >>> import bigops as bo
    >>> df = spark.sql("SELECT array(1, 2, 255) AS pixels")
    >>> bo.pack(df, "pixels", "uint8", (3,)).first().pixels.hex()
    '0102ff'
    """
    _, field = resolve(df, column)
    found = column_type(field)
    x = Input("x", dtype or found.dtype, found.shape if shape is None else tuple(shape))
    if x.dtype in TEXT:
        raise GraphError(f"Column {column!r} holds {x.dtype}, and only numbers and booleans pack.")
    return _replace_column(df, field.name, x, x if x.ndim else reshape(x, (1,)), "packed")


def unpack(
    df: DataFrame, column: str, dtype: Any = None, shape: Sequence[int | None] | None = None
) -> DataFrame:
    """`df` with a packed `column` as arrays. Without metadata, it needs `dtype` and `shape`.

    >>> import bigops as bo
    >>> df = spark.sql("SELECT X'0102FF' AS pixels")
    >>> bo.unpack(df, "pixels", "uint8", (3,)).first()
    Row(pixels=[1, 2, 255])
    """
    _, field = resolve(df, column)
    declared = declared_type(field)
    if not isinstance(field.dataType, st.BinaryType):
        raise GraphError(
            f"Column {column!r} is {field.dataType.simpleString()}, so it is not packed."
        )
    if declared:
        dtype, shape = dtype or declared.dtype, declared.shape if shape is None else shape
    if dtype is None or shape is None:
        raise GraphError(f"Column {column!r} has no bigops metadata. Pass its dtype and shape.")
    x = Input("x", dtype, tuple(shape))
    return _replace_column(df, field.name, x, x, "array")


def _replace_column(df: DataFrame, name: str, x: Input, y: Any, layout: str) -> DataFrame:
    result = transform(Signature((x,), {name: y}), df, [name], Settings(layout=layout))
    return result.select(*map(exact_column, df.columns)) if name in df.columns else result
