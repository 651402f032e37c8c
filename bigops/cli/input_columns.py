"""Choosing the columns that feed each input, and making them into what the model takes."""

from __future__ import annotations

import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Final

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as st

from bigops.analysis.origins import find_known_strings, number_elements
from bigops.cli.cells import MISSING_MARKS, Cells, match_category, parse_columns
from bigops.cli.columns import find_column, finds_all, no_column, select
from bigops.cli.errors import note
from bigops.cli.notation import Notation, infer_notation
from bigops.cli.request import Request
from bigops.cli.rows import OpenInput
from bigops.core.errors import BigOpsError, list_items
from bigops.core.interpreter import RAISE_ADVICE
from bigops.core.leaves import Input
from bigops.core.types import TEXT, TensorType
from bigops.modules import Graph
from bigops.monitoring.diagnosis import FedColumn
from bigops.spark.columns.names import exact_column
from bigops.spark.columns.schema import unnest_type
from bigops.spark.columns.sources import resolve
from bigops.transforms.specialise import is_timestamp

_SAMPLE_ROWS: Final = 200


@dataclass(frozen=True)
class Feeding:
    """The rows under names that are safe in SQL, with a column for each feed.

    stored: the safe name of each of the input's own columns.
    problem: the column of the messages of unreadable rows, if there can be any.
    """

    df: DataFrame
    stored: Mapping[str, str]
    feeds: Mapping[Input, Sequence[FedColumn]]
    problem: str | None


def prepare_inputs(
    rows: OpenInput, graph: Graph, inputs: Sequence[Input], request: Request, prefix: str
) -> Feeding:
    """A few projections, whose depth does not grow with the number of columns."""
    chosen = _choose_columns(rows, inputs, request.inputs)
    own = rows.df.columns
    fields = sorted({name for names in chosen.values() for name in names}.difference(own))
    safe = {name: f"{prefix}c{i}" for i, name in enumerate([*own, *fields])}
    problems = [f"{prefix}p{i}" for i in range(len(rows.problems))]
    more = [*(resolve(rows.df, name)[0] for name in fields), *rows.problems]
    sample = rows.df.select("*", *more).toDF(*safe.values(), *problems)
    df = (
        rows.stream.select(*map(exact_column, own), *more).toDF(*sample.columns)
        if rows.stream
        else sample
    )
    encodings = graph._signature.encodings
    times = {name for name, encoding in encodings.items() if is_timestamp(encoding)}
    wanted = {
        value: [
            Cells(
                safe[name],
                name,
                value.type if len(names) == 1 else TensorType(value.dtype),
                value.name in times,
            )
            for name in names
        ]
        for value, names in chosen.items()
    }
    # A typed column that the graph encodes by itself reaches it as it is.
    encoded = [c for x in wanted if x.name in encodings and not rows.is_text for c in wanted[x]]
    columns = list(dict.fromkeys(c for some in wanted.values() for c in some if c not in encoded))
    notation = _choose_notation(sample, columns, [safe[name] for name in rows.names], rows, request)
    df, values, flaws = parse_columns(df, sample, columns, notation, prefix)
    values |= {cells: cells.column for cells in encoded}
    if rows.format == "csv":  # Programs that quote every cell write "" for a missing one.
        texts = (cells for cells in columns if cells.wanted.dtype in TEXT)
        values |= {c: f"IF({c.column} = '', NULL, {values[c]})" for c in texts}
    if rows.is_text:
        strings = {field.name for field in df.schema if field.dataType == st.StringType()}
        numbers = {cells: number for number, cells in enumerate(columns)}
        elements = number_elements({x: [numbers[c] for c in some] for x, some in wanted.items()})
        # pandas reads such marks as missing, so that is what a model with missing values learnt.
        takes_missing = rows.format == "csv" and graph._signature.missing == "nan"
        marks = MISSING_MARKS if takes_missing else "(?!)"
        for number, keys in find_known_strings(graph._function, elements).items():
            cells = columns[number]
            if cells.wanted == TensorType("string") and cells.column in strings:
                values[cells] = match_category(values[cells], keys, marks)
    problem = f"{prefix}problem" if problems or flaws else None
    if problem:
        message = F.coalesce(*problems, *flaws)
        df = df.select("*", message.alias(f"{problem}s"))
        message = F.col(f"{problem}s")
        if request.on_error == "raise":
            message = unless_bad(message, message)
        df = df.select("*", message.alias(problem))
    made = {sql: f"{prefix}f{i}" for i, sql in enumerate(dict.fromkeys(values.values()))}
    metadata = {field.name: field.metadata for field in df.schema}
    fed = (
        F.expr(f"IF({problem} IS NULL, {sql}, NULL)" if problem else sql).alias(
            name, metadata=metadata.get(sql)
        )
        for sql, name in made.items()
    )
    feeds = {
        value: [FedColumn(cells.label, cells.column, made[values[cells]]) for cells in some]
        for value, some in wanted.items()
    }
    return Feeding(df.select("*", *fed), {n: safe[n] for n in rows.names}, feeds, problem)


