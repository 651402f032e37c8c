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
from urllib.parse import unquote

import pyarrow as pa
from py4j.protocol import Py4JJavaError
from pyspark.errors import PySparkException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as st
from pyspark.sql.pandas.types import to_arrow_schema

from bigops.core.errors import GraphError
from bigops.core.function import Function
from bigops.core.signature import ERROR_COLUMN, Signature
from bigops.planner.choice import choose, is_packed, suits_workers
from bigops.planner.settings import Settings
from bigops.runtime.driver import needs_dataset, per_row
from bigops.spark.columns.column_types import find_types
from bigops.spark.columns.names import Fields, exact_column, free_prefix, missing_column
from bigops.spark.columns.outputs import attach, check_replaced, named_columns
from bigops.spark.columns.sources import Source, bind, bind_parameters
from bigops.spark.engines.worker import ERROR_FIELD, Job, job_for, result_fields
from bigops.spark.execute import transform
from bigops.spark.parquet import (
    ParquetFiles,
    Share,
    list_folders,
    list_names,
    listed_files,
    local_files,
)
from bigops.spark.plans import cluster_of
from bigops.spark.session import case_sensitive, is_connect
from bigops.spark.shipping import portable
from bigops.storage.addresses import find_table_among
from bigops.storage.hadoop import locate
from bigops.storage.table_formats import TableFolder, find_table
from bigops.storage.uris import escape_pattern, parent_of

_TASK_BYTES: Final = 256 << 20


def transform_files(
    graph: Signature,
    spark: SparkSession,
    path: str,
    keep: Sequence[str],
    inputs: Any,
    filesystem: Any,
    settings: Settings,
    may_replace: bool = True,
) -> DataFrame:
    """With `may_replace`, the user has named the outputs, which then take kept columns' places."""
    given, df = (
        (None, read_parquet(spark, path))
        if filesystem is None
        else _listed(spark, filesystem, path)
    )
    if graph.specialiser:
        graph = graph.specialiser(find_types(graph, df, inputs))
    keep = [keep] if isinstance(keep, str) else keep
    kept = _find_kept_fields(df, keep, graph, settings)
    if not may_replace:
        check_replaced(graph, df, inputs, keep)
    sources = bind(graph, df, inputs, settings.missing)
    if settings.engine in ("auto", "arrow") and not needs_dataset(graph):
        function, read = bind_parameters(per_row(graph), sources)
        plan = choose(function, [source.reader for source in read], settings, cluster_of(spark))
        if all(source.name for source in read) and suits_workers(plan, function):
            fields = [*(df.schema[str(source.name)] for source in read), *kept]
            files = given or _sparks_files(df, fields)
            if files and all(map(files.hold, fields)):
                return _scored(graph, spark, files, function, read, kept, settings)
    if given:
        df = _from_workers(df, given, sources, kept)
    made = [*graph.outputs, *[ERROR_COLUMN] * (settings.on_error == "null")]
    earlier = _find_messages(df, settings)
    names = [field.name for field in kept if field not in earlier]
    return transform(graph, df, inputs, settings).select(*map(exact_column, [*names, *made]))


def read_parquet(spark: SparkSession, path: str) -> DataFrame:
    try:
        path = _decode_path(spark, path)
        _check_loose(path, _find_table(spark, path))
        df = spark.read.parquet(path)
        _ = df.schema  # Spark Connect looks only now.
    except (PySparkException, Py4JJavaError) as error:
        cause = error.java_exception.toString() if isinstance(error, Py4JJavaError) else str(error)
        raise GraphError(f"Cannot read Parquet at {path}: {cause.splitlines()[0]}") from error
    return df


def _decode_path(spark: SparkSession, path: str) -> str:
    """Spark does not take the %20 of a URI for a space."""
    return locate(spark, path).uri if "%" in path and not is_connect(spark) else path


