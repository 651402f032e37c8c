"""Writing scored rows to a table of Spark's catalog."""

from __future__ import annotations

import uuid
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Final

from pyspark.sql import DataFrame, DataFrameWriter, SparkSession
from pyspark.sql import functions as F

from bigops.cli.errors import note
from bigops.cli.request import Request
from bigops.cli.spark_options import check_write_options, normalise_options
from bigops.cli.targets import check_spared, check_target
from bigops.core.errors import BigOpsError
from bigops.spark.columns.names import quote_name
from bigops.storage.addresses import find_inside, resolve_files
from bigops.storage.hadoop import Location, keeping_permissions, locate, swap_into

_TRANSACTIONAL: Final = ("delta", "iceberg", "hudi")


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
    if earlier and not request.overwrite:
        raise BigOpsError(f"The table {name} exists. Pass --overwrite to replace it.")
    check_write_options(_choose_provider(spark, earlier, request), request.write_options, True)
    if earlier:
        _check_earlier(earlier, [*files, *(place.resolve().uri for place in read)], name)
        if source is not None and spark.table(name).sameSemantics(spark.table(source)):
            raise BigOpsError(f"The table {name} is what this job reads. Choose another name.")
    if folder := _choose_folder(spark, earlier, request):
        check_target(folder, read, request.overwrite)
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
    if earlier and earlier.provider in _TRANSACTIONAL:
        if request.output_format not in (None, "table"):
            raise BigOpsError(f"The table's format is {earlier.provider}. Omit --output-format.")
    elif request.output_format not in (None, "table"):
        return str(request.output_format).removesuffix("l")
    if earlier and earlier.provider in ("parquet", "orc", *_TRANSACTIONAL):
        return earlier.provider
    return str(spark.conf.get("spark.sql.sources.default")).lower()


def _choose_folder(spark: SparkSession, earlier: Table | None, request: Request) -> Location | None:
    """The folder of an external table of plain files."""
    if earlier and earlier.provider in _TRANSACTIONAL:
        return None
    if path := normalise_options(request.write_options).get("path"):
        return locate(spark, path)
    return earlier.location if earlier and earlier.is_external else None


def write_table(df: DataFrame, request: Request) -> None:
    spark, name = df.sparkSession, str(request.target_table)
    earlier = describe_table(spark, name) if request.overwrite else None
    options = {key: text for key, text in request.write_options.items() if key.lower() != "path"}
    provider = _choose_provider(spark, earlier, request)
    folder = _choose_folder(spark, earlier, request)
    if earlier and earlier.provider in _TRANSACTIONAL:
        df.writeTo(name).options(**options).overwrite(F.lit(True))
        return
    columns = spark.catalog.listColumns(name) if earlier else []
    present = set(map(str.lower, df.columns))
    partitions = [c.name for c in columns if c.isPartition and c.name.lower() in present]

    def writer(rows: DataFrame) -> DataFrameWriter:
        return rows.write.format(provider).options(**options).partitionBy(partitions)

    def fill(place: Location, permissions_of: Location) -> None:
        with swap_into(place) as new, keeping_permissions(permissions_of, new):
            writer(df).save(new.uri)

    def register(table: str, place: Location) -> None:
        # Only from the files can this call learn of partitions.
        schema = None if partitions else df.schema
        spark.catalog.createTable(table, place.uri, provider, schema, **options)

    if not earlier:
        if folder:
            fill(folder, folder)
            register(name, folder)
        else:
            writer(df).saveAsTable(name)
        return
    # Spark's own overwrite drops a table before it writes the successor.
    staged = earlier.with_suffix(f"bigops_{uuid.uuid4().hex[:12]}")
    if folder:
        fill(folder, folder)
        register(str(staged), folder)
    else:
        writer(spark.createDataFrame([], df.schema)).saveAsTable(str(staged))
        try:
            made = describe_table(spark, str(staged))
            assert made and made.location and earlier.location
            fill(made.location, earlier.location)
        except BaseException:
            spark.sql(f"DROP TABLE {staged}")
            raise
    _swap_tables(spark, staged, earlier, bool(partitions))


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
