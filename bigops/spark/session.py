"""What differs between Spark sessions, and Spark's errors in bigops' terms."""

from __future__ import annotations

import re
import sys
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Final

from pyspark.errors import PySparkException
from pyspark.sql import DataFrame, SparkSession, functions

from bigops.core import errors
from bigops.spark import guard

# How a worker's error reads in a Spark error. Catalyst's failures start the same way.
_OURS: Final = re.compile(
    r"(?:^|\] |\.|RuntimeException: )(BigOpsError|BadRowError|GraphError|ModelError)[:)] (.*)", re.M
)
_MISSING_LIBRARY: Final = re.compile(
    rf"^(?:ImportError: (?={guard.PREFIX})|[\w.]+\.MissingExtraError: )(.*)", re.M
)
# Spark's worker imports these itself, before the guard can look.
_LACKS_ARROW: Final = re.compile(r"ModuleNotFoundError: No module named '(pyarrow|pandas|numpy)'")
_versions: Final[weakref.WeakKeyDictionary[SparkSession, str]] = weakref.WeakKeyDictionary()


def is_connect(spark: SparkSession) -> bool:
    return type(spark).__module__.startswith("pyspark.sql.connect")


def spark_version(spark: SparkSession) -> tuple[int, ...]:
    """The major and minor version of the JVM's Spark, which under Connect is the server's."""
    if spark not in _versions:
        _versions[spark] = spark.version
    return tuple(map(int, re.findall(r"\d+", _versions[spark])[:2]))


def has_arrow_udf(spark: SparkSession) -> bool:
    """Both ends need Spark 4.1, and a Connect client may be newer or older than its server."""
    return hasattr(functions, "arrow_udf") and spark_version(spark) >= (4, 1)


def compiles_lambdas(spark: SparkSession) -> bool:
    """Whether higher-order functions are known to run as generated code, on a scan's own arrays."""
    return spark_version(spark) >= (4, 3)


def case_sensitive(spark: SparkSession) -> bool:
    try:
        return str(spark.conf.get("spark.sql.caseSensitive")).lower() == "true"
    except PySparkException:  # A platform that hides the setting still shows its effect.
        return bool(spark.range(0).drop("ID").columns)


def try_persist(df: DataFrame) -> bool:
    """Whether `df` is now marked for Spark's cache. Serverless platforms refuse that."""
    try:
        df.persist()
    except PySparkException:
        return False
    return True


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
        if found := _LACKS_ARROW.search(str(error)):
            raise errors.BigOpsError(
                f"{guard.PREFIX} lacks {found[1]}. Point PYSPARK_PYTHON at an environment that "
                f"matches the driver's, such as {sys.executable}, before Spark starts."
            ) from None
        if found := _OURS.search(str(error)):
            message = re.sub(r" SQLSTATE: \w+$", "", found[2])
            raise getattr(errors, found[1])(message) from None
        raise
