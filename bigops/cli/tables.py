"""Writing scored rows to a table of Spark's catalog."""

from __future__ import annotations

import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from typing import Final

from pyspark.errors import PySparkException
from pyspark.sql import DataFrame, DataFrameWriter, SparkSession
from pyspark.sql import functions as F

from bigops.cli.errors import note
from bigops.cli.request import Request
from bigops.cli.spark_options import check_write_options, normalise_options
from bigops.cli.targets import CONNECT_ADVICE, check_spared, check_target
from bigops.cli.writers import choose_table_options
from bigops.core.errors import BigOpsError
from bigops.spark.columns.names import quote_name
from bigops.spark.session import is_connect
from bigops.storage.addresses import find_inside, resolve_files
from bigops.storage.hadoop import Location, keeping_permissions, locate, swap_into
from bigops.storage.table_formats import VERSIONED

_TRANSACTIONAL: Final = (*VERSIONED, "hudi")


@dataclass(frozen=True)
class Table:
    """What the catalog says of a table or view. A view has no provider and no location."""

    namespace: Sequence[str]
    name: str
    provider: str
    location: Location | None
    is_external: bool

    def __str__(self) -> str:
        return ".".join(map(quote_name, [*self.namespace, self.name]))

    def with_suffix(self, suffix: str) -> Table:
        return replace(self, name=f"{self.name}_{suffix}")


def describe_table(spark: SparkSession, name: str) -> Table | None:
    if not spark.catalog.tableExists(name):
        return None
    found = spark.catalog.getTable(name)
    namespace = [*filter(None, [found.catalog]), *(found.namespace or ())]
    table = Table(namespace, found.name, "", None, found.tableType == "EXTERNAL")
    rows = [tuple(row)[:2] for row in spark.sql(f"DESCRIBE TABLE EXTENDED {table}").collect()]
    titles = [i for i, (key, _) in enumerate(rows) if key.startswith("# Detailed Table")]
    details = dict(rows[titles[-1] :] if titles else ())
    location = locate(spark, details["Location"]) if details.get("Location") else None
    return replace(table, provider=details.get("Provider", "").lower(), location=location)


def check_table(
    spark: SparkSession, read: Sequence[Location], files: Sequence[str], request: Request
) -> None:
    """Refuse a table that exists, unless it may be replaced and holds nothing that is `read`."""
    name, source = str(request.target_table), request.source_table
    earlier = describe_table(spark, name)
    if earlier and not request.may_exist:
        raise BigOpsError(f"The table {name} exists. Pass --overwrite to replace it.")
    provider = _choose_provider(spark, earlier, request)
    folder = _choose_folder(spark, earlier, request)
    check_write_options(provider, request.write_options, True)
    if (earlier or folder) and is_connect(spark) and provider not in _TRANSACTIONAL:
        raise BigOpsError(f"The table {name} has a folder of files, and {CONNECT_ADVICE}.")
    if earlier:
        _check_earlier(earlier, [*files, *(place.resolve().uri for place in read)], name)
        if source is not None and spark.table(name).sameSemantics(spark.table(source)):
            raise BigOpsError(f"The table {name} is what this job reads. Choose another name.")
    if folder:
        check_target(folder, read, provider, request)
        check_spared(folder, files)
        own = earlier.location if earlier and not earlier.is_external else None
        if own and find_inside(own, [folder.resolve().uri]):
            raise BigOpsError(f"{folder} goes with the earlier table {name}. Choose another path.")


def _check_earlier(earlier: Table, read: Sequence[str], name: str) -> None:
    if not (place := earlier.location):
        raise BigOpsError(
            f"{name} is a view, or a table without files, and cannot be replaced safely. "
            "Drop it yourself, or choose another name."
        )
    if find_inside(place, resolve_files(place, read), may_write=True):
        raise BigOpsError(f"The table {name} holds what this job reads. Choose another name.")


def _choose_provider(spark: SparkSession, earlier: Table | None, request: Request) -> str:
    asked = None if request.output_format == "table" else request.output_format
    both = {earlier.provider, asked} if earlier and asked else set()
    if earlier and len(both) > 1 and both.intersection(_TRANSACTIONAL):
        raise BigOpsError(f"The table's format is {earlier.provider}. Omit --output-format.")
    if asked:
        return asked.removesuffix("l")
    if earlier and earlier.provider in ("parquet", "orc", *_TRANSACTIONAL):
        return earlier.provider
    with suppress(PySparkException):  # A platform may hide the setting.
        return str(spark.conf.get("spark.sql.sources.default")).lower()
    return "parquet"


