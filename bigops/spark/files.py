"""Scoring Parquet with the Python workers reading the row groups, so inputs skip the JVM."""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Iterator, Sequence
from typing import Any, Final

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as st
from pyspark.sql.pandas.types import to_arrow_schema

from bigops.core.signature import ERROR_COLUMN, Signature
from bigops.driver.passes import needs_dataset, per_row
from bigops.planner.settings import Settings
from bigops.spark.dataset import freeze
from bigops.spark.execute import transform
from bigops.spark.outputs import attach, named_columns
from bigops.spark.parquet import ParquetFolder, Share, open_folder
from bigops.spark.placement import trimmed
from bigops.spark.session import case_sensitive, is_connect
from bigops.spark.shipping import portable
from bigops.spark.sources import (
    column_names,
    find_field,
    free_prefix,
    missing_column,
    quoted,
    reader_for,
)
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
    folder = None if set(path) & set("*?[{") else open_folder(path, filesystem)
    present, exact = folder.fields() if folder else [], case_sensitive(spark)
    given = column_names(graph, inputs)
    fed = [find_field(present, name, exact) if isinstance(name, str) else None for name in given]
    kept = [find_field(present, name, exact) for name in keep]
    if folder and None in kept:
        raise missing_column(keep[kept.index(None)], [field.name for field in present])
    plain = all(name is None or _plain(field) for name, field in zip(given, fed, strict=True))
    if not (folder and plain and all(map(_plain, kept))) or settings.engine in (
        "catalyst",
        "pandas",
    ):
        scored = transform(graph, spark.read.parquet(path), inputs, settings)
        made = [*graph.outputs, *[ERROR_COLUMN] * (settings.on_error == "null")]
        return scored.select(*map(quoted, dict.fromkeys([*keep, *made])))
    if needs_dataset(graph):
        graph = freeze(graph, spark.read.parquet(path), inputs, settings)
    readers = [
        reader_for(field, v.type) if field else None
        for field, v in zip(fed, graph.inputs, strict=True)
    ]
    function, used = trimmed(per_row(graph), readers)
    job = job_for(spark, function, used, settings)
    by_name = {field.name: field for field in [*fed, *kept] if field}
    read = st.StructType([by_name[reader.name] for reader in used])
    passed = st.StructType(
        [st.StructField(f.name, f.dataType, True, f.metadata) for f in kept if f]
    )
    return _scored(
        graph,
        spark,
        folder,
        job,
        read,
        passed,
        result_fields(function, settings.on_error, settings.layout),
        settings,
    )


def _plain(field: st.StructField | None) -> bool:
    """Whether pyarrow reads the column as Spark does. Otherwise Spark reads the files."""
    # A timestamp in a folder's name is in the session's time zone.
    unlike = re.search(r'"(void|udt|timestamp|variant)"', field.dataType.json()) if field else True
    return not unlike


def _scored(
    graph: Signature,
    spark: SparkSession,
    folder: ParquetFolder,
    job: Job,
    read: st.StructType,
    kept: st.StructType,
    results: st.StructType,
    settings: Settings,
) -> DataFrame:
    prefix = free_prefix(kept.names)
    renamed = [st.StructField(prefix + field.name, field.dataType) for field in results]
    returns = st.StructType([*kept.fields, *renamed])
    count = _task_count(spark, sum(group.size for group in folder.groups))
    shares = folder.shares(count, case_sensitive(spark))
    task = portable(spark, functools.partial(_score, job, shares, read, kept, results, returns))
    df = spark.range(len(shares), numPartitions=max(1, len(shares))).mapInArrow(task, returns)
    flat = [F.col(field.name) for field in renamed]
    error = F.col(prefix + ERROR_FIELD) if settings.on_error == "null" else None
    return attach(df, named_columns(graph, flat, settings.layout), error, prefix)


def _task_count(spark: SparkSession, size: int) -> int:
    """Whole waves of tasks. Spark Connect does not tell its cores, so its tasks are smaller."""
    if is_connect(spark):
        return math.ceil(8 * size / _TASK_BYTES)
    cores: int = spark.sparkContext.defaultParallelism
    return cores * math.ceil(size / _TASK_BYTES / cores)


def _score(
    job: Job,
    shares: Sequence[Share],
    read: st.StructType,
    kept: st.StructType,
    results: st.StructType,
    returns: st.StructType,
    tasks: Iterator[pa.RecordBatch],
) -> Iterator[pa.RecordBatch]:
    rows = st.StructField("\0rows", st.BooleanType())  # No file has it, and it counts the rows.
    wanted = to_arrow_schema(st.StructType([*read.fields, *kept.fields, rows]))
    for number in (number for batch in tasks for number in batch["id"].to_pylist()):
        for arrays in shares[number].batches(wanted):
            start = 0
            for found in job.outputs([arrays], results):
                passed = [array[start : start + len(found[0])] for array in arrays[len(read) : -1]]
                start += len(found[0])
                yield pa.RecordBatch.from_arrays([*passed, *found], returns.names)
