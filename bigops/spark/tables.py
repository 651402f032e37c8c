"""Delta and Iceberg tables: reading one version of them, and the jars that they need."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Final

from pyspark.sql import DataFrame, SparkSession

from bigops.core.errors import GraphError, Option
from bigops.storage.table_formats import TableFolder

_TESTED_SPARK: Final = "4.1"
_SETTINGS: Final = {
    "delta": {
        "spark.jars.packages": "io.delta:delta-spark_4.1_2.13:4.4.1",
        "spark.sql.extensions": "io.delta.sql.DeltaSparkSessionExtension",
        "spark.sql.catalog.spark_catalog": "org.apache.spark.sql.delta.catalog.DeltaCatalog",
    },
    "iceberg": {"spark.jars.packages": "org.apache.iceberg:iceberg-spark-runtime-4.1_2.13:1.12.0"},
}
_MISSING_JARS: Final = re.compile(
    r"(?:DATA_SOURCE_NOT_FOUND|catalog plugin class).*?\b(delta|iceberg)\b|(delta)_CONFIGURE", re.I
)
# The options by which a reader chooses its versions itself.
_TIME_TRAVEL: Final = re.compile(r".*(asof|snapshot-id|-timestamp)|tag|readchange\w+", re.I)


@dataclass(frozen=True)
class VersionedTable:
    """A table by the URI of its `folder`, or else by its name, quoted for SQL."""

    format: str
    address: str
    folder: TableFolder | None = None

    @staticmethod
    def at(folder: TableFolder) -> VersionedTable:
        return VersionedTable(folder.format.lower(), folder.uri, folder)

    def load(self, reader: Any, part: str = "") -> DataFrame:
        """Through `reader`, of batches or of a stream. `part` is a table of Iceberg's metadata."""
        df: DataFrame
        if self.folder:
            df = reader.format(self.format).load(self.address + f"#{part}" * bool(part))
        else:
            df = reader.table(self.address + f".{part}" * bool(part))
        return df

    def read_version(self, spark: SparkSession, options: Mapping[str, str]) -> DataFrame:
        """The rows of the newest version. Spark would look for a newer one at each action."""
        newest = self.load(spark.read.options(**options))
        if any(map(_TIME_TRAVEL.fullmatch, options)):
            return newest
        options = {key.lower(): value for key, value in options.items()}
        version = self._find_version(spark, options.pop("branch", "main"))
        if version is None:
            return newest.limit(0)
        df = self.load(spark.read.options(**options, versionAsOf=str(version)))
        # An Iceberg snapshot has the columns that it was written with, whatever came later.
        is_outdated = self.format == "iceberg" and df.schema != newest.schema
        return newest.localCheckpoint(eager=False) if is_outdated else df

    def _find_version(self, spark: SparkSession, branch: str) -> int | None:
        if self.format == "iceberg":
            refs = self.load(spark.read, "refs").collect()
            return next((ref.snapshot_id for ref in refs if ref.name == branch), None)
        if self.folder:
            return max(self.folder.versions, default=None)
        return int(spark.sql(f"DESCRIBE HISTORY {self.address} LIMIT 1").collect()[0].version)

    def streams_every_row(self, spark: SparkSession) -> bool:
        """Delta's stream starts with the whole table, and Iceberg's with the oldest commit kept."""
        if self.format != "iceberg":
            return True
        history = self.load(spark.read, "history").where("is_current_ancestor").collect()
        return not history or any(commit.parent_id is None for commit in history)


@contextmanager
def explain_missing_jars(spark: SparkSession) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if not (found := _MISSING_JARS.search(str(error))):
            raise
        kind = (found[1] or found[2]).lower()
        settings = (part for pair in _SETTINGS[kind].items() for part in (" ", Option(*pair)))
        others = f"\nThose jars are for Spark {_TESTED_SPARK}. Take the ones for {spark.version}."
        raise GraphError(
            f"This Spark is not set up for {kind.title()} tables. Start it with",
            *settings,
            others * (not spark.version.startswith(f"{_TESTED_SPARK}.")),
        ) from None
