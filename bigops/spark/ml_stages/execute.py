"""Running stages on a DataFrame, so that its rows, their order and its columns all stay."""

from __future__ import annotations

import re
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Final

from pyspark.errors import AnalysisException
from pyspark.ml.feature import SQLTransformer
from pyspark.ml.functions import array_to_vector
from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from bigops.core.errors import ModelError
from bigops.core.signature import ERROR_COLUMN
from bigops.spark.columns.names import exact_column, free_prefix
from bigops.spark.columns.outputs import attach
from bigops.spark.columns.sources import resolve

_ONE_FOR_ONE: Final = frozenset(
    "Project SubqueryAlias View ResolvedHint WithCTE CTERelationDef CTERelationRef".split()
)
_ACROSS_ROWS: Final = re.compile(
    r"Aggregate|Window|Limit|Offset|Tail|Sample|Distinct|Deduplicate|Except|Intersect|Groups|Pivot"
)
_PLAN_LINE: Final = re.compile(r"^(?:([ :|]*[+:]- )|(?=Project ))(\w+)(.*)", re.M)
_EXACT_TIMES: Final = {
    "timestampFormat": "yyyy-MM-dd'T'HH:mm:ss.SSSSSSXXX",
    "timestampNTZFormat": "yyyy-MM-dd'T'HH:mm:ss.SSSSSS",
}
_REMEDY: Final = "Run that stage on the DataFrame yourself, and import the stages after it."


@dataclass(frozen=True)
class Stages:
    """Stages that run as their own `transform`.

    titles: those of the stages that could not be compiled. The others only come before them.
    written: the columns that they say they add. A table's columns of those names are set aside.
    """

    transformers: Sequence[Any]
    titles: Sequence[str]
    written: Sequence[str] = ()

    def refuse(self, cause: str) -> ModelError:
        return ModelError(f"{' or '.join(self.titles)} {cause}. {_REMEDY}")


@dataclass(frozen=True)
class StagedRows:
    """`result` is what the stages made of `table`. Its column `carrier` holds the table's row."""

    stages: Stages
    table: DataFrame
    inputs: Mapping[str, Any]
    result: DataFrame
    carrier: str
    one_for_one: bool

    def name_helper(self, name: object) -> str:
        return f"{self.carrier}_{name}"

    def attach_outputs(
        self, scored: DataFrame, outputs: Mapping[str, str], errors: bool
    ) -> DataFrame:
        """The table with the `outputs`, each from a column of `scored`, which extends `result`."""
        helpers = [self.name_helper(f"out{i}") for i in range(len(outputs) + errors)]
        metadata = {field.name: field.metadata for field in scored.schema.fields}
        columns = [exact_column(column) for column in outputs.values()]
        if errors:
            columns.append(F.col(ERROR_COLUMN) if ERROR_COLUMN in metadata else F.lit(None))
        named = (column.alias(name) for column, name in zip(columns, helpers, strict=True))
        scored = scored.select(self.carrier, *named)
        if not self.one_for_one:
            scored = self._restore_rows(scored, helpers)
        made = {
            name: F.col(helper).alias(name, metadata=metadata.get(column, {}))
            for (name, column), helper in zip(outputs.items(), helpers, strict=False)
        }
        error = F.col(helpers[-1]).cast("string") if errors else None
        return attach(scored.select(f"{self.carrier}.*", *helpers), self.table.schema, made, error)

    def _restore_rows(self, scored: DataFrame, helpers: Sequence[str]) -> DataFrame:
        """Every row in its place, with nulls if it was dropped.

        Rows are matched by their content. A number for each row would not do, as the table is
        read twice, and its order may differ.
        """
        if self.table.isStreaming:
            raise self.stages.refuse("may drop rows, which cannot be put back in a stream")
        key, place, given, made = map(self.name_helper, ("key", "place", "given", "made"))
        digest = F.sha2(F.to_json(self.carrier, _EXACT_TIMES), 256).alias(key)
        answers = scored.groupBy(digest).agg(
            F.count("*").alias(made), *(F.first(name).alias(name) for name in helpers)
        )
        rows = self.table.select(F.struct("*").alias(self.carrier))
        rows = rows.select("*", digest, F.monotonically_increasing_id().alias(place))
        rows = rows.withColumn(given, F.count("*").over(Window.partitionBy(key)))
        message = f"ModelError: {self.stages.refuse('made several rows of one')}"
        single = F.assert_true(F.coalesce(F.col(made), F.lit(0)) <= F.col(given), message).isNull()
        return rows.join(answers, key, "left").where(single).orderBy(place)


