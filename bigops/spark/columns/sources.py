"""The column that feeds each input of a graph, and how it enters the IR."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Final

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as st

from bigops.core.errors import GraphError
from bigops.core.function import Function
from bigops.core.signature import Signature
from bigops.core.types import FLOAT, TEXT, TensorType
from bigops.data.arrow import Reader, reader_for
from bigops.data.conform import fitted_shape
from bigops.data.missing import null_is_nan
from bigops.planner.bindings import Binding, bind_columns
from bigops.spark.columns import schema
from bigops.spark.columns.column_types import encode_column
from bigops.spark.columns.names import Finder, column_names, exact_column, free_prefix, quote_name

_CHAR: Final = "__CHAR_VARCHAR_TYPE_STRING"


@dataclass(frozen=True, eq=False)
class Source:
    """A column, as SQL or a Column, and how to read it as an input.

    name: that of the top-level column, if this is one as it stands.
    parts: the columns that it is made of: gathered scalars, or with `keys` a map's two sides.
    """

    given: Column | str
    data_type: st.DataType
    reader: Reader
    name: str | None = None
    parts: tuple[Source, ...] = ()
    keys: tuple[Any, ...] | None = None

    @property
    def sql(self) -> str:
        """Any source has it after `pin_expressions`. Unlike a Column, it costs no JVM call."""
        assert isinstance(self.given, str)
        return self.given

    @property
    def is_exact(self) -> bool:
        """Whether it is a top-level column of numbers that needs no check or conversion."""
        reader, wanted = self.reader, self.reader.wanted
        plain = not (wanted.ndim or reader.depth or reader.nan or wanted.dtype in TEXT)
        return bool(self.name) and plain and reader.found == wanted.dtype

    @cached_property
    def column(self) -> Column:
        """It as one column of `data_type`, which is how Python reads it."""
        if self.keys is not None:
            raise GraphError(
                f"The map {self.reader.name!r} cannot be used here. Make an array of it first."
            )
        if self.parts:
            assert isinstance(self.data_type, st.ArrayType)
            items = F.array(*(part.column.cast(self.data_type.elementType) for part in self.parts))
            complete = F.size(F.array_compact(items)) == len(self.parts)
            return items if self.reader.nan else F.when(complete, items)
        column = F.expr(self.given) if isinstance(self.given, str) else self.given
        return _dense(column) if self.reader.found == "vector" else column

    def move_to(self, name: str) -> Source:
        """The source, after its `column` has been selected as `name`."""
        return Source(quote_name(name), self.data_type, self.as_array().reader)

    def as_array(self) -> Source:
        """A vector as an array, which SQL can read. Any other source as it is."""
        if self.reader.found != "vector":
            return self
        return Source(self.column, self.data_type, replace(self.reader, found="float64"))


def _dense(vector: Column) -> Column:
    """The elements of a vector's struct. In a sparse one, each value follows a run of zeros."""
    places, values = vector["indices"], vector["values"]

    def zeros(end: Column, count: Column) -> Column:
        return F.array_repeat(F.lit(0.0), end - F.coalesce(F.get(places, count - 1) + 1, F.lit(0)))

    runs = F.transform(places, lambda place, i: F.concat(zeros(place, i), F.array(values[i])))
    sparse = F.concat(F.flatten(runs), zeros(vector["size"], F.size(places)))
    return F.when(vector["type"] == 1, values).when(vector["type"] == 0, sparse)


def resolve(df: DataFrame, given: Any) -> tuple[Column, st.StructField]:
    """A name, a Column or a list of them as one column, with its field."""
    if not isinstance(given, list | tuple):
        column, field = Finder(df).find(given)
        return exact_column(field.name) if column is None else column, field
    finder = Finder(df)
    found = [finder.find(item) for item in given]
    strings = any(isinstance(field.dataType, st.StringType) for _, field in found)
    source = _gather_columns(
        found, TensorType("string" if strings else "float64", (len(found),)), False
    )
    return source.column, st.StructField(source.reader.name, source.data_type)


