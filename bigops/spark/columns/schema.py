"""Spark's types and field metadata, to and from tensor types."""

from __future__ import annotations

from typing import Any, Final

from pyspark.sql import types as st

from bigops.core.errors import GraphError
from bigops.core.types import TensorType, as_dtype, as_shape

METADATA_KEY: Final = "bigops"
_METADATA_VERSION: Final = 1
_VECTOR: Final = "struct<type:tinyint,size:int,indices:array<int>,values:array<double>>"

# Spark has neither unsigned nor half-precision numbers, so those widen.
SPARK_TYPES: Final[dict[str, st.DataType]] = {
    "bool": st.BooleanType(),
    "int8": st.ByteType(),
    "int16": st.ShortType(),
    "int32": st.IntegerType(),
    "int64": st.LongType(),
    "float32": st.FloatType(),
    "float64": st.DoubleType(),
    "string": st.StringType(),
    "bytes": st.BinaryType(),
    "uint8": st.ShortType(),
    "uint16": st.IntegerType(),
    "uint32": st.LongType(),
    "uint64": st.DecimalType(20, 0),
    "float16": st.FloatType(),
    "bfloat16": st.FloatType(),
}


def nest_type(element: st.DataType, depth: int) -> st.DataType:
    return st.ArrayType(nest_type(element, depth - 1)) if depth else element


def spark_type(tensor: TensorType, packed: bool = False) -> st.DataType:
    if packed:
        return st.BinaryType()
    return nest_type(SPARK_TYPES[tensor.dtype], tensor.ndim)


def unnest_type(data_type: st.DataType) -> tuple[st.DataType, int]:
    """The element type of nested arrays, and their depth."""
    if not isinstance(data_type, st.ArrayType):
        return data_type, 0
    element, depth = unnest_type(data_type.elementType)
    return element, depth + 1


def is_vector(data_type: st.DataType) -> bool:
    """Whether it is Spark ML's vector, or the struct that ORC and Avro keep of one."""
    if isinstance(data_type, st.UserDefinedType):
        return type(data_type).__name__ == "VectorUDT"
    return isinstance(data_type, st.StructType) and data_type.simpleString() == _VECTOR


def element_dtype(element: st.DataType, name: str) -> str:
    """The dtype of a column's elements, or ``"decimal"`` or ``"void"``."""
    if isinstance(element, st.DecimalType | st.NullType):
        return "decimal" if isinstance(element, st.DecimalType) else "void"
    for dtype, spark in SPARK_TYPES.items():
        if isinstance(element, type(spark)):
            return dtype
    raise GraphError(
        f"Unsupported tensor type {element.simpleString()} in column {name!r}. "
        "Cast it to a number, boolean, string or binary, or name one field of a struct."
    )


def tensor_metadata(tensor: TensorType) -> dict[str, Any]:
    # Spark's metadata cannot hold a null inside a list, so -1 marks a ragged axis.
    shape = [-1 if size is None else size for size in tensor.shape]
    return {METADATA_KEY: {"version": _METADATA_VERSION, "dtype": tensor.dtype, "shape": shape}}


def declared_type(field: st.StructField) -> TensorType | None:
    """The tensor type that bigops noted on a column."""
    noted = field.metadata.get(METADATA_KEY)
    if noted is None:
        return None
    if noted["version"] > _METADATA_VERSION:
        raise GraphError(f"Column {field.name!r} was written by a newer bigops. Upgrade bigops.")
    shape = as_shape(None if size == -1 else size for size in noted["shape"])
    return TensorType(as_dtype(noted["dtype"]), shape)
