"""Finding the column that feeds each input of a graph."""

from __future__ import annotations

import functools
import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pyspark.errors import AnalysisException
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as st

from bigops.core.conform import check_convertible
from bigops.core.errors import GraphError
from bigops.core.signature import Signature
from bigops.core.types import FLOAT, TEXT, TensorType
from bigops.spark import schema
from bigops.spark.codec import Reader
from bigops.spark.session import case_sensitive


@dataclass(frozen=True)
class Source:
    """A column of scalars, nested arrays or packed tensors, and how to read it as an input."""

    column: Column
    data_type: st.DataType
    reader: Reader
    stored: bool = False  # The column is there to be read, and is not computed.


def quoted(name: str) -> Column:
    """The top-level column of exactly this name, dots and all."""
    return F.col("`" + name.replace("`", "``") + "`")


def free_prefix(names: Sequence[str]) -> str:
    """A start for temporary column names that none of the user's has."""
    prefix = "_bigops"
    while any(name.lower().startswith(prefix) for name in names):
        prefix += "x"
    return prefix


def find_field(fields: Sequence[st.StructField], name: str, exact: bool) -> st.StructField | None:
    matches = [
        f for f in fields if f.name == name or (not exact and f.name.lower() == name.lower())
    ]
    if len(matches) > 1:
        raise GraphError(f"{len(matches)} columns are called {name!r}. Rename or drop all but one.")
    return matches[0] if matches else None


def resolve(df: DataFrame, given: Any) -> tuple[Column, st.StructField]:
    """A name, a Column or a list of them as one column, with its field."""
    if isinstance(given, list | tuple):
        return _gathered(df, given)
    if isinstance(given, str):
        field = find_field(df.schema.fields, given, case_sensitive(df.sparkSession))
        if field:
            return quoted(field.name), field
    elif not hasattr(given, "alias"):
        raise GraphError(f"An input is fed by a column name or a Column, but got {given!r}.")
    try:
        column = F.col(given) if isinstance(given, str) else given
        (field,) = df.select(column).schema.fields
    except (AnalysisException, ValueError):
        raise missing_column(given, df.columns) from None
    name = given if isinstance(given, str) else field.name
    return column, st.StructField(name, field.dataType, field.nullable, field.metadata)


def missing_column(name: object, present: Sequence[str]) -> GraphError:
    return GraphError(
        f"There is no column {name!r}. The columns are {list(present)}. "
        'Say which one feeds an input with inputs={"input name": "column name"}.'
    )


def _gathered(df: DataFrame, names: Sequence[Any]) -> tuple[Column, st.StructField]:
    columns, fields = zip(*(resolve(df, name) for name in names), strict=True)
    texts = [f.name for f in fields if isinstance(f.dataType, st.StringType)]
    if 0 < len(texts) < len(fields):
        raise GraphError(f"The columns {texts} hold strings, and the others do not. Cast them.")
    # Spark's own common type of a long and a float would round the long.
    mixed = len({field.dataType for field in fields}) > 1
    whole = all(isinstance(f.dataType, st.IntegralType | st.BooleanType) for f in fields)
    items = [c.cast("long" if whole else "double") if mixed and not texts else c for c in columns]
    complete = functools.reduce(operator.and_, (column.isNotNull() for column in columns))
    label = fields[0].name if len(fields) == 1 else f"{fields[0].name} to {fields[-1].name}"
    column = F.when(complete, F.array(*items))
    return column, st.StructField(label, df.select(column).schema[0].dataType)


def reader_for(field: st.StructField, wanted: TensorType) -> Reader:
    element, depth = schema.unnested(field.dataType)
    found = "float64" if schema.is_vector(element) else schema.element_dtype(element, field.name)
    packed = None
    if found == "bytes" and not depth and wanted.dtype not in TEXT:
        packed = schema.declared_type(field) or wanted
    elif found != "void":
        check_convertible(field.name, found, wanted.dtype)
    return Reader(field.name, wanted, packed)


def source_for(
    column: Column, field: st.StructField, wanted: TensorType, stored: bool = False
) -> Source:
    reader, data_type = reader_for(field, wanted), field.dataType
    element, depth = schema.unnested(data_type)
    if schema.is_vector(data_type):
        from pyspark.ml.functions import vector_to_array

        raw = F.unwrap_udt(column)
        dense = F.when(raw["type"] == 1, raw["values"]).when(
            raw["type"] == 0, vector_to_array(column)
        )
        return Source(dense, st.ArrayType(st.DoubleType(), False), reader)
    if isinstance(element, st.NullType):
        data_type = schema.nested(schema.SPARK_TYPES[wanted.dtype], depth or wanted.ndim)
    elif isinstance(element, st.DecimalType) and wanted.dtype in FLOAT:
        data_type = schema.nested(st.DoubleType(), depth)
    elif isinstance(element, st.DecimalType) and element.scale == 0 and element.precision < 19:
        data_type = schema.nested(st.LongType(), depth)
    elif isinstance(element, st.StringType) and element != st.StringType():
        data_type = schema.nested(st.StringType(), depth)  # Another collation compares differently.
    if data_type is field.dataType:
        return Source(column, data_type, reader, stored)
    return Source(column.cast(data_type), data_type, reader)


def column_names(graph: Signature, inputs: Mapping[str, Any] | Sequence[Any] | None) -> list[Any]:
    """What feeds each input, or ``None`` for an input that no output needs."""
    names = [value.name for value in graph.inputs]
    if inputs is not None and not isinstance(inputs, Mapping):
        listed = inputs if isinstance(inputs, list | tuple) else [inputs]
        if len(listed) != len(names):
            raise GraphError(f"The graph has the inputs {names}, but got {len(listed)} columns.")
        inputs = dict(zip(names, listed, strict=True))
    if unknown := [name for name in inputs or () if name not in names]:
        raise GraphError(f"The graph has no input {unknown[0]!r}. Its inputs are {names}.")
    used = graph.function.used
    return [(inputs or {}).get(v.name, v.name) if v in used else None for v in graph.inputs]


def bind(
    graph: Signature, df: DataFrame, inputs: Any, missing: str | None = None
) -> list[Source | None]:
    """The source of each input that the outputs need. This starts no job."""
    if not hasattr(df, "sparkSession"):
        raise GraphError(
            f"Expected a Spark DataFrame, not {type(df).__name__}. Use run for arrays."
        )
    return [
        None
        if given is None
        else source_for(*resolve(df, given), value.type, isinstance(given, str))
        for value, given in zip(graph.inputs, column_names(graph, inputs), strict=True)
    ]
