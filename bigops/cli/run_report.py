"""What ``bigops run`` has to say of the rows. Spark counts it all while it writes them."""

from __future__ import annotations

import functools
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, Final

from pyspark.sql import Column, DataFrame, Observation
from pyspark.sql import functions as F
from pyspark.sql import types as st

from bigops.cli.errors import format_count
from bigops.cli.input_columns import Feeding
from bigops.cli.origins import Categories, categories, number_elements
from bigops.core.errors import list_items
from bigops.core.signature import ERROR_COLUMN
from bigops.core.types import FLOAT
from bigops.modules import Graph
from bigops.spark.columns.names import exact_column
from bigops.storage.hadoop import SPARK_ERRORS

_METRICS: Final = "bigops"
_MOST_LISTED: Final = 10
_LABEL_COLUMNS: Final = 5  # A row's label is its first cell that is not blank, among so many.
_TOTAL: Final = (
    r"(?i)^\W*(grand\W*|sub\W*)?"
    r"(totals?|sum|summe|gesamt(summe)?|totaal|totale|somme|suma|итого|всего|合計|合计|总计)\b"
)


class Findings:
    """Null outputs and their causes, categories that are new to the model, and a row of totals.

    graph: the model, with a further output for each column of categories.
    columns: what must be added to the fed rows, and kept until they are scored.
    """

    def __init__(self, graph: Graph, fed: Feeding, typed_by_hand: bool, prefix: str) -> None:
        self._prefix, self._outputs, self._observation = prefix, list(graph.outputs), Observation()
        self._feeds = list(dict.fromkeys(feed for feeds in fed.feeds.values() for feed in feeds))
        self._floats = {f.name for x, feeds in fed.feeds.items() if x.dtype in FLOAT for f in feeds}
        numbers = {feed: number for number, feed in enumerate(self._feeds)}
        elements = number_elements({x: [numbers[f] for f in fs] for x, fs in fed.feeds.items()})
        self._categories = categories(graph._function, elements)
        flags = {f"{prefix}unseen{n}": found.unseen for n, found in self._categories.items()}
        self.graph = Graph._of(replace(graph._signature, outputs={**graph.outputs, **flags}))
        types = {field.name: field.dataType for field in fed.df.schema}
        blank = (_is_missing(feed.value, types[feed.value]) for feed in self._feeds)
        self.columns = [f"array({', '.join(blank)}) AS {prefix}blank"] * bool(self._feeds)
        self.columns += (
            f"string({self._feeds[n].cells}) AS {prefix}category{n}" for n in self._categories
        )
        texts = [name for name in fed.stored.values() if isinstance(types[name], st.StringType)]
        self._labelled = typed_by_hand and bool(texts) and not fed.df.isStreaming
        if self._labelled:
            cells = ", ".join(f"nullif(trim({name}), '')" for name in texts[:_LABEL_COLUMNS])
            self.columns += [
                f"left(coalesce({cells}), 60) AS {prefix}label",
                f"monotonically_increasing_id() AS {prefix}row",
            ]

    def observe_rows(self, df: DataFrame, bad: Column) -> DataFrame:
        """The scored rows, counted as they pass."""
        p, types = self._prefix, {field.name: field.dataType for field in df.schema}
        nulls = [
            leaf.isNull() for n in self._outputs for leaf in _leaves(exact_column(n), types[n])
        ]
        null = ~bad & F.array_contains(F.array(*nulls), True)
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
                _unseen(f"({p}unseen{n} AND NOT {p}bad)", f"{p}category{n}")
                for n in self._categories
            ),
        }
        if self._labelled:
            metrics["last"] = f"max_by({p}label, {p}row)"
        pairs = ", ".join(f"'{name}', {sql}" for name, sql in metrics.items())
        summary = F.expr(f"to_json(named_struct({pairs})) AS found")
        return df.observe(_METRICS if df.isStreaming else self._observation, summary)

    def report(
        self, takes_nan: bool, progress: Sequence[Any] | None
    ) -> tuple[int | None, list[str]]:
        """How many rows were written, and a line for each finding. A stream has its `progress`."""
        batches: list[Any] = [None]
        if progress is None:
            with suppress(*SPARK_ERRORS):
                batches = [self._observation.get]
        else:
            busy = (batch for batch in progress if any(s["numInputRows"] for s in batch["sources"]))
            batches = [(batch.get("observedMetrics") or {}).get(_METRICS) for batch in busy]
        if not all(batches):  # A writer may run a query of its own, which Spark does not observe.
            return None, []
        # Over Spark Connect, a stream's row arrives as its values and its schema.
        parsed = (json.loads(b["values"][0] if "values" in b else b["found"]) for b in batches)
        if not (filled := [found for found in parsed if found["rows"]]):
            return 0, []
        found = functools.reduce(_add_findings, filled)
        lines = []
        if found["bad"]:
            lines.append(f"Bad rows: {found['bad']:,}, each with a message in {ERROR_COLUMN}.")
        if found["null"]:
            lines.append(self._nulls(found, takes_nan))
        new = zip(self._categories.items(), found["unseen"], strict=True)
        unseen = sorted((-seen["rows"], n, _examples(seen, known)) for (n, known), seen in new)
        unseen = [entry for entry in unseen if entry[0]]
        lines += (
            f"Categories that the model has never seen: {format_count(-rows, 'row')} of "
            f"{self._feeds[n].name!r}, such as {examples}."
            for rows, n, examples in unseen[:_MOST_LISTED]
        )
        if rest := [self._feeds[n].name for _, n, _ in unseen[_MOST_LISTED:]]:
            lines.append(f"There are more in {list_items(list(map(repr, rest)), _MOST_LISTED)}.")
        if re.match(_TOTAL, found.get("last", "")):
            lines.append(
                f"The last row is labelled {found['last']!r}, and was scored like any other. "
                "If it is a total, remove it."
            )
        return found["rows"], lines

    def _nulls(self, found: Mapping[str, Any], takes_nan: bool) -> str:
        counts = zip(self._feeds, found["causes"], found["harmless"], strict=True)
        present = [(feed.name, rows, harmless) for feed, rows, harmless in counts if rows]
        # A column that the model imputes is null in some of those rows too, by chance.
        causes = {name: rows for name, rows, harmless in present if not harmless}
        if sum(causes.values()) < found["null"]:
            causes = {name: rows for name, rows, _ in present}
        share = found["null"] / found["rows"]
        line = f"Null outputs: {format_count(found['null'], 'row')} ({share:.1%}), "
        if not causes:
            return line + "although no input is missing there. The model itself gives null."
        ranked = sorted(causes, key=lambda name: -causes[name])
        shares = [f"{name!r} ({causes[name]:,})" for name in ranked]
        line += f"for missing values in {list_items(shares, _MOST_LISTED)}."
        if not takes_nan and self._floats.intersection(causes):
            line += " If the model takes NaN for a missing number, pass --missing nan."
        return line


