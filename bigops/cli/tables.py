"""Writing scored rows to a table of Spark's catalog."""

from __future__ import annotations

import re
import uuid
from collections.abc import Sequence

from pyspark.sql import DataFrame, SparkSession

from bigops.cli.errors import note
from bigops.cli.reading import files_of
from bigops.cli.request import Request
from bigops.cli.writing import real
from bigops.core.errors import BigOpsError


def check_table(spark: SparkSession, read: Sequence[str], request: Request) -> None:
    """Refuse a table that exists, unless it may be replaced and has none of the files `read`."""
    name, source = str(request.target_table), request.source_table
    if not spark.catalog.tableExists(name):
        return
    if not request.overwrite:
        raise BigOpsError(f"The table {name} exists. Pass --overwrite to replace it.")
    table = spark.table(name)
    same = source is not None and table.sameSemantics(spark.table(source))
    if same or set(map(real, read)).intersection(map(real, files_of(table))):
        raise BigOpsError(f"The table {name} holds what this job reads. Choose another name.")


def write_table(df: DataFrame, request: Request) -> None:
    """Spark drops a table before it writes its successor, so the rows are scored into a third."""
    spark, name = df.sparkSession, str(request.target_table)
    options = dict(request.write_options)
    kind = None if request.output_format == "table" else request.output_format

    def save(rows: DataFrame, table: str, mode: str) -> None:
        writer = rows.write.options(**options).mode(mode)
        writer.saveAsTable(table, kind and kind.removesuffix("l"))

    if not (request.overwrite and spark.catalog.tableExists(name)):
        save(df, name, "error")
        return
    staged = re.sub("(`?)$", rf"_bigops_{uuid.uuid4().hex[:12]}\1", name.strip(), count=1)
    df.write.saveAsTable(staged)
    try:
        save(spark.table(staged), name, "overwrite")
    except BaseException:
        note(f"The new rows are whole, in the table {staged}.")
        raise
    spark.sql("DROP TABLE IDENTIFIER(:name)", {"name": staged})
