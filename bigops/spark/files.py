"""``transform_files``: Spark reads files or a table's folder, and `transform` scores them."""

from __future__ import annotations

from collections.abc import Sequence
from urllib.parse import unquote

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import types as st

from bigops.core.errors import GraphError
from bigops.core.signature import ERROR_COLUMN, Signature
from bigops.planner.settings import Settings
from bigops.spark.columns.names import Fields, exact_column, missing_column
from bigops.spark.execute import transform
from bigops.spark.session import case_sensitive
from bigops.spark.tables import VersionedTable, explain_missing_jars
from bigops.storage.addresses import find_table_among, find_table_at
from bigops.storage.hadoop import SPARK_ERRORS, describe_error, locate


def transform_keeping(
    graph: Signature, df: DataFrame, keep: Sequence[str], inputs: object, settings: Settings
) -> DataFrame:
    """The columns `keep`, and then the outputs. An output takes the place of one of its name."""
    exact = case_sensitive(df.sparkSession)
    made = [*graph.outputs, *[ERROR_COLUMN] * (settings.on_error == "null")]
    present = Fields(df.schema.fields, exact)
    replaced = Fields([st.StructField(name, st.NullType()) for name in made], exact)
    kept = {}
    for name in keep:
        if not (field := present.get(name)):
            raise missing_column(name, df.columns)
        if not replaced.get(name):
            kept[field.name] = field
    return transform(graph, df, inputs, settings).select(*map(exact_column, [*kept, *made]))


def read_parquet(spark: SparkSession, path: str) -> DataFrame:
    """Loose files, or the newest version of the Delta or Iceberg table whose folder `path` is."""
    try:
        place = locate(spark, path)
        if (table := find_table_at(place)) and table.opens_by_path:
            with explain_missing_jars(spark):
                df = VersionedTable.at(table).read_version(spark, {})
                _ = df.schema  # Spark Connect looks only now.
            return df
        path = place.uri if "%" in path else path  # Spark does not take a %20 for a space.
        files = spark.read.text(path, recursiveFileLookup=True).inputFiles()
        if table := find_table_among([place], list(map(unquote, files))):
            raise GraphError(table.explain_misreading(path, "call transform on spark.table(NAME)"))
        df = spark.read.parquet(path)
        _ = df.schema
    except SPARK_ERRORS as error:
        raise GraphError(f"Cannot read Parquet at {path}: {describe_error(error)}") from error
    return df
