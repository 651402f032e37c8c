"""The job of ``bigops run``: read, bind the columns, transform, write."""

from __future__ import annotations

import functools
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Final

from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F

from bigops.cli.columns import check_distinct, select
from bigops.cli.errors import counted, note
from bigops.cli.feeding import FedColumn, feeding, unless_bad
from bigops.cli.findings import Findings
from bigops.cli.reading import files_of, read, read_table
from bigops.cli.request import Request
from bigops.cli.rows import OpenInput
from bigops.cli.session import progress
from bigops.cli.tables import check_table, write_table
from bigops.cli.writing import check_spared, check_target, write
from bigops.core.errors import BigOpsError
from bigops.core.leaves import Input
from bigops.core.signature import ERROR_COLUMN
from bigops.interop.load import is_hub
from bigops.modules import Graph
from bigops.spark.names import column_names, free_prefix, quoted
from bigops.storage.hadoop import Location

# Spark's 4 MiB would leave a small file of texts to one core, and give each task a few images.
_OPEN_COST: Final = ("spark.sql.files.openCostInBytes", "256k")


def score(spark: SparkSession, graph: Graph, request: Request) -> str:
    """Do the job, and return a few lines that sum it up."""
    start = time.perf_counter()
    spark.conf.set("spark.sql.variable.substitute", "false")  # A name may hold ${...}.
    if spark.conf.get(_OPEN_COST[0], None) is None:
        spark.conf.set(*_OPEN_COST)
    given = zip(graph.inputs, column_names(graph._signature, request.inputs), strict=True)
    wanted = {value: text for value, text in given if text is not None}
    with progress(spark, "Scoring", request.progress):
        rows, save = _opened(spark, wanted, request)
        df, findings = _scored(graph, rows, list(wanted), request)
        save(df)
    count, lines = findings.report((request.missing or graph._signature.missing) == "nan")
    seconds = time.perf_counter() - start
    return "\n".join(
        [f"Wrote {counted(count, 'row')} to {request.target} in {seconds:.1f} s.", *lines]
    )


def _opened(
    spark: SparkSession, wanted: Mapping[Input, str], request: Request
) -> tuple[OpenInput, Callable[[DataFrame], None]]:
    """The input, and what writes the output, once it is sure that this harms nothing."""
    sources = [] if request.source_table else list(Location(spark, request.source).matches())
    if not (sources or request.source_table):
        raise BigOpsError(f"There is no {request.source}. Check the path.")
    target = None if request.target_table else Location(spark, request.target)
    if target:
        model = [] if is_hub(request.model) else [Location(spark, request.model)]
        check_target(target, [*sources, *model], request.overwrite)
    if request.source_table:
        rows = read_table(spark, request.source_table, request)
    else:
        takes_bytes = any(value.dtype == "bytes" for value in wanted)
        rows = read(spark, sources, request, list(wanted.values()), takes_bytes)
    if target:
        check_spared(target, files_of(rows.df))
        return rows, functools.partial(write, target=target, request=request)
    check_table(spark, files_of(rows.df), request)
    return rows, functools.partial(write_table, request=request)


def _scored(
    graph: Graph, rows: OpenInput, inputs: Sequence[Input], request: Request
) -> tuple[DataFrame, Findings]:
    """The kept columns, and then the outputs."""
    check_distinct(rows.names)
    reports = request.on_error == "null"
    keep = _kept(rows, list(graph.outputs), request)
    prefix = free_prefix([*rows.df.columns, *graph.outputs])
    fed = feeding(rows, inputs, request, prefix)
    findings = Findings(graph, fed, rows.format in ("csv", "jsonl"), prefix)
    earlier = [fed.stored[name] for name in rows.names if reports and _is_error(name)]
    carried = [*(fed.stored[name] for name in keep), *earlier, *filter(None, [fed.problem])]
    # A worker knows no file's name, so it reports a bad image, and the query then raises.
    path = fed.stored["path"] if rows.format == "images" and not reports else None
    carried += [path] if path and path not in carried else []
    labels = _labels([feed for feeds in fed.feeds.values() for feed in feeds])
    df = fed.df.selectExpr(*labels, *carried, *findings.columns)
    df = findings.graph.transform(
        df.toDF(*labels.values(), *df.columns[len(labels) :]),
        {
            value.name: [labels[f.value] for f in feeds] if feeds[1:] else labels[feeds[0].value]
            for value, feeds in fed.feeds.items()
        },
        engine=request.engine,
        on_error="null" if path else request.on_error,
        missing=request.missing,
    )
    results: list[Column] = list(map(quoted, graph.outputs))
    if fed.problem:  # A row that could not be read has no outputs, whatever they needed.
        results = [
            F.when(F.isnull(fed.problem), column).alias(name, metadata=df.schema[name].metadata)
            for name, column in zip(graph.outputs, results, strict=True)
        ]
    if path:
        message = F.concat(path, F.lit(": "), ERROR_COLUMN)
        results = [
            unless_bad(column, message).alias(name, metadata=df.schema[name].metadata)
            for name, column in zip(graph.outputs, results, strict=True)
        ]
    error = F.coalesce(*filter(None, [fed.problem]), ERROR_COLUMN) if reports else F.lit(None)
    if reports:  # As in transform, an earlier step's message stays.
        messages = (F.col(name).cast("string") for name in earlier)
        results.append(F.coalesce(*messages, error).alias(ERROR_COLUMN))
    df = findings.observed(df, error.isNotNull())
    df = df.select(*(fed.stored[name] for name in keep), *results)
    return df.toDF(*keep, *df.columns[len(keep) :]), findings


def _labels(feeds: Sequence[FedColumn]) -> dict[str, str]:
    """A name for each fed value: that of its column, which a bad row's message then has."""
    labels: dict[str, str] = {}
    taken = {ERROR_COLUMN}
    for feed in feeds:
        if feed.value not in labels:
            label = feed.name
            while label.lower() in taken:  # One column is read as several types.
                label += " "
            labels[feed.value] = label
            taken.add(label.lower())
    return labels


def _is_error(name: str) -> bool:
    return name.lower() == ERROR_COLUMN


def _kept(rows: OpenInput, outputs: Sequence[str], request: Request) -> list[str]:
    advice = "Name them as --keep a,b or --keep a:c, or keep none with --keep ''."
    names = ["path"] if rows.format == "images" else rows.names
    if request.keep:
        listed = (select(text, rows.names, "to keep", advice) for text in request.keep if text)
        names = [name for found in listed for name in found]
    kept, taken = [], set(map(str.lower, outputs))
    for name in dict.fromkeys(names):
        if name.lower() in taken:
            note(f"The output {name!r} replaces that column. For both, pass --output NAME=COLUMN.")
        elif not (request.on_error == "null" and _is_error(name)):
            kept.append(name)
    return kept
