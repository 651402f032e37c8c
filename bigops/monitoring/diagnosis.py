"""``bo.diagnose``: why a graph gives nulls on some rows, and which categories are new to it."""

from __future__ import annotations

import functools
import json
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Final

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as st

from bigops.analysis.origins import Categories, categories, number_elements
from bigops.core.errors import GraphError, Option, format_count, list_items
from bigops.core.leaves import Input
from bigops.core.signature import ERROR_COLUMN
from bigops.core.types import FLOAT
from bigops.data.missing import null_is_nan
from bigops.modules import Graph
from bigops.modules.graph import Outputs
from bigops.planner.settings import Settings, SettingsByName
from bigops.spark.columns.names import column_names, exact_column, free_prefix
from bigops.spark.columns.outputs import list_leaves
from bigops.spark.columns.sources import bind, resolve
from bigops.spark.execute import transform

if TYPE_CHECKING:
    from typing_extensions import Unpack

_MOST_LISTED: Final = 10


def diagnose(
    graph: Graph,
    df: DataFrame,
    inputs: Any = None,
    outputs: Outputs = None,
    **options: Unpack[SettingsByName],
) -> Diagnosis:
    """Score `df` once, and report its bad rows, its null outputs and its unseen categories.

    It takes the options of `transform`, but counts a bad row and never raises for one. The report
    prints as sentences, and has the counts ``rows``, ``bad_rows`` and ``null_rows``. By column, it
    has the rows in ``null_causes`` and ``unseen_rows``, and a few ``unseen_examples``.

    >>> import bigops as bo
    >>> city = bo.Input("city", "string")
    >>> graph = bo.Graph([city], {"rent": bo.lookup(city, ["Oslo", "Paris"], [6, 7], default=5)})
    >>> df = spark.createDataFrame([("Oslo",), ("paris",), (None,)], "city string")
    >>> bo.diagnose(graph, df)
    Scored 3 rows, with 0 bad.
    Null outputs: 1 row (33.3%), for missing values in 'city' (1).
    Categories that the model has never seen: 1 row of 'city', such as 'paris' (it knows 'Paris').
    """
    if not isinstance(graph, Graph) or getattr(df, "isStreaming", True):
        raise GraphError("bo.diagnose takes a Graph, and a Spark DataFrame that is not a stream.")
    settings = replace(Settings.of(options), on_error="null")
    graph = graph.specialise(df, inputs).select(outputs)
    bind(graph._signature, df, inputs, settings.missing)  # So that an error has the user's names.
    prefix, columns = free_prefix(list(graph.outputs)), list[Column]()

    def add_column(given: Any) -> FedColumn:
        column, found = resolve(df, given)
        columns.append(column.alias(name := f"{prefix}c{len(columns)}"))
        return FedColumn(found.name, name, name)

    feeds, names = {}, dict[str, Any]()
    for x, given in zip(graph.inputs, column_names(graph._signature, inputs), strict=True):
        if isinstance(given, list | tuple):
            feeds[x] = list(map(add_column, given))
            names[x.name] = [feed.value for feed in feeds[x]]
        elif given is not None:
            feeds[x] = [add_column(given)]
            names[x.name] = feeds[x][0].value
    fed = df.select(*columns)
    counter = RowCounter(graph, feeds, fed.schema, prefix, settings.missing)
    fed = fed.selectExpr("*", *counter.columns)
    scored = transform(counter.graph._signature, fed, names, settings)
    scored, summary = counter.summarise(scored, F.col(ERROR_COLUMN).isNotNull())
    ((found, error),) = scored.agg(summary, F.min(ERROR_COLUMN)).collect()
    return replace(counter.read([found]), error=error)


