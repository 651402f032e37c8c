"""``bo.drift_report``: what a drift gate would see in each column, as a table and as a picture."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any, Final

import numpy as np
import pandas as pd
from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F
from pyspark.sql import types as st

from bigops import functional as fn
from bigops.analysis.constants import compute_constants
from bigops.core.errors import GraphError
from bigops.core.function import Function
from bigops.core.ir import Value
from bigops.core.leaves import Input, constant_value
from bigops.functional import rows
from bigops.planner.settings import Settings
from bigops.primitives.extras import extra
from bigops.runtime.driver import Driver
from bigops.spark.columns.sources import Source, resolve, source_for
from bigops.spark.modules import column_type
from bigops.spark.reduce.dataset import SparkDataset

MOST_NEW: Final = 50  # Categories that a report lists for a column.
_USUAL_TYPES: Final = (st.NumericType, st.BooleanType, st.StringType)
_SOME_DRIFT: Final = 0.1
_LARGE_DRIFT: Final = 0.25


def drift_report(
    reference: DataFrame, df: DataFrame, columns: str | Sequence[str] | None = None
) -> pd.DataFrame:
    """How far each column of `df` has moved from `reference`, as a pandas table by column name.

    It has ``psi``, as ``bo.rows.drift`` gives it, the shares ``nulls_before`` and ``nulls_now``,
    and ``new_categories``: up to 50 strings that the reference lacks, the commonest first.

    columns: by default, those of numbers, booleans or strings that both DataFrames have.

    >>> import bigops as bo
    >>> before = spark.createDataFrame([("Oslo",), ("Lima",)] * 2, "city string")
    >>> now = spark.createDataFrame([("Oslo",), ("Lima",), ("Pune",), (None,)], "city string")
    >>> bo.drift_report(before, now).round(2)
           psi  nulls_before  nulls_now new_categories
    city  4.26           0.0       0.25         [Pune]
    """
    if columns is None:
        usual = (
            field.name for field in reference.schema if isinstance(field.dataType, _USUAL_TYPES)
        )
        columns = [name for name in usual if name in df.columns]
    if not (names := list(dict.fromkeys([columns] if isinstance(columns, str) else columns))):
        raise GraphError(
            "bo.drift_report: there are no columns to compare. Name some that both have."
        )
    inputs = [_declare_input(name, reference, df) for name in names]
    before, now = (
        {x: source_for(*resolve(t, x.name), x.type) for x in inputs} for t in (reference, df)
    )
    nulls = [rows.mean(fn.is_null(x)) for x in inputs]
    parts = [part for x in inputs for part in rows.baseline(x)]
    known, count = _compute_values(reference, before, [*nulls, *parts]), len(inputs)
    baselines = zip(inputs, known[count::2], known[count + 1 :: 2], strict=True)
    psi = [rows.drift(x, (cuts, shares)) for x, cuts, shares in baselines]
    found = _compute_values(df, now, [*nulls, *psi])
    numbers = {"psi": found[count:], "nulls_before": known[:count], "nulls_now": found[:count]}
    report = pd.DataFrame(
        {key: list(map(_to_float, column)) for key, column in numbers.items()}, names
    )
    texts = [x for x in inputs if x.dtype == "string"]
    new = _find_new_categories(reference, df, before, now, texts) if texts else {}
    return report.assign(new_categories=pd.Series([new.get(x, []) for x in inputs], names))


def _declare_input(name: str, reference: DataFrame, df: DataFrame) -> Input:
    fields = [resolve(table, name)[1] for table in (reference, df)]
    types = [column_type(f) for f in fields if not isinstance(f.dataType, st.NullType)]
    are_texts = {like.dtype == "string" for like in types}
    if len(are_texts) > 1 or any(like.ndim or like.dtype == "bytes" for like in types):
        before, now = (field.dataType.simpleString() for field in fields)
        raise GraphError(
            f"bo.drift_report compares numbers with numbers and strings with strings, but {name!r} "
            f"was {before} and is {now}. Cast it, or select its elements."
        )
    return Input(name, "string" if True in are_texts else "float64")


def _compute_values(
    df: DataFrame, sources: Mapping[Input, Source], values: Sequence[Value]
) -> list[Value]:
    driver = Driver(SparkDataset(df, list(sources.values()), Settings()))
    return compute_constants(driver.resolve(Function(tuple(sources), tuple(values))).results)


def _to_float(value: Value) -> float:
    return math.nan if (found := constant_value(value)) is None else float(found)


def _find_new_categories(
    reference: DataFrame,
    df: DataFrame,
    before: Mapping[Input, Source],
    now: Mapping[Input, Source],
    texts: Sequence[Input],
) -> dict[Input, list[str]]:
    """The baseline has only the commonest categories, and the others may be too many to hold."""

    def list_cells(table: DataFrame, sources: Mapping[Input, Source], old: bool) -> DataFrame:
        cells = F.posexplode(F.array(*(sources[x].column for x in texts))).alias("place", "text")
        return table.select(cells, F.lit(old).alias("old")).where("text IS NOT NULL")

    cells = list_cells(reference, before, True).union(list_cells(df, now, False))
    counts = cells.groupBy("place", "text").agg(F.max("old").alias("old"), F.count("*").alias("n"))
    rank = F.row_number().over(Window.partitionBy("place").orderBy(F.desc("n"), "text"))
    kept = counts.where("NOT old").select("place", rank.alias("rank"), "text")
    new: dict[Input, list[str]] = {}
    for place, _, text in sorted(kept.where(F.col("rank") <= MOST_NEW).collect()):
        new.setdefault(texts[place], []).append(text)
    return new


def plot_drift(report: pd.DataFrame) -> Any:
    """A matplotlib Figure of a `drift_report`: each column's index, and its share of nulls.

    >>> import bigops as bo
    >>> from matplotlib import pyplot
    >>> figure = bo.plot_drift(bo.drift_report(spark.range(100), spark.range(50, 150)))
    >>> pyplot.close(figure)
    """
    report, places = report.sort_values("psi", na_position="first"), np.arange(len(report))
    figure, (index, nulls) = extra("matplotlib.pyplot").subplots(
        ncols=2,
        sharey=True,
        figsize=(9, 1.2 + 0.35 * len(report)),
        width_ratios=(2, 1),
        layout="constrained",
    )
    levels = [report.psi > _LARGE_DRIFT, report.psi > _SOME_DRIFT]
    bars = index.barh(places, report.psi, color=np.select(levels, ["C3", "C1"], "C0"))
    notes = (
        f"{psi:.2f}" + (f", new: {new[0][:20]}{', ...' * (len(new) > 1)}" if len(new) else "")
        for psi, new in zip(report.psi, report.new_categories, strict=True)
    )
    index.bar_label(bars, list(notes), padding=3, parse_math=False)
    index.axvline(_LARGE_DRIFT, color="grey", linestyle=":", zorder=0)
    index.set_yticks(places, report.index, parse_math=False)
    index.set_xlabel("population stability index")
    index.margins(x=0.4)
    nulls.barh(places + 0.2, report.nulls_before, 0.4, color="grey", label="before")
    nulls.barh(places - 0.2, report.nulls_now, 0.4, color="C0", label="now")
    nulls.set(xlabel="share of nulls", xlim=(0, None))
    nulls.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=2, frameon=False)
    return figure
