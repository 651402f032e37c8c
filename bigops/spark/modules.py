"""Running any module on a DataFrame, by making a graph of it from the schema."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as st

from bigops.core.errors import GraphError
from bigops.core.leaves import Input
from bigops.core.signature import Signature
from bigops.core.table import Records, Table
from bigops.core.types import TensorType
from bigops.data.arrow import check_dtype
from bigops.planner.settings import Settings
from bigops.spark.columns import schema
from bigops.spark.columns.outputs import check_replaced, field_name
from bigops.spark.columns.sources import resolve, source_for
from bigops.spark.execute import transform


def transform_module(
    module: Callable[[Any], Any], df: DataFrame, inputs: Any, outputs: Any, settings: Settings
) -> DataFrame:
    if inputs is None:
        raise GraphError(f"Say which of {df.columns} the module takes, with inputs=[...].")
    try:
        binder = _Binder(df, look=False)
        result = module(binder.activity(inputs))
    except GraphError:
        # Ragged axes need no job, so the data is only asked by modules that need fixed sizes.
        if df.isStreaming or all(value.type.static for value in binder.inputs):
            raise
        binder = _Binder(df, look=True)
        result = module(binder.activity(inputs))
    signature = Signature(tuple(binder.inputs), _name_results(result, outputs))
    if not outputs:
        check_replaced(signature, df, binder.columns)
    return transform(signature, df, binder.columns, settings)


class _Binder:
    """Makes an Input for each column. With `look`, sizes come from the first row that has them."""

    def __init__(self, df: DataFrame, look: bool) -> None:
        self.df, self.look = df, look
        self.inputs: list[Input] = []
        self.columns: list[Any] = []

    def activity(self, inputs: Any) -> Any:
        entry = self._entry(inputs)
        return entry[1] if isinstance(inputs, list | tuple) and len(inputs) == 1 else entry

    def _entry(self, given: Any) -> Any:
        if isinstance(given, list | tuple | Mapping | Table):
            if isinstance(given, list | tuple) and all(isinstance(i, int | float) for i in given):
                return list(given)
            return Table({key: self._entry(item) for key, item in Table(given).items()})
        if not isinstance(given, str) and not hasattr(given, "alias"):
            return given  # A constant entry, such as an axis.
        return self._field(given, *resolve(self.df, given))

    def _field(self, given: Any, column: Column, field: st.StructField) -> Any:
        kind: Any = field.dataType
        if (listed := schema.record_fields(kind)) or isinstance(kind, st.StructType):
            entries = {}
            for i, inner in enumerate(listed or kind.fields, 1):
                item = column[inner.name].alias(
                    f"{field.name}.{inner.name}", metadata=inner.metadata
                )
                key = i if inner.name == field_name(i) and not listed else inner.name
                entries[key] = self._field(item, *resolve(self.df, item))
            return Records(entries) if listed else Table(entries)
        found = column_type(field)
        if self.look and not found.static:
            found = self._measure_type(source_for(column, field, found).column, found)
        self.inputs.append(Input(f"{len(self.inputs)}", found.dtype, found.shape))
        self.columns.append(given)
        return self.inputs[-1]

    def _measure_type(self, column: Column, found: TensorType) -> TensorType:
        sizes, item = [], column
        for _ in found.shape:
            sizes.append(F.size(item))
            item = F.try_element_at(item, F.lit(1))
        first = self.df.where(item.isNotNull()).select(*sizes).first()
        return TensorType(found.dtype, tuple(first)) if first else found


def column_type(field: st.StructField) -> TensorType:
    """A column's tensor type, as far as its schema and metadata tell."""
    declared = schema.declared_type(field)
    if schema.is_vector(field.dataType):
        size = declared.shape[0] if declared else field.metadata.get("ml_attr", {}).get("num_attrs")
        return TensorType("float64", (size,))
    element, depth = schema.unnest_type(field.dataType)
    if declared and (
        isinstance(element, st.BinaryType) or field.dataType == schema.spark_type(declared)
    ):
        return declared
    dtype = check_dtype(schema.arrow_type(element), field.name, element.simpleString())
    return TensorType("float64" if dtype in ("decimal", "void") else dtype, (None,) * depth)


def _name_results(
    result: Any, outputs: str | Sequence[str] | Mapping[Any, str] | None
) -> dict[str, Any]:
    if isinstance(outputs, Mapping):
        return {name: result[key] for key, name in outputs.items()}
    names = [outputs] if isinstance(outputs, str) else list(outputs or ["output"])
    if len(names) == 1:
        return {names[0]: result}
    count = len(result) if isinstance(result, Table) else 1
    if len(names) != count or len(set(names)) < count:
        raise GraphError(
            f"The module gives {count} results, but outputs is {names}. Name each once."
        )
    return dict(zip(names, result, strict=True))
