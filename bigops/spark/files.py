"""``transform_files``: Spark reads the Parquet files, and `transform` scores them."""

from __future__ import annotations

from collections.abc import Sequence
from urllib.parse import unquote

from py4j.protocol import Py4JJavaError
from pyspark.errors import PySparkException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import types as st

from bigops.core.errors import GraphError
from bigops.core.signature import ERROR_COLUMN, Signature
from bigops.planner.settings import Settings
from bigops.spark.columns.names import Fields, exact_column, missing_column
from bigops.spark.execute import transform
from bigops.spark.session import case_sensitive, is_connect
from bigops.storage.addresses import find_table_among
from bigops.storage.hadoop import locate
from bigops.storage.table_formats import TableFolder, find_table
from bigops.storage.uris import escape_pattern, parent_of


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
