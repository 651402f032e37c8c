"""The plan of a function on one DataFrame, with its Java compiled."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from pyspark.sql import DataFrame, SparkSession

from bigops.core.errors import GraphError
from bigops.core.function import Function
from bigops.planner.choice import choose
from bigops.planner.plan import Cluster, Plan
from bigops.planner.settings import Settings
from bigops.spark.columns.sources import Source, bind_parameters, pin_expressions
from bigops.spark.engines import jvm
from bigops.spark.jvm import application
from bigops.spark.session import has_arrow_udf


@dataclass(frozen=True)
class Planned:
    """`sources` are the plan's first columns, each of which is SQL on `df`."""

    plan: Plan
    df: DataFrame
    sources: Sequence[Source]


def cluster_of(spark: SparkSession) -> Cluster:
    engine = "arrow" if has_arrow_udf(spark) else "pandas"
    return Cluster(application.refusal(spark), application.has_vector_api(spark), engine)


def plan_function(
    df: DataFrame, function: Function, sources: Sequence[Source | None], settings: Settings
) -> Planned:
    if settings.engine == "catalyst":
        sources = [source and source.as_array() for source in sources]
    function, flat = bind_parameters(function, sources)
    spark, feeds = df.sparkSession, tuple(source.reader for source in flat)

    def on(cluster: Cluster) -> Plan:
        key = ("plan", feeds, settings, cluster)
        return function.once(key, lambda: choose(function, feeds, settings, cluster))

    plan = on(cluster := cluster_of(spark))
    try:
        for stage in plan.stages:
            if stage.engine == "jvm":
                jvm.install_stage(spark, stage, plan.feeds(stage), settings.error_mode)
    except application.JavaUnavailable as error:
        if settings.engine == "jvm":
            raise GraphError(
                f'The JVM engine cannot be used: {error}. Use engine="auto".'
            ) from None
        plan = on(replace(cluster, no_jvm=str(error)))
    return Planned(plan, *pin_expressions(df, flat))
