"""What only Spark's private objects can tell."""

from __future__ import annotations

import base64
import re
from typing import Any

from pyspark.errors import UnsupportedOperationException
from pyspark.sql import Column, DataFrame, SparkSession

from bigops.core.errors import BigOpsError
from bigops.spark.session import is_connect, spark_version


def find_class(spark: SparkSession, name: str) -> Any:
    return getattr(spark._jvm, name)


def find_vector_api(spark: SparkSession) -> bool:
    if is_connect(spark):  # Spark 4 switches it on. If a server has not, plain loops run.
        return True
    from py4j.java_gateway import JavaPackage

    layer = find_class(spark, "java.lang.ModuleLayer")  # Java 8 has no such class.
    return not isinstance(layer, JavaPackage) and (
        layer.boot().findModule("jdk.incubator.vector").isPresent()
    )


def check_arrow(spark: SparkSession) -> None:
    """Spark 3.5 comes with Arrow 12, which cannot send a batch to Python on Java 21 or later."""
    if spark_version(spark) >= (4, 0):
        return
    version = find_class(spark, "java.lang.System").getProperty("java.specification.version")
    if (java := int(version.split(".")[0])) < 21:
        return
    try:  # A vendor's Spark may have a later Arrow.
        find_class(spark, "org.apache.arrow.memory.util.MemoryUtil").directBuffer(0, 0)
    except UnsupportedOperationException:
        raise BigOpsError(
            f"This graph needs Python, and Spark {spark.version} cannot send rows there on Java "
            f"{java}. Point JAVA_HOME at Java 17, or use Spark 4."
        ) from None


def has_own_files(spark: SparkSession) -> bool:
    """Whether this classic session is isolated and has added files. Its tasks get only those."""
    return spark_version(spark) >= (4, 0) and (
        spark.sparkContext._jsc.sc().addedFiles().contains(spark._jsparkSession.sessionUUID())
    )


def count_concurrent_tasks(spark: SparkSession) -> int:
    context = spark.sparkContext._jsc.sc()
    profile = context.resourceProfileManager().defaultResourceProfile()
    return int(context.maxNumConcurrentTasks(profile))


def follows_bigops(df: DataFrame, prefix: str) -> bool:
    """Whether the plan may hold a stage or an input's expression, whose columns start so."""
    own = rf"{prefix}x*[se]\d"
    if is_connect(df.sparkSession):  # A client cannot see into a view, which may be any table.
        plan: Any = df._plan
        return bool(re.search(rf"{own}|<(Read|SQL|Cached\w*Relation)\b", plan.print()))
    return bool(re.search(own, df._jdf.queryExecution().analyzed().toString()))


def find_expression(spark: SparkSession, column: Column) -> Any:
    """Catalyst's unresolved expression, or from a Spark Connect client its message in Base64."""
    given: Any = column
    if is_connect(spark):
        return base64.b64encode(given.to_plan(spark.client).SerializeToString()).decode()
    if spark_version(spark) >= (4,):
        return spark._jsparkSession.expression(given._jc)
    return given._jc.expr()
