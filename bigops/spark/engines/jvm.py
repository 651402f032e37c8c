"""The engine that runs a stage as a generated Java class."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Final

from pyspark.sql import DataFrame
from pyspark.sql import types as st

from bigops.backends import jvm
from bigops.backends.sql import literal
from bigops.core.function import Function
from bigops.core.ir import Node
from bigops.data.feeds import Feed
from bigops.planner import costs
from bigops.planner.engine import Engine, Work
from bigops.spark.engines.calls import Call, evaluate_once
from bigops.spark.jvm import application

_BLANKS: Final[dict[str | None, str]] = {
    "bool": "false",
    "int8": "0Y",
    "int16": "0S",
    "int32": "0",
    "int64": "0L",
    "float32": "0F",
    "float64": "0D",
}


@dataclass(frozen=True)
class JvmEngine(Engine):
    """With `batches`, its heavy nodes get many rows at once. `refusal` is why it cannot be used."""

    name = "jvm"
    vector_api: bool
    batches: bool
    refusal: str | None = None

    def describe(self) -> str:
        how = "on batches of rows" if self.batches else "row by row"
        return f"as generated Java in Spark's query, {how}"

    def list_batch_nodes(self, function: Function) -> list[Node]:
        return jvm.list_batch_nodes(function, self.vector_api) if self.batches else []

    def price(self, work: Work) -> float | str:
        if self.refusal:
            return f"the JVM engine cannot be used: {self.refusal}"
        function = work.function
        if self.batches and not self.list_batch_nodes(function):
            return "no step gains from batches"
        unread = (f"the dtype of the column {f.name!r}" for f in work.feeds if not jvm.can_read(f))
        if obstacle := function.once("obstacle", lambda: jvm.obstacle(function)) or next(
            unread, None
        ):
            return f"the JVM engine cannot express {obstacle}"
        rates = costs.java_rates(self.vector_api, self.batches)
        columns = sum(map(costs.read_cost, [*work.feeds, *work.made]))
        return rates.stage + costs.compute_cost(function, rates) + columns

    def install(self, call: Call) -> None:
        self._install(call)

    def _install(self, call: Call) -> tuple[str, jvm.JavaClass]:
        """The function's name in SQL. It gives its one result, or a struct of the call's fields."""
        function, packed, mode = call.stage.function, call.stage.packed, call.settings.error_mode
        nesting = None if len(call.fields) == 1 else [None] * len(packed)
        generated = function.once(
            (self, tuple(call.feeds), packed, mode),
            lambda: jvm.generate(
                function, call.feeds, packed, mode, nesting, self.list_batch_nodes(function)
            ),
        )
        result: st.DataType = call.fields if nesting else call.fields[0].dataType
        return application.install(call.spark, generated, result), generated

    def apply(self, df: DataFrame, call: Call) -> tuple[DataFrame, list[str]]:
        (function, generated), name = self._install(call), call.name
        sql = _write_call(function, generated, call.feeds, [each.sql for each in call.operands])
        results = [f"{name}.{f.name}" for f in call.fields] if len(call.fields) > 1 else [name]
        if call.isolated or generated.can_fail or self.batches:
            return evaluate_once(df, sql, name), results
        return df.selectExpr(f"{sql} AS {name}", "*"), results


def _write_call(
    function: str, generated: jvm.JavaClass, feeds: Sequence[Feed], columns: Sequence[str]
) -> str:
    def argument(form: str, positions: Sequence[int]) -> str:
        if form == "struct":
            fields = ", ".join(f"'c{n}', {columns[i]}" for n, i in enumerate(positions))
            return f"named_struct({fields})"
        feed, column = feeds[positions[0]], columns[positions[0]]
        if form == "isnull":
            return f"isnull({column})"
        # Spark would not make the call if a number were null.
        blank = literal(math.nan, str(feed.found)) if feed.nan_in_place else _BLANKS.get(feed.found)
        return f"coalesce({column}, {blank})" if feed.nullable and blank else column

    return f"{function}({', '.join(argument(*each) for each in generated.arguments)})"
