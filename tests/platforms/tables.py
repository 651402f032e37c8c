"""A Delta or Iceberg table, for the tests of the command line."""

from dataclasses import dataclass

from pyspark.sql import SparkSession


@dataclass
class Table:
    """`argument` is what `bigops run` is given, and `name` what SQL is."""

    spark: SparkSession
    kind: str
    name: str
    argument: str

    def create(self, query, clauses=""):
        self.spark.sql(f"CREATE TABLE {self.name} USING {self.kind} {clauses} AS {query}")
        return self

    def add(self, start, end):
        self.spark.sql(f"INSERT INTO {self.name} {prices(start, end)}")

    def totals(self):
        return sorted(row.total for row in self.spark.table(self.name).collect())

    def count_commits(self):
        if self.kind == "delta":
            return self.spark.sql(f"DESCRIBE HISTORY {self.name}").count()
        return self.spark.table(f"{self.name}.snapshots").count()

    def partitions(self):
        return [c.name for c in self.spark.catalog.listColumns(self.name) if c.isPartition]


def prices(start, end):
    return f"SELECT double(id) AS unit_price, id % 2 AS day FROM range({start}, {end}, 1, 1)"


def name_table(spark, form, name):
    """A table that is not yet made. `form` is its format, and "name", "path" or "s3"."""
    kind, way = form.split()
    warehouse = spark.conf.get("spark.sql.catalog.ice.warehouse")
    folder = f"s3a://lake/{name}" if way == "s3" else f"{warehouse}/db/{name}"
    if kind == "iceberg":
        in_sql = f"ice.db.{name}"
    else:
        in_sql = name if way == "name" else f"delta.`{folder}`"
    return Table(spark, kind, in_sql, f"table:{in_sql}" if way == "name" else folder)
