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

from bigops.cli.cells import Cells, Notation, parsed
from bigops.cli.columns import finds_all, named, no_column, select
from bigops.cli.errors import note
from bigops.cli.request import Request
from bigops.cli.rows import OpenInput
from bigops.core.errors import BigOpsError, listed
from bigops.core.interpreter import RAISE_ADVICE
from bigops.core.leaves import Input
from bigops.core.types import TensorType
from bigops.spark.sources import resolve

_SAMPLE_ROWS: Final = 200


@dataclass(frozen=True)
class FedColumn:
    """A column as an input takes it. `name` is the user's, and `cells` holds it as it was read."""

    name: str
    cells: str
    value: str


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


def feeding(rows: OpenInput, inputs: Sequence[Input], request: Request, prefix: str) -> Feeding:
    """A few projections, whose depth does not grow with the number of columns."""
    chosen = _chosen(rows, inputs, request.inputs)
    own = rows.df.columns
    fields = sorted({name for names in chosen.values() for name in names}.difference(own))
    safe = {name: f"{prefix}c{i}" for i, name in enumerate([*own, *fields])}
    problems = [f"{prefix}p{i}" for i in range(len(rows.problems))]
    df = rows.df.select("*", *(resolve(rows.df, name)[0] for name in fields), *rows.problems)
    wanted = {
        value: [
            Cells(safe[name], name, value.type if len(names) == 1 else TensorType(value.dtype))
            for name in names
        ]
        for value, names in chosen.items()
    }
    doubt = rows.point_may_group and not request.decimal
    df, values, flaws = parsed(
        df.toDF(*safe.values(), *problems),
        [cells for some in wanted.values() for cells in some],
        Notation(request.decimal or ".", request.thousands, doubt),
        prefix,
    )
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


def unless_bad(column: Column, message: Column) -> Column:
    """`column`, or an error that ends the job at a row that has a message."""
    whole = F.concat(F.lit("BadRowError: "), message, F.lit(RAISE_ADVICE))
    return F.when(message.isNotNull(), F.raise_error(whole)).otherwise(column)


def _chosen(
    rows: OpenInput, inputs: Sequence[Input], given: Mapping[str, str]
) -> dict[Input, list[str]]:
    """The names of the columns, or of the fields of structs, that feed each input."""
    chosen: dict[Input, list[str]] = {}
    for value in inputs:
        text = given.get(value.name, value.name)
        if found := named(text, rows.names):
            chosen[value] = found
        elif not finds_all([text], rows.names) and text.partition(".")[0] in rows.names:
            chosen[value] = [text]
        elif value.name in given:
            chosen[value] = select(text, rows.names, *_wording(rows, value))
    if not (absent := [value for value in inputs if value not in chosen]):
        return chosen
    value = absent[0]
    if len(inputs) == 1 and rows.format == "images" and value.type == TensorType("bytes"):
        return {value: ["content"]}
    if len(inputs) == 1 and (value.name, value.type) == ("text", TensorType("string")):
        return {value: _text_column(rows, value)}
    purpose, advice = _wording(rows, value)
    if others := [value.name for value in absent[1:]]:
        advice += f" Also missing: {listed(list(map(repr, others)), 10)}."
    raise no_column(value.name, rows.names, purpose, advice)


def _wording(rows: OpenInput, value: Input) -> tuple[str, str]:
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
        raise no_column(value.name, rows.names, *_wording(rows, value))
    if len(found) > 1:
        options = " or ".join(shlex.quote(f"text={name}") for name in found[:10])
        raise BigOpsError(
            f"The model takes one text, and {found[:10]} could each be it. Pass --input {options}."
        )
    note(f"The text is the column {found[0]!r}. For another, pass --input text=COLUMN.")
    return found
