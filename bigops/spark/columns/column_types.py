"""The types of a DataFrame's columns, and the encodings that imports ask for."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Final

import numpy as np
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as st

from bigops.core.errors import GraphError
from bigops.core.signature import Signature
from bigops.core.types import BOOL, NUMBER
from bigops.data.column_types import name_arrow_type
from bigops.spark.columns import schema
from bigops.spark.columns.names import Finder, exact_column
from bigops.transforms.specialise import NAT

_SPELLINGS: Final = {
    "int64": r"^(0|-?[1-9]\d{0,17})\z",
    "float64": r"^(?!-0\.0\z)-?\d+\.\d+(E-?\d+)?\z",
}


def find_types(signature: Signature, df: DataFrame, inputs: Any) -> dict[str, str]:
    """The type of each column of `df`, and of whatever feeds each input. This starts no job."""
    finder, names = Finder(df), [value.name for value in signature.inputs]
    types = {field.name: _find_type(field) for field in df.schema.fields}
    if inputs is not None and not isinstance(inputs, Mapping):
        inputs = dict(zip(names, [inputs] if isinstance(inputs, str) else inputs, strict=False))
    for name, given in {**{n: n for n in names if n not in types}, **(inputs or {})}.items():
        gathered = isinstance(given, list | tuple)
        try:
            found = [_find_type(finder.find(item)[1]) for item in (given if gathered else [given])]
        except GraphError:  # Binding says so, if an output needs the column.
            continue
        if not gathered:
            types[name] = found[0]
        elif found and set(found) <= {*BOOL, *NUMBER}:
            types[name] = f"array<{np.result_type(*set(found))}>"
    return types


def _find_type(field: st.StructField) -> str:
    element, _ = schema.unnest_type(field.dataType)
    if isinstance(element, st.BinaryType) and (packed := schema.declared_type(field)):
        return f"array<{packed.dtype}>"
    return name_arrow_type(schema.arrow_type(field.dataType))


def encode_column(
    column: Column | None, field: st.StructField, encoding: str
) -> tuple[Column, st.StructField]:
    """A column in one of the encodings of `Signature`, with its field."""
    column = exact_column(field.name) if column is None else column
    if encoding in _SPELLINGS:
        wanted = schema.SPARK_TYPES[encoding]
        return _read_number(column, field.dataType, encoding), st.StructField(field.name, wanted)
    if encoding == "json":
        encoded = F.to_json(column, {"ignoreNullFields": "false"})
    elif encoding == "string":
        encoded = column.cast("string")
    else:  # pandas holds the time on the clock of the session's zone.
        passed = column.cast("timestamp_ntz") - F.expr("TIMESTAMP_NTZ'1970-01-01 00:00:00'")
        per_second = int(np.datetime64(1, "s").astype(encoding).view(np.int64))
        ticks = passed.cast("decimal(20,6)") * F.lit(per_second).cast("decimal(10,0)")
        filled = F.coalesce(ticks.cast("long"), F.lit(NAT))
        return filled, st.StructField(field.name, st.LongType())
    return encoded, st.StructField(field.name, st.StringType())


def _read_number(column: Column, found: st.DataType, dtype: str) -> Column:
    wanted, text = schema.SPARK_TYPES[dtype], column.cast("string")
    if dtype == "int64" and isinstance(found, st.IntegralType):
        return column.cast(wanted)
    number = F.when(text.rlike(_SPELLINGS[dtype]), text.cast(wanted))
    if isinstance(found, st.FloatType | st.DoubleType):
        return number
    return F.when(number.cast("string") == text, number)
