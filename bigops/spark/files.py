"""Scoring Parquet with the Python workers reading the row groups, so inputs skip the JVM.

Spark says which files there are and what they hold. Anything that pyarrow might read otherwise is
left to Spark altogether.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Final

import pyarrow as pa
from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as st
from pyspark.sql.pandas.types import to_arrow_schema

from bigops.core.errors import GraphError
from bigops.core.function import Function
from bigops.core.signature import ERROR_COLUMN, Signature
from bigops.driver.passes import needs_dataset, per_row
from bigops.planner.choice import choose, is_packed, suits_workers
from bigops.planner.settings import Settings
from bigops.spark.execute import transform
from bigops.spark.names import Fields, free_prefix, missing_column, quoted
from bigops.spark.outputs import attach, named_columns
from bigops.spark.parquet import ParquetFiles, Share, listed_files, local_files
from bigops.spark.planning import cluster_of
from bigops.spark.session import case_sensitive, is_connect
from bigops.spark.shipping import portable
from bigops.spark.sources import Source, bind, spread
from bigops.spark.worker import ERROR_FIELD, Job, job_for, result_fields

_TASK_BYTES: Final = 256 << 20


def transform_files(
    graph: Signature,
    spark: SparkSession,
    path: str,
    keep: Sequence[str],
    inputs: Any,
    filesystem: Any,
    settings: Settings,
) -> DataFrame:
    keep = [keep] if isinstance(keep, str) else keep
    if filesystem is not None:
        return _on_own_filesystem(
            graph, spark, *listed_files(filesystem, path), keep, inputs, settings
        )
    try:
        df = spark.read.parquet(path)
    except AnalysisException as error:
        raise GraphError(f"Cannot read Parquet at {path}: {str(error).splitlines()[0]}") from None
    kept = _kept(df, keep, settings)
    if settings.engine in ("auto", "arrow") and not needs_dataset(graph):
        function, sources = spread(per_row(graph), bind(graph, df, inputs, settings.missing))
        plan = choose(function, [source.reader for source in sources], settings, cluster_of(spark))
        if all(source.name for source in sources) and suits_workers(plan, function):
            read = [*(df.schema[str(source.name)] for source in sources), *kept]
            files = local_files(df.inputFiles(), [field.name for field in read])
            if files and all(map(files.hold, read)):
                return _scored(graph, spark, files, function, sources, kept, settings)
    return _selected(transform(graph, df, inputs, settings), graph, keep, settings)


def _on_own_filesystem(
    graph: Signature,
    spark: SparkSession,
    files: ParquetFiles,
    schema: st.StructType,
    keep: Sequence[str],
    inputs: Any,
    settings: Settings,
) -> DataFrame:
    """The workers read the columns, and from there on it is any DataFrame."""
    outline = spark.createDataFrame([], schema)
    given = [part for s in bind(graph, outline, inputs, "null") if s for part in s.parts or [s]]
    names = {source.name for source in given} | {f.name for f in _kept(outline, keep, settings)}
    read = [
        field for field in schema if field.name in names or (None in names and files.hold(field))
    ]
    for field in read:
        if not files.hold(field):
            raise GraphError(
                f"With filesystem=, the column {field.name!r} cannot be read as Spark reads it. "
                "Each file must have it, with one type, and timestamps, maps, vectors and unsigned "
                "numbers need Spark. Leave it out, or give Spark the URI."
            )
    nullable = st.StructType([st.StructField(f.name, f.dataType, True, f.metadata) for f in read])
    df = _over_shares(spark, files, _Reading(nullable, len(read)), nullable)
    return _selected(transform(graph, df, inputs, settings), graph, keep, settings)


def _kept(df: DataFrame, keep: Sequence[str], settings: Settings) -> list[st.StructField]:
    fields, kept = Fields(df.schema.fields, case_sensitive(df.sparkSession)), []
    earlier = settings.on_error == "null" and ERROR_COLUMN in df.columns
    for name in dict.fromkeys([*keep, *[ERROR_COLUMN] * earlier]):
        if not (field := fields.get(name)):
            raise missing_column(name, df.columns)
        kept.append(field)
    return kept


def _selected(
    df: DataFrame, graph: Signature, keep: Sequence[str], settings: Settings
) -> DataFrame:
    made = [*graph.outputs, *[ERROR_COLUMN] * (settings.on_error == "null")]
    return df.select(
        *map(quoted, [*(name for name in dict.fromkeys(keep) if name not in made), *made])
    )


@dataclass(frozen=True)
class _Reading:
    """A task that gives the last `kept` of the columns `read`, and then any job's results."""

    read: st.StructType
    kept: int
    job: Job | None = None
    results: st.StructType | None = None

    def __call__(
        self, shares: Sequence[Share], names: list[str], tasks: Iterator[pa.RecordBatch]
    ) -> Iterator[pa.RecordBatch]:
        wanted = to_arrow_schema(self.read)
        for number in (number for batch in tasks for number in batch["id"].to_pylist()):
            for arrays in shares[number].batches(wanted):
                kept, start = arrays[-1 - self.kept : -1], 0
                if not (self.job and self.results):
                    yield pa.RecordBatch.from_arrays(kept, names)
                    continue
                for found in self.job.outputs([arrays], self.results):
                    passed = [array[start : start + len(found[0])] for array in kept]
                    start += len(found[0])
                    yield pa.RecordBatch.from_arrays([*passed, *found], names)


def _scored(
    graph: Signature,
    spark: SparkSession,
    files: ParquetFiles,
    function: Function,
    sources: Sequence[Source],
    kept: Sequence[st.StructField],
    settings: Settings,
) -> DataFrame:
    packed = [is_packed(value.type, settings.layout) for value in function.results]
    results, prefix = (
        result_fields(function, settings.on_error, packed),
        free_prefix([f.name for f in kept]),
    )
    fed = (st.StructField(str(source.name), source.data_type) for source in sources)
    job = job_for(spark, function, [source.reader for source in sources], settings)
    renamed = [st.StructField(prefix + field.name, field.dataType) for field in results]
    reading = _Reading(st.StructType([*fed, *kept]), len(kept), job, results)
    df = _over_shares(spark, files, reading, st.StructType([*kept, *renamed]))
    error = F.col(prefix + ERROR_FIELD) if settings.on_error == "null" else None
    flat = [F.col(field.name) for field in renamed]
    return attach(df, named_columns(graph, flat, settings.layout), error, prefix)


def _over_shares(
    spark: SparkSession, files: ParquetFiles, reading: _Reading, returns: st.StructType
) -> DataFrame:
    shares = files.shares(_task_count(spark, files.size))
    task = portable(spark, functools.partial(reading, shares, returns.names))
    return spark.range(len(shares), numPartitions=max(1, len(shares))).mapInArrow(task, returns)


def _task_count(spark: SparkSession, size: int) -> int:
    """Whole waves of tasks. Spark Connect does not tell its cores, so its tasks are smaller."""
    if is_connect(spark):
        return math.ceil(8 * size / _TASK_BYTES)
    cores: int = spark.sparkContext.defaultParallelism
    return cores * math.ceil(size / _TASK_BYTES / cores)