@dataclass(frozen=True, repr=False)
class Diagnosis:
    """What became of some rows. The mappings are by column, with the most rows first.

    null_causes: the rows with a null output in which the column is missing.
    unseen_examples: a few values, each with the known category that it resembles, or None.
    nan_may_help: some of the `null_causes` feed floats, which could be read as NaN.
    error: the message of one bad row.
    """

    rows: int = 0
    bad_rows: int = 0
    null_rows: int = 0
    null_causes: Mapping[str, int] = field(default_factory=dict)
    unseen_rows: Mapping[str, int] = field(default_factory=dict)
    unseen_examples: Mapping[str, Mapping[str, str | None]] = field(default_factory=dict)
    nan_may_help: bool = False
    error: str | None = None

    def __repr__(self) -> str:
        head = f"Scored {format_count(self.rows, 'row')}, with {self.bad_rows:,} bad."
        example = [f"A bad row: {self.error}"] if self.error else []
        return "\n".join([head, *example, *self.list_findings()])

    def list_findings(self, word_option: Callable[[Option], str] = str) -> list[str]:
        """A line for the null outputs, and one for each column with unseen categories."""
        lines = [self._describe_nulls(word_option)] if self.null_rows else []
        names = list(self.unseen_rows)
        lines += map(self._describe_unseen, names[:_MOST_LISTED])
        if rest := list(map(repr, names[_MOST_LISTED:])):
            lines.append(f"There are more in {list_items(rest, _MOST_LISTED)}.")
        return lines

    def _describe_nulls(self, word_option: Callable[[Option], str]) -> str:
        share = self.null_rows / self.rows
        line = f"Null outputs: {format_count(self.null_rows, 'row')} ({share:.1%}), "
        if not self.null_causes:
            return line + "although no input is missing there. The model itself gives null."
        causes = [f"{name!r} ({rows:,})" for name, rows in self.null_causes.items()]
        line += f"for missing values in {list_items(causes, _MOST_LISTED)}."
        if self.nan_may_help:
            option = word_option(Option("missing", "nan"))
            line += f" If the model takes NaN for a missing number, pass {option}."
        return line

    def _describe_unseen(self, name: str) -> str:
        examples = ", ".join(
            repr(value) + f" (it knows {twin!r})" * (twin is not None)
            for value, twin in self.unseen_examples[name].items()
        )
        rows = format_count(self.unseen_rows[name], "row")
        return f"Categories that the model has never seen: {rows} of {name!r}, such as {examples}."


@dataclass(frozen=True)
class FedColumn:
    """A column as an input takes it. `name` is the user's, and `cells` holds it as it was read."""

    name: str
    cells: str
    value: str


