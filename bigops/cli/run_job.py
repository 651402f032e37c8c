"""The job of ``bigops run``: read, bind the columns, transform, write."""

from __future__ import annotations

import shlex
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Final

from pyspark.errors import PySparkException
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as st

from bigops.cli.checkpoints import check_checkpoint, write_stream
from bigops.cli.column_types import outline_stages, specialise
from bigops.cli.columns import check_distinct, select
from bigops.cli.input_columns import Feeding, prepare_inputs, unless_bad
from bigops.cli.models import list_model_files
from bigops.cli.readers import files_of, read, read_table
from bigops.cli.request import Request
from bigops.cli.rows import OpenInput
from bigops.cli.run_report import Findings
from bigops.cli.session import progress
from bigops.cli.spark_options import check_write_options
from bigops.cli.tables import check_partitions, check_table, describe_table, write_table
from bigops.cli.targets import check_spared, check_target
from bigops.cli.writers import write_files
from bigops.core import tree
from bigops.core.errors import BigOpsError, format_count
from bigops.core.leaves import Input
from bigops.core.signature import ERROR_COLUMN
from bigops.interop.load import is_address
from bigops.interop.sparkml.staged import StagedGraph
from bigops.modules import Graph
from bigops.monitoring.diagnosis import FedColumn, RowCounter
from bigops.spark.columns.names import column_names, exact_column, free_prefix
from bigops.spark.session import is_connect
from bigops.spark.tables import explain_missing_jars
from bigops.storage.addresses import find_table_at
from bigops.storage.files import is_remote, own_path
from bigops.storage.hadoop import Location, locate

_DEFAULTS: Final = {
    # Spark's 4 MiB would leave a small file of texts to one core, and give each task a few images.
    "spark.sql.files.openCostInBytes": "256k",
    "spark.sql.streaming.numRecentProgressUpdates": "1000000",  # The report adds them all up.
}


def score(spark: SparkSession, graph: Graph, request: Request, digest: str) -> str:
    """Do the job, and sum it up in a few lines. A checkpoint keeps the model's `digest`."""
    start = time.perf_counter()
    with suppress(PySparkException):  # A platform may keep its settings from clients.
        spark.conf.set("spark.sql.variable.substitute", "false")  # A name may hold ${...}.
        for key, value in _DEFAULTS.items():
            spark.conf.set(key, spark.conf.get(key, None) or value)
    with progress(spark, "Scoring", request.progress), explain_missing_jars(spark):
        staged = graph if isinstance(graph, StagedGraph) else None
        if staged:
            wanted = {value: request.inputs.get(value.name, value.name) for value in graph.inputs}
        else:  # A model that records no columns has no inputs until it is specialised.
            wanted = _list_wanted(graph, request) if graph.inputs else {}
        target = None if request.target_table else locate(spark, request.target)
        table = find_table_at(target) if target and not request.output_format else None
        if table and table.opens_by_path:
            request = replace(request, output_format=table.format.lower())
        rows = _open_input(spark, wanted, target, request)
        graph = (outline_stages if staged else specialise)(graph, rows, request.inputs)
        df, findings = _score_rows(graph, staged, rows, request)
        request = replace(request, partition_by=_find_partitions(df, request))
        check_partitions(spark, request)
        batches = None
        if request.checkpoint:
            check_checkpoint(spark, rows, target, request, digest)
            batches = write_stream(df, target, request)
        elif target:
            write_files(df, target, request)
        else:
            write_table(df, request)
    count, lines = findings.report(batches)
    written = "the rows" if count is None else format_count(count, "row")
    seconds = time.perf_counter() - start
    return "\n".join([f"Wrote {written} to {request.target} in {seconds:.1f} s.", *lines])


def _list_wanted(graph: Graph, request: Request) -> dict[Input, str]:
    """The inputs that an output needs, each with the user's words for its columns."""
    given = zip(graph.inputs, column_names(graph._signature, request.inputs), strict=True)
    return {value: text for value, text in given if text is not None}


def _open_input(
    spark: SparkSession, wanted: Mapping[Input, str], target: Location | None, request: Request
) -> OpenInput:
    """The input, once it is sure that writing the output, a `target` or a table, harms nothing."""
    table = describe_table(spark, request.source_table) if request.source_table else None
    if request.source_table and not table:
        raise BigOpsError(
            f"There is no table {request.source_table}. Check its name, and that --conf names "
            "your catalog."
        )
    if table:
        sources = [table.location] if table.location else []
    elif not (sources := list(locate(spark, request.source).matches())):
        raise BigOpsError(f"There is no {request.source}. Check the path.")
    given = [*sources, *_locate_model(spark, request.model, request.overwrite)]
    if target:
        check_write_options(request.target_format, request.write_options)
        check_target(target, given, request.target_format, request)
    if table:
        rows = read_table(spark, table, request)
    else:
        takes_bytes = any(value.dtype == "bytes" for value in wanted)
        rows = read(spark, sources, request, list(wanted.values()), takes_bytes)
    files = [] if rows.table else files_of(rows.df)  # A table's lie in its folder.
    if target:
        check_spared(target, files)
    else:
        check_table(spark, given, files, request)
    return rows


def _locate_model(spark: SparkSession, model: str, with_parts: bool) -> list[Location]:
    """The model, and `with_parts` the local files that belong to it."""
    if is_remote(model):
        return [] if is_address(model) else [locate(spark, model)]
    if is_connect(spark):  # The client's disk is not the server's.
        return []
    path = Path(own_path(model)).absolute()
    parts = list_model_files(path) if with_parts else []
    elsewhere = (part for part in parts if part.is_symlink() or path.is_file())
    return [Location(spark, f"file:{found}") for found in {path, *elsewhere}]


