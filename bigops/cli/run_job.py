"""The job of ``bigops run``: read, bind the columns, transform, write."""

from __future__ import annotations

import functools
import shlex
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Final

from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as st

from bigops.cli.column_types import outline_stages, specialise
from bigops.cli.columns import check_distinct, select
from bigops.cli.errors import format_count
from bigops.cli.input_columns import FedColumn, Feeding, prepare_inputs, unless_bad
from bigops.cli.readers import files_of, read, read_table
from bigops.cli.request import Request
from bigops.cli.rows import OpenInput
from bigops.cli.run_report import Findings
from bigops.cli.session import progress
from bigops.cli.spark_options import check_write_options
from bigops.cli.tables import check_table, describe_table, write_table
from bigops.cli.targets import check_spared, check_target
from bigops.cli.writers import write
from bigops.core import tree
from bigops.core.errors import BigOpsError
from bigops.core.leaves import Input
from bigops.core.signature import ERROR_COLUMN
from bigops.interop.load import is_address, source_format
from bigops.interop.sparkml.staged import StagedGraph
from bigops.modules import Graph
from bigops.spark.columns.names import column_names, exact_column, free_prefix
from bigops.storage.files import is_remote, own_path
from bigops.storage.hadoop import Location, locate

# Spark's 4 MiB would leave a small file of texts to one core, and give each task a few images.
_OPEN_COST: Final = ("spark.sql.files.openCostInBytes", "256k")


def score(spark: SparkSession, graph: Graph, request: Request) -> str:
    """Do the job, and return a few lines that sum it up."""
    start = time.perf_counter()
    spark.conf.set("spark.sql.variable.substitute", "false")  # A name may hold ${...}.
    if spark.conf.get(_OPEN_COST[0], None) is None:
        spark.conf.set(*_OPEN_COST)
    with progress(spark, "Scoring", request.progress):
        staged = graph if isinstance(graph, StagedGraph) else None
        if staged:
            wanted = {value: request.inputs.get(value.name, value.name) for value in graph.inputs}
        else:  # A model that records no columns has no inputs until it is specialised.
            wanted = _list_wanted(graph, request) if graph.inputs else {}
        rows, save = _open_input(spark, wanted, request)
        graph = (outline_stages if staged else specialise)(graph, rows, request.inputs)
        df, findings = _score_rows(graph, staged, rows, request)
        save(df)
    count, lines = findings.report((request.missing or graph._signature.missing) == "nan")
    seconds = time.perf_counter() - start
    return "\n".join(
        [f"Wrote {format_count(count, 'row')} to {request.target} in {seconds:.1f} s.", *lines]
    )


def _list_wanted(graph: Graph, request: Request) -> dict[Input, str]:
    """The inputs that an output needs, each with the user's words for its columns."""
    given = zip(graph.inputs, column_names(graph._signature, request.inputs), strict=True)
    return {value: text for value, text in given if text is not None}


def _open_input(
    spark: SparkSession, wanted: Mapping[Input, str], request: Request
) -> tuple[OpenInput, Callable[[DataFrame], None]]:
    """The input, and what writes the output, once it is sure that this harms nothing."""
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
    target = None if request.target_table else locate(spark, request.target)
    if target:
        check_write_options(request.target_format, request.write_options)
        check_target(target, given, request.overwrite)
    if table:
        rows = read_table(spark, table, request)
    else:
        takes_bytes = any(value.dtype == "bytes" for value in wanted)
        rows = read(spark, sources, request, list(wanted.values()), takes_bytes)
    if target:
        check_spared(target, files_of(rows.df))
        return rows, functools.partial(write, target=target, request=request)
    check_table(spark, given, files_of(rows.df), request)
    return rows, functools.partial(write_table, request=request)


def _locate_model(spark: SparkSession, model: str, with_parts: bool) -> list[Location]:
    """The model, and `with_parts` the local files elsewhere that belong to it."""
    if is_address(model):
        return []
    if is_remote(model):
        return [locate(spark, model)]
    path = Path(own_path(model)).absolute()
    paths = [path, *filter(Path.is_symlink, path.rglob("*") if with_parts else ())]
    if with_parts and path.is_file() and source_format(path) == "onnx":
        from bigops.interop.onnx.weight_files import weight_files

        paths += (path.parent / name for name in set(weight_files(path)))
    return [Location(spark, f"file:{found}") for found in paths]


def _score_rows(
    graph: Graph, staged: Graph | None, rows: OpenInput, request: Request
) -> tuple[DataFrame, Findings]:
    """The kept columns, and then the outputs. If `staged` gives those, `graph` is its outline."""
    check_distinct(rows.names)
    reports = request.on_error == "null"
    prefix = free_prefix([*rows.df.columns, *graph.outputs])
    fed = prepare_inputs(rows, graph, list(_list_wanted(graph, request)), request, prefix)
    keep = _find_kept_columns(rows, graph, fed, request)
    findings = Findings(graph, fed, rows.is_text, prefix)
    texts = (field.name for field in rows.df.schema if isinstance(field.dataType, st.StringType))
    earlier = [fed.stored[name] for name in texts if reports and _is_error(name)]
    carried = [*(fed.stored[name] for name in keep), *earlier, *filter(None, [fed.problem])]
    # A worker knows no file's name, so it reports a bad image, and the query then raises.
    path = fed.stored["path"] if rows.format == "images" and not reports else None
    carried += [path] if path and path not in carried else []
    labels = _labels([feed for feeds in fed.feeds.values() for feed in feeds], graph.outputs)
    df = fed.df.selectExpr(*labels, *carried, *findings.columns)
    df = (staged or findings.graph).transform(
        df.toDF(*labels.values(), *df.columns[len(labels) :]),
        {
            value.name: [labels[f.value] for f in feeds] if feeds[1:] else labels[feeds[0].value]
            for value, feeds in fed.feeds.items()
        },
        engine=request.engine,
        on_error="null" if path else request.on_error,
        missing=request.missing,
    )
    results: list[Column] = list(map(exact_column, graph.outputs))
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