class RowCounter:
    """A diagnosis as one aggregate, which a query can also observe while it writes the rows.

    graph: the model, with a further output for each column of categories.
    columns: SQL for what must be added to the fed rows, and kept until they are scored.
    """

    def __init__(
        self,
        graph: Graph,
        feeds: Mapping[Input, Sequence[FedColumn]],
        schema: st.StructType,
        prefix: str,
        missing: str | None,
    ) -> None:
        self._prefix, self._outputs = prefix, list(graph.outputs)
        self._feeds = list(dict.fromkeys(feed for some in feeds.values() for feed in some))
        self._floats = {f.name for x, some in feeds.items() if x.dtype in FLOAT for f in some}
        self._takes_nan = null_is_nan(graph._signature, missing)
        numbers = {feed: number for number, feed in enumerate(self._feeds)}
        elements = number_elements({x: [numbers[f] for f in some] for x, some in feeds.items()})
        self._categories = categories(graph._function, elements)
        flags = {f"{prefix}unseen{n}": found.unseen for n, found in self._categories.items()}
        self.graph = Graph._of(replace(graph._signature, outputs={**graph.outputs, **flags}))
        types = {column.name: column.dataType for column in schema}
        blank = (_is_missing(feed.value, types[feed.value]) for feed in self._feeds)
        self.columns = [f"{_array(blank)} AS {prefix}blank"] * bool(self._feeds)
        self.columns += (
            f"string({self._feeds[n].cells}) AS {prefix}category{n}" for n in self._categories
        )

    def summarise(self, df: DataFrame, bad: Column) -> tuple[DataFrame, Column]:
        """The scored rows with further columns, and the aggregate of them that `read` takes."""
        p, types = self._prefix, {column.name: column.dataType for column in df.schema}
        leaves = (leaf for n in self._outputs for leaf in list_leaves(exact_column(n), types[n]))
        null = ~bad & F.array_contains(F.array(*map(F.isnull, leaves)), True)
        df = df.select("*", bad.alias(f"{p}bad"), null.alias(f"{p}null"))
        each = [f"{p}blank[{n}]" for n in range(len(self._feeds))]
        metrics = {
            "rows": "count(*)",
            "bad": f"count_if({p}bad)",
            "null": f"count_if({p}null)",
            "causes": _array(f"count_if({p}null AND {blank})" for blank in each),
            "harmless": _array(
                f"bool_or({blank} AND NOT {p}null AND NOT {p}bad)" for blank in each
            ),
            "unseen": _array(
                _count_unseen(f"({p}unseen{n} AND NOT {p}bad)", f"{p}category{n}")
                for n in self._categories
            ),
        }
        pairs = ", ".join(f"'{name}', {sql}" for name, sql in metrics.items())
        return df, F.expr(f"to_json(named_struct({pairs})) AS found")

    def read(self, summaries: Iterable[str]) -> Diagnosis:
        """From the aggregate's value for each batch of rows."""
        if not (filled := [found for found in map(json.loads, summaries) if found["rows"]]):
            return Diagnosis()
        found = functools.reduce(_add_summaries, filled)
        causes, unseen, examples = self._find_causes(found), {}, {}
        for (n, known), seen in zip(self._categories.items(), found["unseen"], strict=True):
            if seen["rows"]:
                unseen[self._feeds[n].name] = seen["rows"]
                examples[self._feeds[n].name] = _find_twins(seen["examples"], known)
        nan_may_help = not (self._takes_nan or self._floats.isdisjoint(causes))
        counts = found["rows"], found["bad"], found["null"]
        return Diagnosis(*counts, _rank(causes), _rank(unseen), examples, nan_may_help)

    def _find_causes(self, found: Mapping[str, Any]) -> dict[str, int]:
        counts = zip(self._feeds, found["causes"], found["harmless"], strict=True)
        present = [(feed.name, rows, harmless) for feed, rows, harmless in counts if rows]
        # A column that the model imputes is null in some of those rows too, by chance.
        causes = {name: rows for name, rows, harmless in present if not harmless}
        if sum(causes.values()) < found["null"]:
            return {name: rows for name, rows, _ in present}
        return causes


def _rank(counts: Mapping[str, int]) -> dict[str, int]:
    return dict(Counter(counts).most_common())


def _add_summaries(first: Any, second: Any) -> Any:
    """Counts add up, and so do flags. The first example of each kind stays."""
    if isinstance(first, dict):
        return {key: _add_summaries(first[key], second[key]) for key in first}
    if isinstance(first, list):
        return list(map(_add_summaries, first, second))
    return first + second if isinstance(first, int) else first or second


def _is_missing(column: str, data_type: st.DataType) -> str:
    is_float = isinstance(data_type, st.FloatType | st.DoubleType)
    return f"{column} IS NULL" + f" OR isnan({column})" * is_float


def _array(items: Iterable[str]) -> str:
    return f"array({', '.join(items)})"


def _count_unseen(flag: str, cell: str) -> str:
    """A count and a few examples, in fixed memory."""
    value = f"IF({flag}, left({cell}, 60), NULL)"
    any_other = f"min_by({value}, IF({flag} AND {cell} IS NOT NULL, hash({cell}), NULL))"
    examples = f"array(min({value}), {any_other}, max({value}))"
    return f"named_struct('rows', count({value}), 'examples', {examples})"


def _find_twins(values: Sequence[str | None], known: Categories) -> dict[str, str | None]:
    """For each value, the category that differs from it only in case and outer spaces."""
    texts = (key for keys in known.keys if keys.dtype == object for key in keys)
    alike = {key.strip().casefold(): key for key in texts}
    return {value: alike.get(value.strip().casefold()) for value in values if value is not None}
