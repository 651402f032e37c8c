"""Spark's types and field metadata, to and from tensor types."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Final, TypeVar

import pyarrow as pa
from pyspark.sql import Column
from pyspark.sql import functions as F
from pyspark.sql import types as st

from bigops.core.errors import GraphError
from bigops.core.types import TensorType, as_dtype, as_shape

METADATA_KEY: Final = "bigops"
_METADATA_VERSION: Final = 1
_VECTOR: Final = "struct<type:tinyint,size:int,indices:array<int>,values:array<double>>"

Expression = TypeVar("Expression", str, Column)

NATIVE_TYPES: Final[dict[str, st.DataType]] = {
    "bool": st.BooleanType(),
    "int8": st.ByteType(),
    "int16": st.ShortType(),
    "int32": st.IntegerType(),
    "int64": st.LongType(),
    "float32": st.FloatType(),
    "float64": st.DoubleType(),
    "string": st.StringType(),
    "bytes": st.BinaryType(),
}
# Spark has neither unsigned nor half-precision numbers, so those widen.
SPARK_TYPES: Final = NATIVE_TYPES | {
    "uint8": st.ShortType(),
    "uint16": st.IntegerType(),
    "uint32": st.LongType(),
    "uint64": st.DecimalType(20, 0),
    "float16": st.FloatType(),
    "bfloat16": st.FloatType(),
}
_ARROW_TYPES: Final[dict[type, pa.DataType]] = {
    st.BooleanType: pa.bool_(),
    st.ByteType: pa.int8(),
    st.ShortType: pa.int16(),
    st.IntegerType: pa.int32(),
    st.LongType: pa.int64(),
    st.FloatType: pa.float32(),
    st.DoubleType: pa.float64(),
    st.StringType: pa.string(),
    st.BinaryType: pa.binary(),
    st.DateType: pa.date32(),
    st.TimestampType: pa.timestamp("us"),
    st.TimestampNTZType: pa.timestamp("us"),
    st.NullType: pa.null(),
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


def map_elements(
    arrays: Expression, depth: int, function: Callable[[Expression], Expression]
) -> Expression:
    """`function` of each element of nested arrays, which are SQL or a Column."""
    if not depth:
        return function(arrays)
    if isinstance(arrays, str):
        return f"transform({arrays}, x{depth} -> {map_elements(f'x{depth}', depth - 1, function)})"
    return F.transform(arrays, lambda inner: map_elements(inner, depth - 1, function))


def record_fields(data_type: st.DataType) -> list[st.StructField]:
    """The fields of an array of structs, each as an array. Empty for any other type."""
    element = data_type.elementType if isinstance(data_type, st.ArrayType) else None
    fields = element.fields if isinstance(element, st.StructType) else []
    return [st.StructField(field.name, st.ArrayType(field.dataType)) for field in fields]


def is_vector(data_type: st.DataType) -> bool:
    """Whether it is Spark ML's vector, or the struct that ORC and Avro keep of one."""
    if isinstance(data_type, st.UserDefinedType):
        return type(data_type).__name__ == "VectorUDT"
    return isinstance(data_type, st.StructType) and data_type.simpleString() == _VECTOR


def arrow_type(data_type: st.DataType) -> pa.DataType:
    """The type that `data/` knows it as. Any that Arrow lacks is an empty struct."""
    if isinstance(data_type, st.UserDefinedType):
        return arrow_type(data_type.sqlType()) if is_vector(data_type) else pa.struct([])
    if isinstance(data_type, st.ArrayType):
        return pa.list_(arrow_type(data_type.elementType))
    if isinstance(data_type, st.MapType) and data_type.keyType != st.NullType():
        return pa.map_(arrow_type(data_type.keyType), arrow_type(data_type.valueType))
    if isinstance(data_type, st.StructType):
        return pa.struct([(field.name, arrow_type(field.dataType)) for field in data_type])
    if isinstance(data_type, st.DecimalType):
        return pa.decimal128(data_type.precision, data_type.scale)
    return _ARROW_TYPES.get(type(data_type), pa.struct([]))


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
