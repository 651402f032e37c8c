"""The job of ``bigops run``: read, bind the columns, transform, write."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from typing import Any

import click
from pyspark.sql import Column, DataFrame, Observation, SparkSession
from pyspark.sql import functions as F

from bigops.cli.cells import Notation, parsed
from bigops.cli.columns import check_distinct, finds_all, select
from bigops.cli.reading import Rows, read
from bigops.cli.request import Request
from bigops.cli.session import progress
from bigops.cli.writing import check_target, write
from bigops.core.errors import BigOpsError
from bigops.core.interpreter import RAISE_ADVICE
from bigops.core.signature import ERROR_COLUMN
from bigops.modules import Graph
from bigops.spark.sources import column_names, free_prefix, quoted
from bigops.storage.hadoop import Location


def score(spark: SparkSession, graph: Graph, request: Request) -> str:
    """Do the job, and return a line that sums it up."""
    start = time.perf_counter()
    given = zip(graph.inputs, column_names(graph._signature, request.inputs), strict=True)
    wanted = {value.name: text for value, text in given if text is not None}
    sources = list(Location(spark, request.source).matches())
    if not sources:
        raise BigOpsError(f"There is no {request.source}. Check the path.")
    target = Location(spark, request.target)
    check_target(target, [*sources, Location(spark, request.model)], request.overwrite)
    with progress(spark, "Scoring", request.progress):
        rows = read(spark, sources, request, list(wanted.values()))
        df, counts = _scored(graph, rows, wanted, request), Observation()
        bad = F.col(ERROR_COLUMN) if request.on_error == "null" else F.lit(None)
        write(
            df.observe(counts, F.count("*").alias("rows"), F.count(bad).alias("bad")),
            target,
            request,
        )
    count, failed, seconds = counts.get["rows"], counts.get["bad"], time.perf_counter() - start
    summary = f"Wrote {count:,} row{'s' * (count != 1)} to {request.target} in {seconds:.1f} s."
    return summary + f" Bad rows: {failed:,}, each with a message in {ERROR_COLUMN}." * bool(failed)


def _scored(graph: Graph, rows: Rows, wanted: Mapping[str, str], request: Request) -> DataFrame:
    """The kept columns, and then the outputs."""
    check_distinct(rows.names)
    made = [*graph.outputs, *[ERROR_COLUMN] * (request.on_error == "null")]
    keep = _kept(rows.names, made, request.keep)
    inputs, problems = _feeds(graph, rows, wanted, request)
    options: dict[str, Any] = {"engine": request.engine, "on_error": request.on_error}
    df, problem = rows.df, quoted(name := free_prefix(rows.df.columns))
    if problems and request.on_error == "raise":
        message = F.concat(F.lit("BadRowError: "), F.coalesce(*problems), F.lit(RAISE_ADVICE))
        df = df.where(F.when(message.isNull(), True).otherwise(F.raise_error(message).isNull()))
    elif problems:
        df = df.withColumn(name, F.coalesce(*problems))
        inputs = {key: _unless(problem, feed) for key, feed in inputs.items()}
    graph = graph.freeze(df, inputs, **options)
    df = graph.transform(df, inputs, **options)
    results: list[Column] = list(map(quoted, made))
    if name in df.columns:  # A row that could not be read has no outputs, whatever they needed.
        results = [
            *(_unless(problem, n).alias(n, metadata=df.schema[n].metadata) for n in graph.outputs),
            F.coalesce(problem, ERROR_COLUMN).alias(ERROR_COLUMN),
        ]
    return df.select(*map(quoted, keep), *results)


def _unless(problem: Column, feed: Any) -> Any:
    if isinstance(feed, list):
        return [_unless(problem, item) for item in feed]
    return F.when(problem.isNull(), quoted(feed) if isinstance(feed, str) else feed)


def _kept(names: Sequence[str], made: Sequence[str], given: Sequence[str]) -> list[str]:
    advice = "Name them as --keep a,b or --keep a:c, or keep none with --keep ''."
    listed = [name for text in given if text for name in select(text, names, "to keep", advice)]
    kept, taken = list(dict.fromkeys(listed if given else names)), set(map(str.lower, made))
    for name in kept:
        if name.lower() in taken and name != ERROR_COLUMN:
            note = f"The output {name!r} replaces that column. For both, pass --output NAME=COLUMN."
            click.echo(note, err=True)
    return [name for name in kept if name.lower() not in taken]


def _feeds(
    graph: Graph, rows: Rows, wanted: Mapping[str, str], request: Request
) -> tuple[dict[str, Any], list[Column]]:
    """What feeds each input, and the messages of the rows that cannot."""
    doubt = rows.point_may_group and not request.decimal
    notation = Notation(request.decimal or ".", request.thousands, doubt)
    feeds: dict[str, Any] = {}
    problems = list(rows.problems)
    for value in (value for value in graph.inputs if value.name in wanted):
        text = wanted[value.name]
        if not finds_all([text], rows.names) and text.partition(".")[0] in rows.names:
            feeds[value.name] = text  # A struct's field, which transform looks up.
            continue
        form = "FIRST:LAST" if value.ndim else "COLUMN"
        advice = f"Say what feeds it with --input {value.name}={form}."
        if rows.format == "csv":
            advice += " Without a header, pass --option header=false and use _c0, _c1, ..."
        names = select(text, rows.names, f"for the input {value.name!r} ({value.type})", advice)
        if found := parsed(rows.df, names, value.type, notation):
            feeds[value.name] = found[0]
            problems += found[1]
        else:
            feeds[value.name] = names if len(names) > 1 else names[0]
    return feeds, problems