def _find_table(spark: SparkSession, path: str) -> TableFolder | None:
    files = list(map(unquote, _list_files(spark, path)))
    if not is_connect(spark):
        return find_table_among([locate(spark, path)], files)

    def list_folder(folder: str) -> list[str] | None:
        """A client sees the server's folders only through a reader."""
        try:
            found = _list_files(spark, escape_pattern(folder))
        except PySparkException:
            return None
        return [file.rpartition("/")[2] for file in found]

    return find_table(map(parent_of, files), list_folder)


def _list_files(spark: SparkSession, path: str) -> list[str]:
    return spark.read.text(path, recursiveFileLookup=True).inputFiles()


def _check_loose(path: str, table: TableFolder | None) -> None:
    if table:
        raise GraphError(
            f"{table.explain_misreading(path)} Read it with "
            f'spark.read.format("{table.format.lower()}") and call transform, or give a path apart '
            "from it."
        )


def _listed(spark: SparkSession, filesystem: Any, path: str) -> tuple[ParquetFiles, DataFrame]:
    """The files on a file system of the user's, and a frame of their schema without rows."""
    folders = list_folders(filesystem, path)
    _check_loose(path, find_table(folders, functools.partial(list_names, filesystem)))
    files, schema = listed_files(filesystem, path)
    fields = [st.StructField(f.name, f.dataType, True, f.metadata) for f in schema]
    return files, spark.createDataFrame([], st.StructType(fields))


def _sparks_files(df: DataFrame, fields: Sequence[st.StructField]) -> ParquetFiles | None:
    spark = df.sparkSession
    # A client's disk is not the server's, and Spark's settings say what an old date means.
    if is_connect(spark) or any(isinstance(field.dataType, st.DateType) for field in fields):
        return None
    return local_files(df.inputFiles(), [field.name for field in fields])


def _from_workers(
    outline: DataFrame,
    files: ParquetFiles,
    sources: Sequence[Source | None],
    kept: Sequence[st.StructField],
) -> DataFrame:
    """The columns that may be needed, as the workers read them."""
    names = {part.name for s in sources if s for part in s.parts or [s]} | {f.name for f in kept}
    read = [f for f in outline.schema if f.name in names or (None in names and files.hold(f))]
    for field in read:
        if not files.hold(field):
            raise GraphError(
                f"With filesystem=, the column {field.name!r} cannot be read as Spark reads it. "
                "Each file must have it, with one type, and timestamps, maps, vectors and unsigned "
                "numbers need Spark. Leave it out, or give Spark the URI."
            )
    # A batch without columns would have no rows.
    counter = st.StructField(free_prefix(outline.columns), st.BooleanType())
    reading = _Reading(st.StructType(read), len(read))
    df = _over_shares(outline.sparkSession, files, reading, st.StructType([*read, counter]))
    return df.drop(counter.name)


def _find_kept_fields(
    df: DataFrame, keep: Sequence[str], graph: Signature, settings: Settings
) -> list[st.StructField]:
    """The fields to pass through. An output takes the place of one of its name."""
    exact = case_sensitive(df.sparkSession)
    fields, kept = Fields(df.schema.fields, exact), {}
    outputs = Fields([st.StructField(name, st.NullType()) for name in graph.outputs], exact)
    for name in [*keep, *(field.name for field in _find_messages(df, settings))]:
        if not (field := fields.get(name)):
            raise missing_column(name, df.columns)
        if not outputs.get(name):
            kept[field.name] = field
    return list(kept.values())


def _find_messages(df: DataFrame, settings: Settings) -> list[st.StructField]:
    """The column of an earlier step's messages, if this step adds to it."""
    fields = Fields(df.schema.fields, case_sensitive(df.sparkSession))
    found = fields.get(ERROR_COLUMN) if settings.on_error == "null" else None
    return [found] if found else []


@dataclass(frozen=True)
class _Reading:
    """A task that gives the last `kept` of the columns `read`, and then the results or a null."""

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
                    yield pa.RecordBatch.from_arrays([*kept, arrays[-1].cast(pa.bool_())], names)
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
    return attach(df, st.StructType(list(kept)), named_columns(graph, flat, settings.layout), error)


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
