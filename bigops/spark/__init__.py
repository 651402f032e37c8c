"""Running graphs on Spark."""

import importlib.util

from bigops.primitives.extras import MissingExtraError

if importlib.util.find_spec("pyspark") is None:
    raise MissingExtraError(
        "This needs Spark, and no PySpark is installed. Run `pip install pyspark`, or "
        "`pip install pyspark-client` to use a Spark Connect server."
    )