def _choose_notation(
    df: DataFrame, columns: Sequence[Cells], own: Sequence[str], rows: OpenInput, request: Request
) -> Notation:
    """The marks that the user gave, or else those that a CSV file shows."""
    texts = {f.name for f in df.schema if isinstance(unnest_type(f.dataType)[0], st.StringType)}
    numbers = [c for c in columns if c.column in texts and c.wanted.dtype not in (*TEXT, "bool")]
    if request.decimal or request.thousands:
        if not numbers:
            raise BigOpsError(
                "--decimal and --thousands have no effect, as no text feeds a number here. "
                "Leave them out."
            )
        return Notation(request.decimal or ".", request.thousands)
    if not (numbers and rows.separator):
        return Notation()
    # Where a cell may hold several numbers, "1,5" could be two.
    single = [cells.column for cells in numbers if set(cells.wanted.shape) <= {1}]
    return infer_notation(df, single, own, rows.separator) if single else Notation()


def unless_bad(column: Column, message: Column) -> Column:
    """`column`, or an error that ends the job at a row that has a message."""
    whole = F.concat(F.lit("BadRowError: "), message, F.lit(RAISE_ADVICE))
    return F.when(message.isNotNull(), F.raise_error(whole)).otherwise(column)


def find_columns(
    rows: OpenInput, inputs: Sequence[str], given: Mapping[str, str]
) -> dict[str, list[str]]:
    """The names of the columns, or of the fields of structs, for those inputs that have any."""
    found: dict[str, list[str]] = {}
    for name in inputs:
        text = given.get(name, name)
        if columns := find_column(text, rows.names):
            found[name] = columns
        elif not finds_all([text], rows.names):
            if text.partition(".")[0] in rows.names:
                found[name] = [text]
        elif name in given:
            found[name] = select(text, rows.names, "", "")
    return found


def _choose_columns(
    rows: OpenInput, inputs: Sequence[Input], given: Mapping[str, str]
) -> dict[Input, list[str]]:
    """What feeds each input, or an error that says how to tell."""
    found = find_columns(rows, [value.name for value in inputs], given)
    chosen = {
        x: found.get(x.name) or select(given[x.name], rows.names, *_describe_input(rows, x))
        for x in inputs
        if x.name in found or x.name in given
    }
    if not (absent := [value for value in inputs if value not in chosen]):
        return chosen
    value = absent[0]
    if len(inputs) == 1 and rows.format == "images" and value.type == TensorType("bytes"):
        return {value: ["content"]}
    if len(inputs) == 1 and (value.name, value.type) == ("text", TensorType("string")):
        return {value: _text_column(rows, value)}
    purpose, advice = _describe_input(rows, value)
    if others := [value.name for value in absent[1:]]:
        advice += f" Also missing: {list_items(list(map(repr, others)), 10)}."
    raise no_column(value.name, rows.names, purpose, advice)


def _describe_input(rows: OpenInput, value: Input) -> tuple[str, str]:
    form = "FIRST:LAST" if value.ndim else "COLUMN"
    advice = f"Say what feeds it with --input {shlex.quote(f'{value.name}={form}')}."
    if rows.format == "csv":
        advice += " Without a header, pass --option header=false and use _c0, _c1, ..."
    return f"for the input {value.name!r} ({value.type})", advice


def _text_column(rows: OpenInput, value: Input) -> list[str]:
    """The one column whose first rows are mostly sentences, or else the one that has words."""
    types = {field.name: field.dataType for field in rows.df.schema}
    names = [name for name in rows.names if isinstance(types[name], st.StringType)]
    sample = rows.df.select(*(resolve(rows.df, name)[0] for name in names)).head(_SAMPLE_ROWS)

    def mostly(pattern: str) -> list[str]:
        columns = ([row[i] for row in sample if row[i]] for i in range(len(names)))
        return [
            name
            for name, cells in zip(names, columns, strict=True)
            if 2 * sum(bool(re.search(pattern, cell[:1000])) for cell in cells) > len(cells)
        ]

    word = r"[^\W\d_]"
    found = mostly(rf"{word}\S*\s+\S+\s+\S*{word}") or mostly(word) or names
    if not found:
        raise no_column(value.name, rows.names, *_describe_input(rows, value))
    if len(found) > 1:
        options = " or ".join(shlex.quote(f"text={name}") for name in found[:10])
        raise BigOpsError(
            f"The model takes one text, and {found[:10]} could each be it. Pass --input {options}."
        )
    note(f"The text is the column {found[0]!r}. For another, pass --input text=COLUMN.")
    return found
