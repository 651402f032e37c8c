"""Relational steps round a transform, whose filters Spark's optimiser likes to move."""

from pyspark.sql import Window
from pyspark.sql import functions as F


def stored(df, folder):
    df.coalesce(1).write.mode("overwrite").parquet(str(folder))
    return df.sparkSession.read.parquet(str(folder))


def _among(rows):
    return F.array_contains(F.array(F.lit(-1), *map(F.lit, rows)), F.col("i"))


def _listed(df, rows, present):
    numbers = [(i,) for i in range(100) if (i in rows) == present]
    return F.broadcast(df.sparkSession.createDataFrame(numbers, "i int").coalesce(1))


def _having(df, rows):
    counted = df.groupBy(*df.columns).agg(F.max(_among(rows)).alias("gone"))
    return counted.where("NOT gone").drop("gone")


def _ranked(df, rows):
    gone = F.max(_among(rows)).over(Window.partitionBy(*df.columns))
    return df.withColumn("gone", gone).where("NOT gone").drop("gone")


def _exploded(df, rows):
    copies = F.array_repeat(F.lit(0), (~_among(rows)).cast("int"))
    return df.withColumn("copy", F.explode(copies)).drop("copy")


# Each takes away the rows whose `i` is listed.
REMOVALS = {
    "a filter": lambda df, rows: df.where(~_among(rows)),
    "a join": lambda df, rows: df.join(_listed(df, rows, False), "i"),
    "a semi join": lambda df, rows: df.join(_listed(df, rows, False), "i", "semi"),
    "an anti join": lambda df, rows: df.join(_listed(df, rows, True), "i", "anti"),
    "having": _having,
    "a window": _ranked,
    "an explode": _exploded,
}


def _joined_on(df, name):
    known = df.sparkSession.sql("SELECT false AS missing")
    return df.join(known, F.isnull(name) == F.col("missing"), "semi")


# Each keeps the rows in which the column is not null.
FILTERS = {
    "a filter": lambda df, name: df.where(f"{name} IS NOT NULL"),
    "two filters": lambda df, name: df.where(f"isnull({name}) != isnotnull({name})").where(
        f"isnotnull({name})"
    ),
    "a join": _joined_on,
}
