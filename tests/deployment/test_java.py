"""Generated Java on executors that are other processes, and across applications."""

import os
import zipfile

from pyspark.sql import SparkSession

from tests.deployment.processes import Driver
from tests.spark.helpers import physical_plan
from tests.spark.jvm.test_application import COMPILED, picking


def totals(df, *others):
    both = df.selectExpr("y", *(f"{other} AS own" for other in others))
    return tuple(both.selectExpr("sum(y)", *["max(own)"] * len(others)).first())


def rows(spark):
    return spark.range(4, numPartitions=4)


def add_own_jar(spark, folder, name):
    compiler = spark._jvm.org.codehaus.janino.SimpleCompiler()
    compiler.cook(f"public class {name} {{ public static long same(long x) {{ return x; }} }}")
    with zipfile.ZipFile(path := folder / f"{name}.jar", "w") as jar:
        jar.writestr(f"{name}.class", bytes(compiler.getBytecodes()[name]))
    spark.sql(f"ADD JAR '{path}'")
    return f"reflect('{name}', 'same', id)"


def beside_own_jars(first, folder):
    spark = first.newSession()
    for key, value in COMPILED.items():
        spark.conf.set(key, value)
    early, udf = picking(10).transform(rows(spark), engine="jvm"), picking(20).udf()
    own = add_own_jar(spark, folder, "Own")
    return [
        totals(early, own),
        totals(rows(spark).withColumn("y", udf("id")), own),
        totals(picking(30).transform(rows(spark), engine="jvm"), own),
        totals(picking(40).transform(rows(spark), engine="arrow"), own),
        totals(picking(30).transform(rows(first), engine="jvm")),
    ]


def test_a_users_own_jar_may_come_before_or_after_a_graph(driver, tmp_path):
    found = driver(beside_own_jars, tmp_path)
    assert found == [(46, "3"), (86, "3"), (126, "3"), (166, "3"), (126,)]


def across_a_restart(spark):
    picking(20).register(spark, "pick")  # The first of its process.
    assert "Python" not in physical_plan(spark.sql("SELECT pick(id) FROM range(2)"))
    graph, udf = picking(10), picking(20).udf()
    before = totals(graph.transform(rows(spark), engine="jvm"))
    settings = dict(spark.sparkContext.getConf().getAll())
    spark.stop()
    spark = SparkSession.builder.config(map=settings).getOrCreate()
    return [
        before,
        totals(graph.transform(rows(spark), engine="jvm")),
        totals(rows(spark).withColumn("y", udf("id"))),
        totals(picking(30).transform(rows(spark), engine="jvm")),
    ]


def test_a_process_may_restart_its_application():
    settings = {"spark.master": "local[1]", "spark.ui.enabled": "false", **COMPILED}
    with Driver(dict(os.environ), settings) as driver:
        assert driver(across_a_restart) == [(46,), (46,), (86,), (126,)]
