"""Running graphs on Spark. Only this package, `ml` and `cli` import pyspark."""
