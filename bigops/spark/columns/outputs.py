"""Turning flat results into the user's columns: names, structs, layouts and metadata."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as st

from bigops.core import tree
from bigops.core.errors import GraphError
from bigops.core.ir import Value
from bigops.core.signature import ERROR_COLUMN, Signature
from bigops.core.table import Records
from bigops.core.types import NUMBER, TensorType
from bigops.spark.columns.names import Fields, Finder, column_names, free_prefix
from bigops.spark.columns.schema import spark_type, tensor_metadata
from bigops.spark.session import case_sensitive


def field_name(key: int | str) -> str:
    """A Table's key as a struct field. Numbers are named as Spark names a tuple's items."""
    return key if isinstance(key, str) else f"_{key}"


def records_type(records: Records, layout: str) -> st.ArrayType:
    if layout == "packed":
        raise GraphError('Records cannot be packed. Use layout="array", or select other outputs.')
    fields = [
        st.StructField(str(name), spark_type(TensorType(value.dtype, value.shape[1:])))
        for name, value in records.items()
    ]
    return st.ArrayType(st.StructType(fields))


def zip_fields(arrays: Sequence[Column], kind: st.DataType) -> Column:
    """The array of structs `kind`, from an array for each field. It is null where any is."""
    return F.arrays_zip(*arrays).cast(kind)


def list_leaves(column: Column, kind: st.DataType) -> list[Column]:
    """The fields of nested structs in order, or else the column itself."""
    if not isinstance(kind, st.StructType):
        return [column]
    return [leaf for field in kind for leaf in list_leaves(column[field.name], field.dataType)]


def named_columns(graph: Signature, flat: Sequence[Column], layout: str) -> dict[str, Column]:
    """One column for each output, from one for each tensor."""
    rest = iter(flat)
    return {
        name: _column(name, output, rest, layout, graph.metadata.get(name, {}))
        for name, output in graph.outputs.items()
    }


def _column(
    name: str, output: Any, rest: Iterator[Column], layout: str, noted: Mapping[str, Any]
) -> Column:
    if isinstance(output, Records):
        kind = records_type(output, layout)
        return zip_fields([next(rest) for _ in output], kind).alias(name, metadata=dict(noted))
    if not isinstance(output, Value):
        fields = [_column(field_name(key), item, rest, layout, {}) for key, item in output.items()]
        return F.struct(*fields).alias(name)
    column = next(rest)
    if layout == "map" and "labels" in noted:
        labels = F.array(*map(F.lit, noted["labels"]))
        return F.map_from_arrays(labels, column).alias(name)
    if layout == "vector" and output.ndim and output.dtype in NUMBER:
        from pyspark.ml.functions import array_to_vector

        if output.ndim > 1:
            raise GraphError(
                f"The output {name!r} is {output.type}, and a vector has one axis. Reshape it."
            )
        column = F.when(column.isNotNull(), array_to_vector(column.cast("array<double>")))
    if layout == "packed" and output.shape.count(None) > 1:
        raise GraphError(f'The output {name!r} has two ragged axes, so it needs layout="array".')
    return column.alias(
        name, metadata={**noted, **(tensor_metadata(output.type) if output.ndim else {})}
    )


def check_replaced(
    graph: Signature, df: DataFrame, inputs: Any, kept: Sequence[str] | None = None
) -> None:
    """Refuse an output that would replace a column other than one that it is computed from.

    It is for calls without ``outputs=``. `kept` are the columns at stake, by default all.
    """
    finder, names = Finder(df), df.columns if kept is None else kept
    if set(map(str.lower, names)).isdisjoint(map(str.lower, graph.outputs)):
        return
    fold = str if case_sensitive(df.sparkSession) else str.lower
    present = {fold(name): name for name in names}
    for name, output in graph.outputs.items():
        if fold(name) not in present:
            continue
        used = graph.function.returning(tree.leaves(output)).used
        fed = zip(graph.inputs, column_names(graph, inputs), strict=True)
        own = (finder.whole_columns(given) for value, given in fed if value in used)
        if fold(name) not in {fold(column) for columns in own for column in columns}:
            column = present[fold(name)]
            raise GraphError(
                f"The output {name!r} would replace the column {column!r}. To keep both, pass "
                f"outputs={{{name!r}: 'another name'}}. To replace it, pass "
                f"outputs={{{name!r}: {column!r}}}."
            )


def attach(
    df: DataFrame, own: st.StructType, columns: Mapping[str, Column], error: Column | None
) -> DataFrame:
    """`df` with only its `own` columns, and with `columns` in place of any of their names."""
    prefix = free_prefix(own.names)
    if error is not None:
        exact = case_sensitive(df.sparkSession)
        if any((name if exact else name.lower()) == ERROR_COLUMN for name in columns):
            raise GraphError(f"An output is called {ERROR_COLUMN}, which messages need. Rename it.")
        if field := Fields(own.fields, exact).get(ERROR_COLUMN):
            if not isinstance(field.dataType, st.StringType | st.NullType):
                raise GraphError(
                    f"The column {field.name!r} is {field.dataType.simpleString()}, and "
                    'on_error="null" needs that name for its messages. Rename or drop it.'
                )
            df = df.withColumnRenamed(field.name, earlier := f"{prefix}_earlier")
            error = F.coalesce(F.col(earlier), error)  # An earlier step's messages stay.
        columns = {**columns, ERROR_COLUMN: error.alias(ERROR_COLUMN)}
    if {name.lower() for name in columns} & {name.lower() for name in own.names}:
        df = df.drop(*columns)
    # A pattern saves fetching a wide frame's schema, and a further projection to drop the rest.
    return df.select(df.colRegex(f"`(?s)(?!{prefix}).*`"), *columns.values())