def _find_partitions(df: DataFrame, request: Request) -> list[str]:
    advice = "Name columns of the output, as --partition-by a,b."
    listed = (select(text, df.columns, "to partition by", advice) for text in request.partition_by)
    return list(dict.fromkeys(name for found in listed for name in found))


def _score_rows(
    graph: Graph, staged: Graph | None, rows: OpenInput, request: Request
) -> tuple[DataFrame, Findings]:
    """The kept columns, and then the outputs. If `staged` gives those, `graph` is its outline."""
    check_distinct(rows.names)
    reports = request.on_error == "null"
    prefix = free_prefix([*rows.df.columns, *graph.outputs])
    fed = prepare_inputs(rows, graph, list(_list_wanted(graph, request)), request, prefix)
    keep = _find_kept_columns(rows, graph, fed, request)
    counter = RowCounter(graph, fed.feeds, fed.df.schema, prefix, request.missing)
    findings = Findings(counter, fed, rows.is_text, prefix)
    texts = (field.name for field in rows.df.schema if isinstance(field.dataType, st.StringType))
    earlier = [fed.stored[name] for name in texts if reports and _is_error(name)]
    carried = [*(fed.stored[name] for name in keep), *earlier, *filter(None, [fed.problem])]
    # A worker knows no file's name, so it reports a bad image, and the query then raises.
    path = fed.stored["path"] if rows.format == "images" and not reports else None
    carried += [path] if path and path not in carried else []
    labels = _labels([feed for feeds in fed.feeds.values() for feed in feeds], graph.outputs)
    df = fed.df.selectExpr(*labels, *carried, *findings.columns)
    df = (staged or counter.graph).transform(
        df.toDF(*labels.values(), *df.columns[len(labels) :]),
        {
            value.name: [labels[f.value] for f in feeds] if feeds[1:] else labels[feeds[0].value]
            for value, feeds in fed.feeds.items()
        },
        engine=request.engine,
        on_error="null" if path else request.on_error,
        missing=request.missing,
    )

    def read_output(name: str) -> Column:
        column = exact_column(name)
        if fed.problem:  # A row that could not be read has no outputs, whatever they needed.
            column = F.when(F.isnull(fed.problem), column)
        if path:
            column = unless_bad(column, F.concat(path, F.lit(": "), ERROR_COLUMN))
        return column.alias(name, metadata=df.schema[name].metadata)

    results = list(map(read_output, graph.outputs))
    error = F.coalesce(*filter(None, [fed.problem]), ERROR_COLUMN) if reports else F.lit(None)
    if reports:  # As in transform, an earlier step's message stays.
        messages = (F.nullif(F.col(name).cast("string"), F.lit("")) for name in earlier)
        results.append(F.coalesce(*messages, error).alias(ERROR_COLUMN))
    df = findings.observe_rows(df, error.isNotNull())
    df = df.select(*(fed.stored[name] for name in keep), *results)
    return df.toDF(*keep, *df.columns[len(keep) :]), findings


def _labels(feeds: Sequence[FedColumn], outputs: Iterable[str]) -> dict[str, str]:
    """A name for each fed value: that of its column, which a bad row's message then has."""
    labels: dict[str, str] = {}
    taken = {ERROR_COLUMN, *map(str.lower, outputs)}
    for feed in feeds:
        if feed.value not in labels:
            label = feed.name
            while label.lower() in taken:  # An output has its name, or it is read as several types.
                label += " "
            labels[feed.value] = label
            taken.add(label.lower())
    return labels


def _is_error(name: str) -> bool:
    return name.lower() == ERROR_COLUMN


def _find_kept_columns(rows: OpenInput, graph: Graph, fed: Feeding, request: Request) -> list[str]:
    advice = "Name them as --keep a,b or --keep a:c, or keep none with --keep ''."
    names = ["path"] if rows.format == "images" else rows.names
    if request.keep:
        listed = (select(text, rows.names, "to keep", advice) for text in request.keep if text)
        names = [name for found in listed for name in found]
    outputs = {name.lower(): name for name in graph.outputs}
    kept = []
    for name in dict.fromkeys(names):
        if output := outputs.get(name.lower()):
            _check_replaced(name, output, graph, fed, request)
        elif request.on_error == "null" and _is_error(name):
            _check_messages(rows.df.schema[name])
        else:
            kept.append(name)
    return kept


def _check_replaced(column: str, output: str, graph: Graph, fed: Feeding, request: Request) -> None:
    """An output may update a column that it is computed from. Any other is likely the truth."""
    used = graph._function.returning(tree.leaves(graph.outputs[output])).used
    own = {feed.name for value, feeds in fed.feeds.items() if value in used for feed in feeds}
    if column not in own and output not in request.outputs.values():
        both, one = (shlex.quote(f"{output}={name}") for name in (f"predicted_{output}", column))
        raise BigOpsError(
            f"The output {output!r} would replace the column {column!r}. To keep both, pass "
            f"--output {both}. To replace it, pass --output {one}, or leave it out of --keep."
        )


def _check_messages(field: st.StructField) -> None:
    if not isinstance(field.dataType, st.StringType | st.NullType):
        raise BigOpsError(
            f"The column {field.name!r} is {field.dataType.simpleString()}, and --on-error null "
            "needs that name for its messages. Rename it, or leave it out of --keep."
        )