def _choose_folder(spark: SparkSession, earlier: Table | None, request: Request) -> Location | None:
    """The folder of an external table, unless an earlier one commits there."""
    if earlier and earlier.provider in _TRANSACTIONAL:
        return None
    if path := normalise_options(request.write_options).get("path"):
        return locate(spark, path)
    return earlier.location if earlier and earlier.is_external else None


def list_partitions(spark: SparkSession, name: str) -> list[str]:
    return [column.name for column in spark.catalog.listColumns(name) if column.isPartition]


def check_partitions(spark: SparkSession, request: Request) -> None:
    """A table that commits keeps its partitions, so ``--partition-by`` can only repeat them."""
    name, asked = str(request.target_table), list(request.partition_by)
    earlier = describe_table(spark, name) if asked and request.target_table else None
    if earlier and earlier.provider in _TRANSACTIONAL:
        own = list_partitions(spark, name)
        if sorted(map(str.lower, own)) != sorted(map(str.lower, asked)):
            raise BigOpsError(
                f"The table {name} keeps its partitions, which are {own}. Omit --partition-by."
            )


def write_table(df: DataFrame, request: Request) -> None:
    spark, name = df.sparkSession, str(request.target_table)
    earlier = describe_table(spark, name) if request.overwrite else None
    provider = _choose_provider(spark, earlier, request)
    folder = _choose_folder(spark, earlier, request)
    options = choose_table_options(provider, request)
    if provider in _TRANSACTIONAL:
        if not earlier:
            # Delta would fill a new table in a way that hides the rows from the report.
            first = spark.createDataFrame([], df.schema) if provider == "delta" else df
            new = choose_table_options(provider, request, df.columns)
            new |= {"path": folder.uri} if folder else {}
            first.write.options(**new).saveAsTable(name, provider, None, list(request.partition_by))
            if first is df or request.checkpoint:
                return
        with nullcontext() if earlier else _drop_on_failure(spark, name):
            df.writeTo(name).options(**options).overwrite(F.lit(True))
        return
    present = set(map(str.lower, df.columns))
    kept = (n for n in (list_partitions(spark, name) if earlier else ()) if n.lower() in present)
    partitions = list(request.partition_by or kept)

    def writer(rows: DataFrame) -> DataFrameWriter:
        return rows.write.format(provider).options(**options).partitionBy(partitions)

    def fill(place: Location, permissions_of: Location) -> None:
        with swap_into(place) as new, keeping_permissions(permissions_of, new):
            writer(df).save(new.uri)

    # Spark's own overwrite drops a table before it writes the successor.
    staged = earlier and earlier.with_suffix(f"bigops_{uuid.uuid4().hex[:12]}")
    if folder:
        fill(folder, folder)
        # Only from the files can this call learn of partitions.
        schema = None if partitions else df.schema
        spark.catalog.createTable(str(staged or name), folder.uri, provider, schema, **options)
    elif earlier:
        writer(spark.createDataFrame([], df.schema)).saveAsTable(str(staged))
        with _drop_on_failure(spark, str(staged)):
            made = describe_table(spark, str(staged))
            assert made and made.location and earlier.location
            fill(made.location, earlier.location)
    else:
        writer(df).saveAsTable(name)
    if earlier and staged:
        _swap_tables(spark, staged, earlier, bool(partitions))


@contextmanager
def _drop_on_failure(spark: SparkSession, name: str) -> Iterator[None]:
    try:
        yield
    except BaseException:
        spark.sql(f"DROP TABLE {describe_table(spark, name)}")
        raise


def _swap_tables(spark: SparkSession, staged: Table, target: Table, has_partitions: bool) -> None:
    aside = staged.with_suffix("earlier")
    try:
        _rename_table(spark, target, aside)
        _rename_table(spark, staged, target)
    except BaseException:
        note(f"The new rows are whole, in the table {staged}.")
        if not spark.catalog.tableExists(str(target)):
            _rename_table(spark, aside, target)
        raise
    if has_partitions:  # A rename would leave them pointing to the former folder.
        spark.catalog.recoverPartitions(str(target))
    spark.sql(f"DROP TABLE {aside}")


def _rename_table(spark: SparkSession, table: Table, to: Table) -> None:
    spark.sql(f"ALTER TABLE {table} RENAME TO {replace(to, namespace=to.namespace[1:])}")
