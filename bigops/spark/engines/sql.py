"""The engine that runs a stage as SQL expressions."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Final

from pyspark.sql import DataFrame, SparkSession

from bigops.backends.sql import Query, literal, lower, survey
from bigops.backends.sql.tables import count_operations
from bigops.core.interpreter import RAISE_ADVICE
from bigops.core.ir import Node
from bigops.planner import costs
from bigops.planner.engine import Engine, Work
from bigops.spark.columns.schema import map_elements
from bigops.spark.engines.calls import Call, evaluate_once
from bigops.spark.session import compiles_lambdas, spark_version

# A filter on an output is rewritten in terms of the inputs, which grows with each level.
_MOST_OPEN_LEVELS: Final = 3
_MOST_DEAD_NAMES: Final = 12
_MOST_NODES: Final = 200  # Past this, Spark takes longer to plan the query than to run it.
_MOST_FUSED_OPERATIONS: Final = 100  # More make a method that HotSpot leaves interpreted.
_MOST_CONSTANTS: Final = 1024
_MOST_LEVELS: Final = 24


@dataclass(frozen=True)
class SqlEngine(Engine):
    """It is `alone` in a Spark without generated Java, and takes lookups and trees there."""

    name = "catalyst"
    alone: bool = False

    def describe(self) -> str:
        return "as SQL expressions in Spark's query"

    def price(self, work: Work) -> float | str:
        if any(feed.packed for feed in work.made):
            return "Catalyst cannot write packed tensors"
        if work.optional and (obstacle := self._find_drawback(list(work.function.walk()))):
            return obstacle
        query = survey(work.function, list(work.feeds))
        if isinstance(query, str):
            return f"Catalyst cannot express {query}"
        if work.optional and len(query.levels) > _MOST_LEVELS:
            return f"Catalyst would need {len(query.levels)} nested projections"
        return costs.in_sql(work.function, query, work.feeds)

    def _find_drawback(self, nodes: Sequence[Node]) -> str | None:
        if not any(map(_has_table, nodes)):
            too_long = len(nodes) > _MOST_NODES
        elif self.alone:
            too_long = sum(map(count_operations, nodes)) > _MOST_FUSED_OPERATIONS
        else:
            return "Catalyst is slower than Java at tables"
        return "Catalyst would need too long a query" if too_long else None

    def apply(self, df: DataFrame, call: Call) -> tuple[DataFrame, list[str]]:
        made, prefix, isolated = call.fields, call.name, call.isolated
        error_mode = call.settings.error_mode
        query, results = lower(call.stage.function, call.feeds, prefix)
        sqls, error = [result.sql for result in results], "NULL"
        if query.failures and error_mode != "skip":  # Each result is already null where it failed.
            isolated |= error_mode == "raise"
            error = f"coalesce({', '.join(failure.sql for failure in query.failures)})"
            if len(made) > 1:
                error = query.name(error, max(failure.level for failure in query.failures))
            text = f"concat('BadRowError: ', {error}, {literal(RAISE_ADVICE, 'string')})"
            otherwise = "NULL" if len(made) > len(sqls) else f"raise_error({text})"
            sqls = [f"IF({error} IS NULL, {sql}, {otherwise})" for sql in sqls]
        pairs = zip([*sqls, error], made, strict=False)
        sqls = [f"CAST({sql} AS {field.dataType.simpleString()})" for sql, field in pairs]
        # Spark copies what a lambda returns, in bulk. Loops read that quicker than a scan's array.
        copies = query.element_operations and compiles_lambdas(df.sparkSession)
        inputs = {}
        for i, (feed, source) in enumerate(zip(call.feeds, call.operands, strict=True)):
            sql = source.sql
            if feed.found == "string" and not feed.trusted:
                sql = map_elements(
                    sql, feed.depth, lambda text: _repair_utf8(df.sparkSession, text)
                )
            elif copies and feed.depth:
                sql = f"transform(array({sql}), whole -> whole)[0]"
            inputs[f"{prefix}p{i}"] = sql
        df = _with_levels(df, query, inputs, sqls)
        if not (isolated or len(query.levels) > _MOST_OPEN_LEVELS or query.element_operations):
            return df, sqls
        together = f"struct({', '.join(f'{sql} AS r{i}' for i, sql in enumerate(sqls))})"
        return evaluate_once(df, together, f"{prefix}r"), [
            f"{prefix}r.r{i}" for i in range(len(sqls))
        ]


def _has_table(node: Node) -> bool:
    is_long = not node.inputs and costs.elements(node.outputs[0].type) > _MOST_CONSTANTS
    return is_long or node.primitive.name in ("position_in", "tree_ensemble")


def _repair_utf8(spark: SparkSession, sql: str) -> str:
    """Strings with U+FFFD for what is not UTF-8, as Python's ``errors="replace"`` gives it."""
    if spark_version(spark) >= (4, 0):
        return f"make_valid_utf8({sql})"
    # Java's decoder differs in one thing: it gives a surrogate's bytes a single U+FFFD.
    surrogate, other = (literal(text, "string") for text in ("\xed(?=[\xa0-\xbf])", "\xff"))
    letters = f"regexp_replace(decode(binary({sql}), 'ISO-8859-1'), {surrogate}, {other})"
    repaired = f"decode(encode({letters}, 'ISO-8859-1'), 'UTF-8')"
    return f"IF(decode(binary({sql}), 'UTF-8') = {sql}, {sql}, {repaired})"


def _with_levels(
    df: DataFrame, query: Query, inputs: Mapping[str, str], last: Sequence[str]
) -> DataFrame:
    levels, live = list(filter(None, [inputs, *query.levels])), set[str]()
    last_use = {
        name: i
        for i, sqls in enumerate([*(level.values() for level in levels), last])
        for name in re.findall(rf"{query.prefix}[pv]\d+", " ".join(sqls))
    }
    for i, level in enumerate(levels):
        # Spark's analysis slows with the width of every projection below, so dead names go.
        if len(dead := [name for name in live if last_use.get(name, 0) < i]) >= _MOST_DEAD_NAMES:
            df, live = df.drop(*dead), live.difference(dead)
        df = df.selectExpr(*(f"{sql} AS {name}" for name, sql in level.items()), "*")
        live.update(level)
    return df
