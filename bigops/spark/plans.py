"""The plan of a function on one DataFrame, with its Java compiled."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from pyspark.sql import DataFrame

from bigops.core.function import Function
from bigops.planner.choice import choose
from bigops.planner.plan import Plan
from bigops.planner.settings import Settings
from bigops.spark.columns.sources import Source, bind_parameters, pin_expressions
from bigops.spark.engines.calls import Call
from bigops.spark.engines.cluster import Cluster, list_engines
from bigops.spark.jvm.application import JavaUnavailable


@dataclass(frozen=True)
class Planned:
    """`sources` are the plan's first columns, each of which is SQL on `df`."""

    plan: Plan
    df: DataFrame
    sources: Sequence[Source]


def plan_function(
    df: DataFrame, function: Function, sources: Sequence[Source | None], settings: Settings
) -> Planned:
    if settings.engine == "catalyst":
        sources = [source and source.as_array() for source in sources]
    function, flat = bind_parameters(function, sources)
    spark, feeds = df.sparkSession, tuple(source.reader for source in flat)

    def plan_on(cluster: Cluster) -> Plan:
        engines, layout = list_engines(cluster, settings), settings.layout
        key = ("plan", feeds, layout, engines)
        return function.once(key, lambda: choose(function, feeds, layout, engines))

    plan = plan_on(cluster := Cluster.of(spark))
    try:
        for stage in plan.stages:
            stage.engine.install(Call(spark, stage, plan.feeds(stage), settings))
    except JavaUnavailable as error:
        plan = plan_on(replace(cluster, no_jvm=str(error)))
    return Planned(plan, *pin_expressions(df, flat))
