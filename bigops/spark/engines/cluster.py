"""Which engines a Spark has, and which of them the options allow."""

from __future__ import annotations

from dataclasses import dataclass

from pyspark.sql import SparkSession

from bigops.planner.costs import java_rates
from bigops.planner.engine import Engine, Engines
from bigops.planner.settings import Settings
from bigops.spark.engines.jvm import JvmEngine
from bigops.spark.engines.python import ArrowEngine, PandasEngine
from bigops.spark.engines.sql import SqlEngine
from bigops.spark.jvm import application
from bigops.spark.session import has_arrow_udf


@dataclass(frozen=True)
class Cluster:
    """What the Spark at hand can do. `no_jvm` says why it cannot run generated Java."""

    no_jvm: str | None = None
    vector_api: bool = True
    batches: bool = True
    arrow_udf: bool = True

    @staticmethod
    def of(spark: SparkSession) -> Cluster:
        java = application.has_vector_api(spark), application.takes_batches(spark)
        return Cluster(application.refusal(spark), *java, has_arrow_udf(spark))


def list_engines(cluster: Cluster, settings: Settings) -> Engines:
    # If none can run a stage, the last one says why.
    java = [JvmEngine(cluster.vector_api, b, cluster.no_jvm) for b in (cluster.batches, False)]
    inside: tuple[Engine, ...] = (SqlEngine(bool(cluster.no_jvm)), *dict.fromkeys(java))
    python = ArrowEngine() if cluster.arrow_udf else PandasEngine()
    if settings.engine != "auto":
        named = (each for each in (ArrowEngine(), PandasEngine()) if each.name == settings.engine)
        inside = tuple(each for each in inside if each.name == settings.engine)
        return Engines(inside, next(named, None), request=f"engine={settings.engine!r}")
    if settings.device != "cpu":
        return Engines((), python, request="the GPU")
    rates = None if cluster.no_jvm else java_rates(cluster.vector_api, cluster.batches)
    return Engines(inside, python, rates)
