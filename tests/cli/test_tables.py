import stat
import uuid
from pathlib import Path

import pyarrow.parquet as pq
import pytest


@pytest.fixture
def shop(spark, tmp_path):
    """The name of a database whose table `prices` has a good row and a bad one."""
    name = f"shop_{uuid.uuid4().hex}"
    spark.sql(f"CREATE DATABASE {name} LOCATION '{tmp_path / 'db'}'")
    rows = spark.sql("SELECT * FROM VALUES (1, '2.5'), (2, 'x') AS t(id, unit_price)")
    rows.coalesce(1).write.saveAsTable(f"{name}.prices")
    yield name
    spark.sql(f"DROP DATABASE {name} CASCADE")


def test_a_table_is_read_written_and_replaced_only_by_a_whole_one(bigops, spark, shop):
    def totals():
        spark.catalog.refreshTable(f"{shop}.scored")
        return [row.total for row in spark.table(f"{shop}.scored").collect()]

    command = f"run double.bigops table:{shop}.prices table:{shop}.scored"
    assert "Wrote 2 rows" in bigops(f"{command} --on-error null")
    assert "Pass --overwrite" in bigops.fails(command)
    assert "found 'x'" in bigops.fails(f"{command} --overwrite")
    assert totals() == [5, None]
    Path("in.csv").write_text("unit_price\n4\n")
    bigops(f"run double.bigops in.csv {shop}.scored --output-format table --overwrite")
    assert totals() == [8]
    assert [
        row.tableName
        for row in spark.sql(f"SHOW TABLES IN {shop}").where("NOT isTemporary").collect()
    ] == [
        "prices",
        "scored",
    ]


@pytest.mark.parametrize("is_external", [False, True], ids=["managed", "external"])
def test_a_replaced_table_keeps_its_place_partitions_and_permissions(
    bigops, spark, shop, is_external
):
    name, folder = f"{shop}.scored", Path("outside" if is_external else "db/scored").resolve()
    options = {"path": str(folder)} if is_external else {}
    spark.sql("SELECT 1 AS old, 'a' AS day").write.saveAsTable(name, partitionBy="day", **options)
    folder.chmod(0o700)
    Path("in.csv").write_text("day,unit_price\nb,4\n")
    command = f"run double.bigops in.csv table:{name} --overwrite"
    assert "Spark failed" in bigops.fails(f"{command} --write-option compression=nosuch")
    spark.catalog.refreshTable(name)
    assert spark.table(name).collect() == [(1, "a")]
    bigops(command)
    spark.catalog.refreshTable(name)
    assert spark.table(name).collect() == [("4", 8, "b")]
    assert pq.read_table(folder / "day=b")["total"].to_pylist() == [8]
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    assert spark.sql(f"SHOW TABLES IN {shop}").where("NOT isTemporary").count() == 2


def test_what_the_job_reads_is_not_replaced_under_another_name(bigops, spark, shop):
    spark.sql(f"CREATE VIEW {shop}.cheap AS SELECT * FROM {shop}.prices WHERE id = 1")
    table = f"table:{shop}.prices"
    for source, target in (
        (f"table:{shop}.cheap", table),
        ("db/prices", table),
        (table, "db/prices"),
        (table, "db/prices/scored"),
        (table, f"table:{shop}.new --write-option path=db/prices"),
    ):
        assert "this job reads" in bigops.fails(f"run double.bigops {source} {target} --overwrite")
    assert "There is no table" in bigops.fails(f"run double.bigops table:{shop}.gone out")