def _add_findings(first: Any, second: Any) -> Any:
    """Counts add up, and so do flags. The first example of each kind stays."""
    if isinstance(first, dict):
        return {key: _add_findings(first[key], second[key]) for key in first}
    if isinstance(first, list):
        return list(map(_add_findings, first, second))
    return first + second if isinstance(first, int) else first or second


def _is_missing(column: str, data_type: st.DataType) -> str:
    is_float = isinstance(data_type, st.FloatType | st.DoubleType)
    return f"{column} IS NULL" + f" OR isnan({column})" * is_float


def _leaves(column: Column, data_type: st.DataType) -> Iterator[Column]:
    if not isinstance(data_type, st.StructType):
        yield column
        return
    for field in data_type:
        yield from _leaves(column[field.name], field.dataType)


def _array(items: Iterator[str]) -> str:
    return f"array({', '.join(items)})"


def _unseen(flag: str, cell: str) -> str:
    """A count and a few examples, in fixed memory."""
    value = f"IF({flag}, left({cell}, 60), NULL)"
    any_other = f"min_by({value}, IF({flag} AND {cell} IS NOT NULL, hash({cell}), NULL))"
    examples = f"array(min({value}), {any_other}, max({value}))"
    return f"named_struct('rows', count({value}), 'examples', {examples})"


def _examples(seen: Mapping[str, Any], known: Categories) -> str:
    values = [value for value in dict.fromkeys(seen["examples"]) if value is not None]
    keys = (key for keys in known.keys if values and keys.dtype == object for key in keys)
    alike = {key.strip().casefold(): key for key in keys}
    twins = (alike.get(value.strip().casefold()) for value in values)
    return ", ".join(
        repr(value) + f" (it knows {twin!r})" * (twin is not None)
        for value, twin in zip(values, twins, strict=True)
    )
