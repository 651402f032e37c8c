"""Learning what stages do, from small tables."""

from __future__ import annotations

import json
import logging
import math
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, Final

import numpy as np
from pyspark.ml.linalg import VectorUDT
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as st

from bigops.core.errors import GraphError
from bigops.core.types import TensorType
from bigops.spark.columns import schema
from bigops.spark.columns.names import exact_column
from bigops.spark.ml_stages.execute import StagedRows, apply_stages, refuse_across_rows
from bigops.spark.modules import column_type

_READ: Final = ("inputCol", "inputCols", "featuresCol", "userCol", "itemCol", "offsetCol")
_WRITTEN: Final = ("outputCol", "outputCols", "predictionCol", "probabilityCol", "rawPredictionCol")
# The types that are tried for a column that a stage says it reads, each with a cell.
_GUESSES: Final = (
    (TensorType("float64"), 1.0),
    (TensorType("float64", (None,)), np.ones(1)),
    (TensorType("string"), "a"),
    (TensorType("string", (None,)), ["a"]),
    (TensorType("int32"), 1),
)
# How Spark and PySpark name a column that a table lacks.
_UNRESOLVED: Final = re.compile(
    r"(?:with name|struct field|USING column|Attribute) `((?:[^`]|``)+)`(?!\.)"
    r"|column name \"(.+?)\"|has no attribute '(.+?)'$|^(.+?) does not exist"
)
_TAG: Final = "bigops_column"
_COMPARED_ROWS: Final = 8


def read_params(stage: Any) -> dict[str, Any]:
    return {param.name: value for param, value in stage.extractParamMap().items()}


def _list_columns(params: Mapping[str, Any], names: Sequence[str]) -> list[str]:
    found = (params[name] for name in names if params.get(name))
    return [c for entry in found for c in (entry if isinstance(entry, list | tuple) else [entry])]


def build_table(
    spark: SparkSession, types: Mapping[str, TensorType], rows: Sequence[Mapping[str, Any]]
) -> DataFrame:
    """Rows as one literal, which needs no Python worker. A NumPy array is a vector."""

    def describe(name: str, tensor: TensorType) -> st.StructField:
        if not tensor.ndim or tensor.dtype == "string":
            return st.StructField(name, schema.spark_type(tensor))
        sized = {"ml_attr": {"num_attrs": tensor.shape[0]}} if tensor.shape[0] else {}
        return st.StructField(name, VectorUDT(), metadata=sized)

    def write_vector(cell: np.ndarray) -> dict[str, Any]:
        if 2 * len(at := np.flatnonzero(cell)) > len(cell):
            return {"type": 1, "values": cell.tolist()}
        return {"type": 0, "size": len(cell), "indices": at.tolist(), "values": cell[at].tolist()}

    fields = [describe(name, tensor) for name, tensor in types.items()]
    cells = F.from_json(
        F.lit(json.dumps(rows, default=write_vector)), st.ArrayType(st.StructType(fields))
    )
    table = spark.range(1, numPartitions=1).select(F.inline(cells))
    return table.select(*(exact_column(f.name).alias(f.name, metadata=f.metadata) for f in fields))


def find_tensor_type(column: st.StructField) -> TensorType | None:
    """None for a column that holds no tensors, or whose type nothing has told."""
    with suppress(GraphError):
        return None if isinstance(column.dataType, st.NullType) else column_type(column)
    return None


@dataclass(frozen=True)
class StageOutline:
    """The columns that a stage reads, as far as that is known, and those that it makes or drops."""

    params: Mapping[str, Any]
    reads: Sequence[str]
    made: Mapping[str, TensorType | None]
    dropped: Collection[str] = ()