def run_stages(stages: Stages, df: DataFrame, inputs: Mapping[str, Any]) -> StagedRows:
    """`inputs` gives what feeds each of the model's columns that has another name in `df`."""
    carrier = f"{free_prefix(df.columns)}_row{uuid.uuid4().hex[:8]}"
    result = apply_stages(stages, df, inputs, carrier)
    shown = result
    if df.isStreaming:  # SQL's EXPLAIN takes no stream.
        shown = apply_stages(
            stages, df.sparkSession.createDataFrame([], df.schema), inputs, carrier
        )
    operators = _list_operators(stages, shown, carrier)
    if across := next(filter(_ACROSS_ROWS.search, operators), None):
        raise refuse_across_rows(stages, f"its query has a {across}")
    if "Generate" in operators:
        raise stages.refuse("makes several rows of one, and a graph gives one answer for a row")
    one_for_one = bool(operators) and operators <= _ONE_FOR_ONE
    return StagedRows(stages, df, inputs, result, carrier, one_for_one)


def refuse_across_rows(stages: Stages, sign: str) -> ModelError:
    return stages.refuse(f"looks across rows ({sign}), so a row's answer depends on the others")


def _find_column(df: DataFrame, given: Any) -> Column:
    column, _ = resolve(df, given)
    return array_to_vector(column) if isinstance(given, list | tuple) else column


def apply_stages(
    stages: Stages, df: DataFrame, inputs: Mapping[str, Any], carrier: str
) -> DataFrame:
    fed = {name: _find_column(df, given) for name, given in inputs.items()}
    df = df.select(F.struct("*").alias(carrier), "*").withColumns(fed).drop(*stages.written)
    for stage in stages.transformers:
        result = stage.transform(df)
        if carrier not in result.columns:
            result = _keep_carrier(stage, df, result, carrier)
        df = result
    return df


def _keep_carrier(stage: Any, df: DataFrame, result: DataFrame, carrier: str) -> DataFrame:
    """The result of a stage that selects its columns by name, with `carrier` among them."""
    if set(result.columns) <= set(df.columns):
        same = list(map(exact_column, result.columns))
        if result.sameSemantics(df.select(*same)):
            return df.select(carrier, *same)
    cause = "drops the table's other columns, so its answers cannot be matched with the rows"
    if type(stage) is SQLTransformer:
        statement = re.sub(r"(?is)^\s*select\b", f"SELECT {carrier},", stage.getStatement())
        try:
            if carrier in (kept := SQLTransformer(statement=statement).transform(df)).columns:
                return kept
        except AnalysisException:
            cause = "looks across rows, or " + cause
    raise ModelError(
        f"{type(stage).__name__} {stage.uid!r} {cause}. Have it add its columns, with withColumn "
        f"or SELECT *. Or r{_REMEDY[1:]}"
    )


def _list_operators(stages: Stages, result: DataFrame, carrier: str) -> set[str]:
    """Those that the table's rows pass through in the stages. Empty if they leave the query."""
    shown = result.sparkSession.sql("EXPLAIN EXTENDED SELECT * FROM {rows}", rows=result)
    ((text,),) = shown.collect()
    plan = text.partition("== Analyzed Logical Plan ==")[2].partition("== Optimized")[0]
    path: list[str] = []
    operators: set[str] = set()
    reads, table_depth = 0, None
    for indent, operator, rest in _PLAN_LINE.findall(plan):
        depth = len(indent) // 3
        if table_depth is not None and depth > table_depth:
            continue
        path[depth:], table_depth = [operator], None
        if f" AS {carrier}#" in rest:
            reads, table_depth = reads + 1, depth
        elif operator == "Project" and _is_argument(carrier, rest):
            raise stages.refuse("computes from all the table's columns, and not from named ones")
        if table_depth or operator == "CTERelationRef":
            operators.update(path)
    if reads > 1 and "Union" not in operators:
        raise refuse_across_rows(stages, "its query reads the table twice")
    return operators if reads else set()


def _is_argument(column: str, expressions: str) -> bool:
    """Whether a function gets the column, as in ``hash(*)``."""
    starts = (found.start() for found in re.finditer(f"{column}#", expressions))
    return any(expressions.count("(", 0, at) > expressions.count(")", 0, at) for at in starts)