def _reader_for(field: st.StructField, wanted: TensorType, nan: bool) -> Reader:
    kind, (element, depth) = field.dataType, schema.unnest_type(field.dataType)
    declared = schema.declared_type(field) if isinstance(kind, st.BinaryType) else None
    reader = reader_for(
        field.name, schema.arrow_type(kind), wanted, nan, declared, element.simpleString()
    )
    holes = depth > 1 or (isinstance(kind, st.ArrayType) and kind.containsNull)
    return replace(reader, nullable=field.nullable, null_elements=holes)


def source_for(
    column: Column | None, field: st.StructField, wanted: TensorType, nan: bool = False
) -> Source:
    """The source of an expression, or with none of the top-level column `field`."""
    data_type = _plain_type(field, wanted)
    # Spark would take ${...} in SQL for a variable, and pad what a CHAR is compared with.
    if (
        column is None
        and data_type is field.dataType
        and "${" not in field.name
        and _CHAR not in field.metadata
    ):
        given: Column | str = quote_name(field.name)
    else:
        given = _convert_column(
            exact_column(field.name) if column is None else column, field, data_type
        )
    plain = st.StructField(
        field.name, data_type, field.nullable or data_type is not field.dataType, field.metadata
    )
    reader = _reader_for(plain, wanted, nan)
    if reader.found == "vector":
        if isinstance(data_type, st.UserDefinedType):
            given = F.unwrap_udt(F.expr(given) if isinstance(given, str) else given)
        data_type = st.ArrayType(st.DoubleType(), False)
    return Source(given, data_type, reader, field.name if isinstance(given, str) else None)


def _plain_type(field: st.StructField, wanted: TensorType) -> st.DataType:
    """The type to read a column as, which is its own unless that has no dtype."""
    element, depth = schema.unnest_type(field.dataType)
    if isinstance(element, st.NullType):
        return schema.nest_type(schema.SPARK_TYPES[wanted.dtype], depth or wanted.ndim)
    plain: st.DataType
    if isinstance(element, st.DecimalType) and wanted.dtype in FLOAT:
        plain = st.DoubleType()
    elif isinstance(element, st.DecimalType) and element.scale == 0 and element.precision < 19:
        plain = st.LongType()
    elif isinstance(element, st.StringType) and element != st.StringType():
        plain = st.StringType()  # Another collation compares differently.
    elif isinstance(element, st.DateType):
        plain = st.IntegerType()
    elif isinstance(element, st.TimestampType | st.TimestampNTZType):
        plain = st.DoubleType() if wanted.dtype in FLOAT else st.LongType()
    else:
        return field.dataType
    return schema.nest_type(plain, depth)


def _convert_column(column: Column, field: st.StructField, plain: st.DataType) -> Column:
    element, depth = schema.unnest_type(field.dataType)
    if not isinstance(element, st.DateType | st.TimestampType | st.TimestampNTZType):
        return (
            column
            if plain is field.dataType and _CHAR not in field.metadata
            else column.cast(plain)
        )

    def since_1970(item: Column) -> Column:
        if isinstance(element, st.DateType):
            return F.unix_date(item)
        if isinstance(element, st.TimestampType):
            seconds = item.cast("decimal(20,6)")
        else:
            seconds = (item - F.expr("TIMESTAMP_NTZ'1970-01-01 00:00:00'")).cast("decimal(20,6)")
        whole = isinstance(schema.unnest_type(plain)[0], st.LongType)
        return F.floor(seconds).cast("long") if whole else seconds.cast("double")

    return schema.map_elements(column, depth, since_1970)


