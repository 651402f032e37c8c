"""``bigops run`` on Delta and Iceberg tables."""

import os
import re
import signal
import subprocess
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import bigops as bo
from bigops.cli import run_job
from tests.cli.test_manual import check_commands
from tests.deployment.processes import wait_for
from tests.platforms.tables import name_table, prices
from tests.test_docs import ROOT

FORMS = ("delta path", "delta name", "iceberg path", "iceberg name")


@pytest.mark.parametrize("form", FORMS)
def test_a_table_is_made_and_then_replaced_by_one_commit_or_not_at_all(bigops, spark, name, form):
    table = name_table(spark, form, name)
    for file, cells in {"first": "1,a\n2,b", "bad": "3,a\nx,b", "last": "4,c"}.items():
        Path(f"{file}.csv").write_text(f"Unit Price,day\n{cells}\n")
    new = f"{table.argument} --output-format {table.kind} --partition-by DAY"
    assert "found 'x'" in bigops.fails(f"run double.bigops bad.csv {new}")
    assert "Wrote 2 rows" in bigops(f"run double.bigops first.csv {new}")
    spark.sql(f"ALTER TABLE {table.name} SET TBLPROPERTIES (team = 'risk')")
    commits = table.count_commits()

    replace = f"{table.argument} --overwrite"
    assert "Pass --overwrite" in bigops.fails(f"run double.bigops last.csv {table.argument}")
    assert "found 'x'" in bigops.fails(f"run double.bigops bad.csv {replace}")
    assert "keeps its columns" in bigops.fails(f"run double.bigops last.csv {replace} -o total=t")
    assert "partition" in bigops.fails(f"run double.bigops last.csv {replace} --partition-by total")
    assert table.totals() == [2, 4]

    dynamic = "--conf spark.sql.sources.partitionOverwriteMode=dynamic"
    assert "Wrote 1 row" in bigops(f"run double.bigops last.csv {replace} {dynamic}")
    assert (table.totals(), table.partitions()) == ([8], ["day"])
    assert table.count_commits() == commits + 1
    assert ("team", "risk") in spark.sql(f"SHOW TBLPROPERTIES {table.name}").collect()


@pytest.mark.parametrize("kind", ["delta", "iceberg"])
def test_a_killed_overwrite_leaves_the_earlier_table(spark, bigops, name, kind, lake_command):
    table = name_table(spark, f"{kind} path", name).create("SELECT 1d AS unit_price, 2d AS total")
    price = bo.Input("unit_price", "float64")
    endless = bo.while_loop(lambda y: y < 0, lambda y: -abs(y), price, 2**62)
    bo.Graph([price], {"total": endless}).save("endless.bigops")
    Path("in").mkdir()
    for file, cells in {"quick": [5.0, 6.0], "endless": [-1.0]}.items():
        pq.write_table(pa.table({"unit_price": cells}), f"in/{file}.parquet")
    folder, commits = Path(table.argument.removeprefix("file:")), table.count_commits()
    earlier = set(folder.rglob("*.parquet"))
    command = lake_command("endless.bigops", "in", table.argument, "--overwrite")
    with subprocess.Popen(command, start_new_session=True) as job:
        try:
            wait_for(lambda: job.poll() is not None or set(folder.rglob("*.parquet")) - earlier)
            assert job.poll() is None
        finally:
            os.killpg(job.pid, signal.SIGKILL)
    if kind == "iceberg":  # Its catalog would not see another process's commit.
        spark.catalog.refreshTable(table.name)
    assert (table.totals(), table.count_commits()) == ([2], commits)
    bigops(f"run double.bigops in {table.argument} --overwrite")
    assert table.totals() == [-2, 10, 12]


@pytest.mark.parametrize("form", ["delta s3", *FORMS[1:]])
def test_all_passes_read_the_version_that_was_the_newest(bigops, spark, name, form, monkeypatch):
    table = name_table(spark, form, name).create(prices(0, 4))
    spark.sql(f"DELETE FROM {table.name} WHERE unit_price = 0")
    price = bo.Input("unit_price", "float64")
    bo.Graph([price], {"y": price - bo.rows.mean(price)}).save("centre.bigops")
    write = run_job.write_files

    def commit_and_write(*args):  # The mean is known by now.
        table.add(100, 101)
        write(*args)

    monkeypatch.setattr(run_job, "write_files", commit_and_write)
    bigops(f"run centre.bigops {table.argument} out")
    assert sorted(pq.read_table("out")["y"].to_pylist()) == [-1, 0, 1]


def test_a_file_on_s3_is_replaced_although_no_rename_there_replaces(bigops, spark, name):
    target = f"s3a://lake/{name}/scored.csv"
    for price in 1, 4:
        Path("in.csv").write_text(f"unit_price\n{price}\n")
        bigops(f"run double.bigops in.csv {target} --overwrite")
    assert spark.read.csv(target, header=True).collect() == [("4", "8.0")]


def test_an_earlier_version_is_read_and_no_part_of_a_table_is_touched(bigops, spark, name):
    table = name_table(spark, "delta path", name).create(prices(0, 2), "PARTITIONED BY (day)")
    table.add(2, 4)
    bigops(f"run double.bigops {table.argument} out --option versionAsOf=0")
    assert sorted(pq.read_table("out")["total"].to_pylist()) == [0, 2]
    for arguments, message in {
        f"{table.argument}/day=0 new": "Give the table's own folder",
        f"{table.argument} new --input-format parquet": "as loose files",
        f"out {table.argument}/day=0 --overwrite": "behind its log",
        f"out {table.argument} --overwrite --output-format parquet": "behind its log",
        f"{table.argument} {table.argument} --overwrite": "which this job reads",
        f"{table.argument} out --overwrite --output-format delta": "no earlier output of this kind",
        "out new --input-format iceberg": "is no iceberg table",
    }.items():
        assert message in bigops.fails(f"run double.bigops {arguments}")


@pytest.mark.parametrize("kind", ["delta", "iceberg"])
def test_an_empty_table_gives_an_empty_table(bigops, spark, name, kind):
    source, target = (name_table(spark, f"{kind} name", name + end) for end in "ab")
    spark.sql(f"CREATE TABLE {source.name} (unit_price double, day long) USING {kind}")
    options = f"--output-format {kind} --partition-by day"
    said = bigops(f"run double.bigops {source.argument} {target.argument} {options}")
    assert "Wrote 0 rows" in said and target.totals() == []


def test_the_commands_print_what_the_manual_shows(bigops, spark):
    page = ROOT / "docs/tables.md"
    (example,) = re.findall(r"^```py\n(.*?)^```", page.read_text(), re.M | re.S)
    exec(example, {"spark": spark})
    check_commands(page, bigops)
