"""``--checkpoint``: a stream that scores what is new, and then ends."""

from __future__ import annotations

import json
from collections.abc import Iterable
from typing import Any, Final

from pyspark.errors import PySparkException, StreamingQueryException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from bigops.cli.readers import list_files
from bigops.cli.request import Request
from bigops.cli.rows import OpenInput
from bigops.cli.tables import describe_table, write_table
from bigops.cli.writers import choose_table_options, prepare_files, write_files
from bigops.core.errors import BigOpsError
from bigops.storage.addresses import find_inside, find_table_at
from bigops.storage.hadoop import Location, locate
from bigops.storage.table_formats import VERSIONED

_RECORD: Final = "bigops-job"  # A folder beside Spark's own, as a Connect client writes no file.
_START_OPTIONS: Final = {"startingversion", "startingtimestamp", "stream-from-timestamp"}
_START_AGAIN: Final = "To score every row again, give a new --checkpoint and a new OUTPUT."


def check_checkpoint(
    spark: SparkSession, rows: OpenInput, target: Location | None, request: Request, model: str
) -> None:
    """Refuse what would lose rows, double them or mix two models, and record what the job is."""
    folder = locate(spark, str(request.checkpoint))
    source = None if request.source_table else locate(spark, request.source)
    for other in filter(None, [source, target]):
        is_hidden = folder.name.startswith("_") and folder.uri != other.uri
        if f"{folder.uri}/".startswith(f"{other.uri}/") and not is_hidden:
            raise BigOpsError(f"The checkpoint {folder} lies in {other}. Choose another folder.")
    if folder.exists() and folder.names() and not {_RECORD, "offsets"} & set(folder.names()):
        raise BigOpsError(f"{folder} holds other files, so it is no checkpoint. Choose another.")
    has_started, has_commits = (_has_files(folder / part) for part in ("offsets", "commits"))
    is_filled = _is_filled(spark, target, request)
    if has_commits and is_filled is None:
        raise BigOpsError(
            f"The checkpoint {folder} has scored rows, but there is no {request.target}. "
            + _START_AGAIN
        )
    if not has_started:
        starts_late = _START_OPTIONS & set(map(str.lower, request.read_options))
        # The log of loose files would take this stream's first batches for those that it has.
        if is_filled and (not starts_late or (target and request.target_format not in VERSIONED)):
            raise BigOpsError(
                f"{request.target} has rows that the checkpoint {folder} does not know, so they "
                f"could be doubled. Give the checkpoint that wrote them. {_START_AGAIN}"
            )
        if rows.table and not starts_late and not rows.table.streams_every_row(spark):
            raise BigOpsError(
                f"The first snapshots of {request.source} have expired, and a stream would miss "
                "their rows. Score it once without --checkpoint. Then add --checkpoint and "
                "--option stream-from-timestamp=MILLISECONDS, the time of that run."
            )
    job = {
        "INPUT": source.uri if source else request.source,
        "OUTPUT": target.uri if target else request.target,
        "model": model,
    }
    record = folder / _RECORD
    lines = spark.read.text(record.pattern).collect() if _has_files(record) else []
    earlier = json.loads(lines[0].value) if lines else {}
    for key in (key for key in earlier if earlier[key] != job.get(key)):
        if key == "model" and (has_commits or is_filled):
            raise BigOpsError(
                f"The model, or its options, changed since the checkpoint {folder} was made. "
                f"{_START_AGAIN} To use this model for the new rows only, delete {record}."
            )
        if key != "model" and has_started:
            raise BigOpsError(
                f"The checkpoint {folder} is for the {key} {earlier[key]}. Give each job its own."
            )
    if earlier != job:
        line = spark.range(0, 1, 1, 1).select(F.lit(json.dumps(job)))
        line.write.mode("overwrite").text(record.uri)


def _has_files(folder: Location) -> bool:
    return folder.is_folder() and bool(folder.names())


def _is_filled(spark: SparkSession, target: Location | None, request: Request) -> bool | None:
    """Whether the output holds anything, or None if it is still to be made."""
    if not target:
        table = describe_table(spark, str(request.target_table))
        return not spark.table(str(table)).isEmpty() if table else None
    if request.target_format not in VERSIONED:
        return (target / "_spark_metadata").exists() or None
    if (found := find_table_at(target)) and found.versions:
        return not spark.read.load(found.uri, request.target_format).isEmpty()
    return None


def write_stream(df: DataFrame, target: Location | None, request: Request) -> list[Any]:
    """Spark's sinks commit each batch once, however often it runs. This gives each one's report."""
    spark, name = df.sparkSession, str(request.target_table)
    empty, parts, leftovers = spark.createDataFrame([], df.schema), None, []
    kind = request.target_format if target else _prepare_table(empty, request)
    if target and kind not in VERSIONED:
        (df, options), parts = prepare_files(df, request), list(request.partition_by)
        if not target.over_connect and _has_files(target):
            leftovers = list_files(spark, [f"{target.pattern}/*"], {"recursivefilelookup": "true"})
    else:
        if target and not ((found := find_table_at(target)) and found.versions):
            write_files(empty, target, request)
        options = choose_table_options(kind, request)
    folder = locate(spark, str(request.checkpoint))
    writer = df.writeStream.trigger(availableNow=True).format(kind.removesuffix("l"))
    writer = writer.options(**options, checkpointLocation=folder.uri)
    query = writer.start(target.uri, partitionBy=parts) if target else writer.toTable(name)
    try:
        query.awaitTermination()
    except KeyboardInterrupt:
        query.stop()
        raise
    except StreamingQueryException as error:  # Its message leaves out the task's own error.
        causes = getattr(error, "_stackTrace", None) or getattr(error, "stackTrace", "")
        raise PySparkException(f"{error}\n{causes}") from None
    if target and leftovers:
        _delete_uncommitted(spark, target, leftovers)
    return list(query.recentProgress)


def _prepare_table(empty: DataFrame, request: Request) -> str:
    """The format of the catalog's table, which only its catalog can tell of a new one."""
    spark, name = empty.sparkSession, str(request.target_table)
    if not (earlier := describe_table(spark, name)):
        write_table(empty, request)
    table = earlier or describe_table(spark, name)
    if table and table.provider in VERSIONED:
        return table.provider
    if not earlier:
        spark.sql(f"DROP TABLE {table}")
    raise BigOpsError(
        "--checkpoint writes to a folder, or to a Delta or Iceberg table. For a new table, pass "
        "--output-format delta or iceberg."
    )


def _delete_uncommitted(spark: SparkSession, target: Location, files: Iterable[str]) -> None:
    """The parts of a killed run. Spark's readers pass over them, and no other program does."""
    for uri in set(files).difference(list_files(spark, [target.pattern], {})):
        if (file := target.at(uri)).name.startswith("part-") and find_inside(target, [file.uri]):
            file.delete()