@dataclass
class Outline:
    """What the stages so far make of a table: the example, or else a stand-in with one row.

    The stand-in gains each column that a stage asks for. Nothing is computed from its guesses: they
    only show which columns the stages make. `inputs` are the table's columns that the stages read.
    """

    df: DataFrame
    guessing: bool
    labels: Collection[str]
    stages: list[StageOutline] = field(default_factory=list)
    inputs: dict[str, TensorType | None] = field(default_factory=dict)
    table: DataFrame | None = None

    @staticmethod
    def start(spark: SparkSession, example: DataFrame | None, labels: Collection[str]) -> Outline:
        df = spark.range(1, numPartitions=1).drop("id") if example is None else example
        return Outline(df, example is None, labels, table=df)

    def list_written(self) -> list[str]:
        named = (c for stage in self.stages for c in _list_columns(stage.params, _WRITTEN))
        return [name for name in named if name not in self.inputs]

    def add(self, stage: Any) -> StageOutline:
        self.stages.append(self._outline(stage))
        return self.stages[-1]

    def _outline(self, stage: Any) -> StageOutline:
        params = read_params(stage)
        reads, written = _list_columns(params, _READ), _list_columns(params, _WRITTEN)
        if params.get("outputCols"):  # They take the place of outputCol, which has a default.
            written = params["outputCols"]
        if type(stage).__name__ == "RFormulaModel":
            terms = "".join(re.findall(r"terms=\[(.*)\]", str(stage)))
            reads = list(dict.fromkeys(re.findall(r"[^{},]+", terms)))
            written = [params["featuresCol"]]
        if type(stage).__name__ == "StringIndexerModel" and params["outputCol"] in self.labels:
            return StageOutline(params, (), {})  # It passes over a table without a label.
        with silence_errors():
            found = self._guess(stage, reads) if self.guessing else self._apply(stage, self.df)
        if found is None:
            # What it says of itself must do, and the types of the columns after it are unknown.
            self._note_inputs(dict.fromkeys(reads))
            self.df = self.df.withColumns(dict.fromkeys(written, F.lit(None)))
            self.table = None
            return StageOutline(params, reads, dict.fromkeys(written))
        before, self.df = found
        made = {
            f.name: find_tensor_type(f) for f in self.df.schema if f.metadata.get(_TAG) != f.name
        }
        fresh = (f for f in before.schema if self.guessing or f.name in reads or f.name in made)
        self._note_inputs({f.name: find_tensor_type(f) for f in fresh})
        dropped = set(before.columns) - set(self.df.columns)
        return StageOutline(params, reads, made, dropped)

    def _note_inputs(self, columns: Mapping[str, TensorType | None]) -> None:
        made = {name for stage in self.stages for name in stage.made}
        self.inputs = {n: t for n, t in columns.items() if n not in made} | self.inputs

    def _apply(self, stage: Any, df: DataFrame) -> tuple[DataFrame, DataFrame]:
        """A tag shows which columns come through as they were."""
        tagged = (
            exact_column(f.name).alias(f.name, metadata={**f.metadata, _TAG: f.name})
            for f in df.schema
        )
        return df, stage.transform(df.select(*tagged))

    def _guess(self, stage: Any, reads: Sequence[str]) -> tuple[DataFrame, DataFrame] | None:
        spark = self.df.sparkSession
        absent = [name for name in reads if name not in self.df.columns]
        guesses: list[Any] = [*_GUESSES] if absent else [None, *_GUESSES]
        if type(stage).__name__ == "StringIndexerModel":
            guesses.sort(key=lambda guess: guess is not _GUESSES[2])
        for guess in guesses:
            names = list(absent)
            while True:
                added = _add_columns(spark, self.df, names, guess)
                try:
                    found = self._apply(stage, added)
                except Exception as error:  # A team's stage may raise anything.
                    match = _UNRESOLVED.search(str(error).partition("\n")[0])
                    name = match and match[match.lastindex or 0].replace("``", "`")
                    if not name or name in added.columns:
                        break
                    names.append(name)
                else:
                    self.table = self.table and _add_columns(spark, self.table, names, guess)
                    return found
        return None


def _add_columns(spark: SparkSession, df: DataFrame, names: Sequence[str], guess: Any) -> DataFrame:
    """With no guess they have no type, which Spark takes for whichever an expression needs."""
    if guess is None or not names:
        return df.withColumns(dict.fromkeys(names, F.lit(None)))
    tensor, cell = guess
    return df.crossJoin(
        build_table(spark, dict.fromkeys(names, tensor), [dict.fromkeys(names, cell)])
    )


@contextmanager
def silence_errors() -> Iterator[None]:
    """PySpark logs a failed query even if the error is caught."""

    def reject(record: logging.LogRecord) -> bool:
        return False

    try:
        from pyspark.logger import PySparkLogger
    except ImportError:  # PySpark 3.5 logs none.
        yield
        return
    loggers = [
        PySparkLogger.getLogger(f"{kind}QueryContextLogger") for kind in ("SQL", "DataFrame")
    ]
    for logger in loggers:
        logger.addFilter(reject)
    try:
        yield
    finally:
        for logger in loggers:
            logger.removeFilter(reject)


def check_rows_apart(staged: StagedRows) -> bool:
    """Refuse Python stages that give a row another answer alone than in the whole table.

    Their query does not show a mean that was collected, or one that a UDF takes of its batch.
    The result is False if the table has too few rows to tell.
    """
    stages, spark, carrier = staged.stages, staged.table.sparkSession, staged.carrier
    # The time of the query is no sign of other rows.
    names = [f.name for f in staged.result.schema if not isinstance(f.dataType, st.TimestampType)]
    columns = list(map(exact_column, names))
    together = staged.result.select(*columns).head(_COMPARED_ROWS)
    rows = [row[carrier] for row in together]
    for start, stop in ((0, 1), (1, len(rows))) if len(rows) > 1 else ():
        table = spark.createDataFrame(rows[start:stop], staged.table.schema)
        alone = apply_stages(stages, table.coalesce(1), staged.inputs, carrier)
        found = alone.select(*columns).collect()
        if not all(any(is_same(row, other) for other in found) for row in together[start:stop]):
            raise refuse_across_rows(
                stages, "unless it is random, as it answered otherwise on fewer"
            )
    return len(rows) > 1


def is_same(ours: Any, theirs: Any) -> bool:
    """Whether two cells are equal, but for the rounding of floats."""
    ours, theirs = (c.toArray().tolist() if hasattr(c, "toArray") else c for c in (ours, theirs))
    if isinstance(ours, dict) and isinstance(theirs, dict):
        return ours.keys() == theirs.keys() and all(is_same(ours[k], theirs[k]) for k in ours)
    if isinstance(ours, list | tuple) and isinstance(theirs, list | tuple):
        return len(ours) == len(theirs) and all(map(is_same, ours, theirs))
    if isinstance(ours, float) and isinstance(theirs, float):
        both_nan = math.isnan(ours) and math.isnan(theirs)
        return both_nan or math.isclose(ours, theirs, rel_tol=1e-5, abs_tol=1e-7)
    return bool(ours == theirs)