def _gather_columns(
    found: Sequence[tuple[Column | None, st.StructField]], wanted: TensorType, nan: bool
) -> Source:
    """Several columns as one tensor, whose first axis runs over them."""
    fields = [field for _, field in found]
    if not fields:
        raise GraphError("An input is fed by an empty list. Name at least one column.")
    texts = [f.name for f in fields if isinstance(f.dataType, st.StringType)]
    if 0 < len(texts) < len(fields):
        raise GraphError(f"The columns {texts} hold strings, and the others do not. Cast them.")
    label = fields[0].name if len(fields) == 1 else f"{fields[0].name} to {fields[-1].name}"
    inner = schema.unnest_type(fields[0].dataType)[1]
    each = TensorType(wanted.dtype, wanted.shape[1:] if inner else ())
    parts = tuple(source_for(column, field, each, nan) for column, field in found)
    types = {part.data_type for part in parts}
    # Spark's own common type of a long and a float would round the long.
    whole = all(isinstance(t, st.IntegralType | st.BooleanType) for t in types)
    common = schema.nest_type(st.LongType() if whole else st.DoubleType(), inner)
    data_type = st.ArrayType(parts[0].data_type if len(types) == 1 else common)
    reader = _reader_for(st.StructField(label, data_type), wanted, nan)
    source = Source("", data_type, reader, parts=parts)
    if inner or fitted_shape((len(parts),), wanted.shape) is None:
        return Source(source.column, data_type, reader)  # Each row is checked for its shape.
    return source


def _split_map(
    column: Column, field: st.StructField, wanted: TensorType, keys: Sequence[Any]
) -> Source:
    """A map as its keys and its values."""
    kind: Any = field.dataType
    names, values = F.map_keys(column), F.map_values(column)
    key_dtype, value_type = "string" if isinstance(keys[0], str) else "int64", kind.valueType
    if isinstance(value_type, st.StringType):
        names = F.transform(F.map_entries(column), lambda e: F.concat_ws("=", e["key"], e["value"]))
        values, value_type = F.transform(values, lambda value: value.isNotNull()), st.BooleanType()
    elif isinstance(kind.keyType, st.StringType) != isinstance(keys[0], str):
        raise GraphError(
            f"The map {field.name!r} has keys of type {kind.keyType.simpleString()}, but the "
            f"model knows keys such as {keys[0]!r}. Cast the column."
        )

    def read_side(side: Column, element: st.DataType, dtype: str) -> Source:
        listed = st.StructField(field.name, st.ArrayType(element))
        return source_for(side, listed, TensorType(dtype, (None,)), nan=True)

    key_type = schema.SPARK_TYPES[key_dtype]
    parts = (
        read_side(names.cast(st.ArrayType(key_type)), key_type, key_dtype),
        read_side(values, value_type, wanted.dtype),
    )
    return Source(column, kind, Reader(field.name, wanted), parts=parts, keys=tuple(keys))


def bind(
    graph: Signature, df: DataFrame, inputs: Any, missing: str | None = None
) -> list[Source | None]:
    """The source of each input that the outputs need. This starts no job."""
    finder, nan = Finder(df), null_is_nan(graph, missing)

    def source(given: Any, value: Any) -> Source:
        if isinstance(given, list | tuple):
            return _gather_columns([finder.find(item) for item in given], value.type, nan)
        column, field = finder.find(given)
        if value.name in graph.encodings:
            column, field = encode_column(column, field, graph.encodings[value.name])
        if isinstance(field.dataType, st.MapType) and value.name in graph.keys:
            whole = exact_column(field.name) if column is None else column
            return _split_map(whole, field, value.type, graph.keys[value.name])
        return source_for(column, field, value.type, nan)

    pairs = zip(column_names(graph, inputs), graph.inputs, strict=True)
    return [None if given is None else source(given, value) for given, value in pairs]


def bind_parameters(
    function: Function, sources: Sequence[Source | None]
) -> tuple[Function, list[Source]]:
    """`function` with one parameter for each column that it needs, and those columns' sources."""
    bindings = tuple(
        Binding(tuple(part.reader for part in s.parts or [s]), bool(s.parts), s.keys) if s else None
        for s in sources
    )
    flat = [part for s in sources if s for part in s.parts or [s]]
    made, kept = function.once(("bound", bindings), lambda: bind_columns(function, bindings))
    return made, [flat[i] for i in kept]


def pin_expressions(df: DataFrame, sources: Sequence[Source]) -> tuple[DataFrame, list[Source]]:
    """`df` with a temporary column for each expression, so that it has one value for each row."""
    prefix, added, moved = free_prefix(df.columns), [], list(sources)
    for i, source in enumerate(sources):
        if not isinstance(source.given, str):
            added.append(source.given.alias(name := f"{prefix}e{i}"))
            moved[i] = replace(source, given=name)
    return df.select("*", *added) if added else df, moved
