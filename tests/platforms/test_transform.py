"""`transform` on Delta, Iceberg and Kafka, and the library's files on S3."""

import numpy as np
import pytest
from pyspark.sql import functions as F

import bigops as bo
from bigops import storage

ENGINES = ("catalyst", "jvm", "arrow", "pandas")
x = bo.Input("x", "float64")
DOUBLE = bo.Graph([x], {"y": 2 * x})
CENTRE = bo.Graph([x], {"y": x - bo.rows.mean(x)})
# Deletions leave the files as they are, and a renamed column keeps its first name in them.
PROPERTIES = {
    "delta": "'delta.enableDeletionVectors' = 'true', 'delta.columnMapping.mode' = 'name'",
    "iceberg": "'write.delete.mode' = 'merge-on-read'",
}


def on_every_engine(df):
    """`df` with each engine's result, under the engine's name."""
    for engine in ENGINES:
        df = DOUBLE.transform(df, outputs={"y": engine}, engine=engine)
    return df


def results(df):
    return sorted(map(tuple, df.select("id", *ENGINES).collect()))


def doubled(*ids):
    return [(i, *[None if i == 4 else 2.0 * i] * len(ENGINES)) for i in ids]


@pytest.fixture(scope="module", params=PROPERTIES)
def edited(request, spark):
    """A table's name, and its version before 1 and 2 were deleted and `first` became `x`."""
    kind = request.param
    name = "edited" if kind == "delta" else "ice.transform.edited"
    spark.sql(f"""
        CREATE TABLE {name} USING {kind} TBLPROPERTIES ({PROPERTIES[kind]}) AS
        SELECT id, double(nullif(id, 4)) AS first, 'text' AS unused FROM range(0, 6, 1, 1)
    """)
    version = 0 if kind == "delta" else spark.table(f"{name}.refs").first().snapshot_id
    spark.sql(f"ALTER TABLE {name} RENAME COLUMN first TO x")
    spark.sql(f"DELETE FROM {name} WHERE id IN (1, 2)")
    if kind == "delta":
        metrics = spark.sql(f"DESCRIBE HISTORY {name} LIMIT 1").first().operationMetrics
        assert metrics["numDeletionVectorsAdded"] == "1"
    else:
        assert spark.table(f"{name}.delete_files").count() == 1
    return name, version


def test_deleted_rows_and_renamed_columns(spark, edited):
    for engine in ENGINES:  # Each straight on the scan.
        scored = DOUBLE.transform(spark.table(edited[0]), engine=engine).select("id", "y")
        assert sorted(scored.collect()) == [(0, 0), (3, 6), (4, None), (5, 10)]


def test_time_travel(spark, edited):
    earlier = spark.read.option("versionAsOf", edited[1]).table(edited[0])
    assert results(on_every_engine(earlier.withColumnRenamed("first", "x"))) == doubled(*range(6))


@pytest.mark.parametrize("engine", ENGINES)
def test_filters_and_pruning_reach_the_scan(spark, edited, engine):
    scored = DOUBLE.transform(spark.table(edited[0]), engine=engine).where("id > 3").select("y")
    plan = scored._jdf.queryExecution().sparkPlan().collectLeaves().head()
    read = [column.partition("#")[0] for column in plan.output().mkString(" ").split()]
    assert {"id", "x"} <= set(read) and "unused" not in read
    pushed = plan.metadata().apply("PushedFilters") if "FileScan" in str(plan) else str(plan)
    assert "GreaterThan(" in pushed or "id > 3" in pushed


def test_merge(spark, edited, name):
    kind, target = ("iceberg", f"ice.{name}.t") if "." in edited[0] else ("delta", name)
    stale = spark.createDataFrame([(0, -1.0), (9, 18.0)], "id long, y double")
    stale.select("id", *(F.col("y").alias(e) for e in ENGINES)).writeTo(target).using(kind).create()
    scored = on_every_engine(spark.table(edited[0])).select("id", *ENGINES).alias("new")
    merge = scored.mergeInto(target, F.expr(f"new.id = {target}.id"))
    merge.whenMatched().updateAll().whenNotMatched().insertAll().merge()
    assert results(spark.table(target)) == doubled(0, 3, 4, 5, 9)


