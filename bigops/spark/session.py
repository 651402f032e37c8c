"""What differs between Spark sessions, and Spark's errors in bigops' terms."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Final

from pyspark.errors import AnalysisException, UnsupportedOperationException
from pyspark.sql import SparkSession, functions

from bigops.core import errors
from bigops.spark import guard

# How a worker's error reads in a Spark error. Catalyst's failures start the same way.
_OURS: Final = re.compile(
    r"(?:^|\] |\.|RuntimeException: )(BigOpsError|BadRowError|GraphError|ModelError): (.*)", re.M
)
_MISSING_LIBRARY: Final = re.compile(
    rf"^(?:ImportError: (?={guard.PREFIX})|[\w.]+\.MissingExtraError: )(.*)", re.M
)


def is_connect(spark: SparkSession) -> bool:
    return type(spark).__module__.startswith("pyspark.sql.connect")


def spark_version(spark: SparkSession) -> tuple[int, ...]:
    """The major and minor version of the JVM's Spark, which under Connect is the server's."""
    return tuple(map(int, re.findall(r"\d+", spark.version)[:2]))


def has_arrow_udf(spark: SparkSession) -> bool:
    """Both ends need Spark 4.1, and a Connect client may be newer or older than its server."""
    return hasattr(functions, "arrow_udf") and spark_version(spark) >= (4, 1)


def check_arrow(spark: SparkSession) -> None:
    """Spark 3.5 comes with Arrow 12, which cannot send a batch to Python on Java 21 or later."""
    if is_connect(spark) or spark_version(spark) >= (4, 0):
        return
    jvm: Any = spark.sparkContext._jvm
    if (java := int(jvm.System.getProperty("java.specification.version").split(".")[0])) < 21:
        return
    try:  # A vendor's Spark may have a later Arrow.
        jvm.org.apache.arrow.memory.util.MemoryUtil.directBuffer(0, 0)
    except UnsupportedOperationException:
        raise errors.BigOpsError(
            f"This graph needs Python, and Spark {spark.version} cannot send rows there on Java "
            f"{java}. Point JAVA_HOME at Java 17, or use Spark 4."
        ) from None


def compiles_lambdas(spark: SparkSession) -> bool:
    """Whether higher-order functions are known to run as generated code, on a scan's own arrays."""
    return spark_version(spark) >= (4, 3)


def case_sensitive(spark: SparkSession) -> bool:
    try:
        return str(spark.conf.get("spark.sql.caseSensitive")).lower() == "true"
    except AnalysisException:  # A platform that hides the setting keeps it at its default.
        return False


@contextmanager
def own_errors() -> Iterator[None]:
    """Raise what bigops raised inside a Spark job as itself, without the Java stack trace."""
    try:
        yield
    except errors.BigOpsError:
        raise
    except Exception as error:
        if found := _MISSING_LIBRARY.search(str(error)):
            raise errors.BigOpsError(found[1]) from None
        if found := _OURS.search(str(error)):
            message = re.sub(r" SQLSTATE: \w+$", "", found[2])
            raise getattr(errors, found[1])(message) from None
        raise