def test_a_stream_from_kafka_into_delta_on_s3_and_on_into_iceberg(spark, kafka, name):
    def drain(df, kind, start):
        writer = df.writeStream.format(kind).trigger(availableNow=True)
        start(writer.option("checkpointLocation", f"s3a://lake/{name}/{kind}")).awaitTermination()

    def parse(df):
        return df.selectExpr("id", "double(nullif(id, 4)) AS x")

    broker, folder = {"kafka.bootstrap.servers": kafka}, f"s3a://lake/{name}/rows"
    messages = spark.range(0, 5, 1, 1).selectExpr("string(id) AS value")
    messages.write.save(format="kafka", topic=name, **broker)
    stream = spark.readStream.load(
        format="kafka", subscribe=name, startingOffsets="earliest", **broker
    ).selectExpr("bigint(string(value)) AS id")
    drain(on_every_engine(parse(stream)), "delta", lambda writer: writer.start(folder))
    again = on_every_engine(parse(spark.readStream.load(folder, "delta")))
    drain(again, "iceberg", lambda writer: writer.toTable(f"ice.{name}.t"))
    for table in spark.read.load(folder, "delta"), spark.table(f"ice.{name}.t"):
        assert results(table) == doubled(*range(5))


@pytest.mark.parametrize("kind", PROPERTIES)
def test_transform_files_keeps_to_one_version_of_a_table(spark, lake_settings, name, kind):
    def rows(*values):
        return spark.createDataFrame([(value,) for value in values], "x double").coalesce(1).write

    folder = f"{lake_settings['spark.sql.catalog.ice.warehouse']}/{name}/t"
    if kind == "iceberg":
        rows(50.0).saveAsTable(f"ice.{name}.t")
    else:
        rows(50.0).save(folder, kind)
    rows(1.0, 3.0).save(folder, kind, "overwrite")
    scored = CENTRE.transform_files(spark, folder)
    rows(100.0).save(folder, kind, "append")
    assert sorted(scored.collect()) == [(-1,), (1,)]
    with pytest.raises(bo.GraphError, match="Give the table's own folder"):
        DOUBLE.transform_files(spark, f"{folder}/*")


def test_an_iceberg_column_that_was_renamed_after_the_last_commit(spark, lake_settings, name):
    spark.sql(f"CREATE TABLE ice.{name}.t AS SELECT 4D AS first")
    spark.sql(f"ALTER TABLE ice.{name}.t RENAME COLUMN first TO x")
    folder = f"{lake_settings['spark.sql.catalog.ice.warehouse']}/{name}/t"
    assert DOUBLE.transform_files(spark, folder).collect() == [(8,)]


def test_a_graph_is_saved_replaced_and_opened_on_s3(spark, name):
    path = f"s3a://lake/{name}/my model.bigops"
    CENTRE.save(path)
    DOUBLE.save(path)
    assert bo.load(path).run({"x": [1.5]})["y"].tolist() == [3]
    DOUBLE.export_onnx(exported := f"s3a://lake/{name}/model.onnx")
    assert bo.load(exported).run({"x": [2.5]})["y"].tolist() == [5]


def test_training_resumes_from_a_checkpoint_on_s3(spark, name):
    df = spark.createDataFrame([(1.0, 2.0), (2.0, 4.0)], "x double, label double").coalesce(1)

    def slope(epochs, **options):
        line = bo.Graph([x], {"y": bo.Parameter(0.0) * x})
        trained = bo.fit(line, df, "mse", "label", bo.optim.SGD(0.1), epochs, **options)
        return trained.run({"x": [1.0]})["y"][0]

    # Each step halves the distance to 2.
    checkpoint = f"s3a://lake/{name}/training/"
    np.testing.assert_allclose(slope(1, checkpoint=checkpoint), 1, rtol=1e-6)
    assert storage.exists(f"{checkpoint}checkpoint.npz")
    np.testing.assert_allclose(slope(2, checkpoint=checkpoint), 1.5, rtol=1e-6)
