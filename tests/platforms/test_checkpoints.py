"""``bigops run --checkpoint`` on Delta and Iceberg tables."""

import os
import signal
import subprocess
import time
from pathlib import Path

import pytest

import bigops as bo
from bigops import storage
from tests.deployment.processes import wait_for
from tests.platforms.tables import name_table, prices


def forget_last_commit(checkpoint):
    """What a kill leaves between the output's commit and the checkpoint's."""
    last = max(Path(checkpoint, "commits").glob("[0-9]*"), key=lambda path: int(path.name))
    for path in last.parent.glob(f"*{last.name}*"):
        path.unlink()


@pytest.mark.parametrize(
    ("source", "target"),
    [
        ("delta name", "iceberg path"),
        ("iceberg name", "delta name"),
        ("iceberg path", "iceberg name"),
    ],
)
def test_each_commit_is_scored_once(bigops, spark, name, source, target):
    source = name_table(spark, source, f"{name}_in").create(prices(0, 2))
    target = name_table(spark, target, f"{name}_out")
    command = f"run double.bigops {source.argument} {target.argument} --partition-by day"
    assert "Wrote 2 rows" in bigops(f"{command} --checkpoint state --output-format {target.kind}")
    source.add(2, 5)
    assert "Wrote 3 rows" in bigops(f"{command} --checkpoint state")
    forget_last_commit("state")
    bigops(f"{command} --checkpoint state")
    assert (target.totals(), target.partitions()) == ([0, 2, 4, 6, 8], ["day"])
    assert "could be doubled" in bigops.fails(f"{command} --checkpoint other")
    spark.sql(f"UPDATE {source.name} SET unit_price = 9 WHERE unit_price = 4")
    assert "follows added rows only" in bigops.fails(f"{command} --checkpoint state")


def test_a_killed_run_goes_on_from_s3_to_s3(bigops, spark, name, lake_command):
    source = name_table(spark, "delta s3", f"{name}/in")
    source.create(prices(0, 5), "PARTITIONED BY (unit_price)")
    target = name_table(spark, "delta s3", f"{name}/out")
    arguments = ["double.bigops", source.argument, target.argument, "--output-format=delta"]
    arguments += [f"--checkpoint=s3a://lake/{name}/state", "--partition-by=day"]
    command = lake_command(*arguments, "--option=maxFilesPerTrigger=1")
    first_batch = f"{target.argument}/_delta_log/{1:020}.json"
    with subprocess.Popen(command, start_new_session=True) as job:
        try:
            wait_for(
                lambda: job.poll() is not None or time.sleep(0.2) or storage.exists(first_batch)
            )
        finally:
            os.killpg(job.pid, signal.SIGKILL)
    assert 0 < len(target.totals()) < 5
    bigops(f"run {' '.join(arguments)}")
    assert target.totals() == [0, 2, 4, 6, 8]

    price = bo.Input("unit_price", "float64")
    bo.Graph([price], {"total": 3 * price}).save("double.bigops")
    assert "The model, or its options, changed" in bigops.fails(f"run {' '.join(arguments)}")


def test_a_bad_row_stops_the_stream_until_such_rows_may_be_null(bigops, spark, name):
    target = name_table(spark, "delta path", name)
    Path("in").mkdir()
    Path("in/a.csv").write_text("unit_price\n1\nx\n")
    command = f"run double.bigops in {target.argument} --checkpoint state --output-format delta"
    assert "--on-error null" in bigops.fails(command)
    assert "Bad rows: 1," in bigops(f"{command} --on-error null")
    found = spark.table(target.name).selectExpr("unit_price", "total", "isnull(_error)")
    assert sorted(found.collect()) == [("1", 2, True), ("x", None, False)]


def test_an_iceberg_table_whose_first_commits_expired_is_not_streamed_in_part(bigops, spark, name):
    source = name_table(spark, "iceberg name", name).create(prices(0, 2))
    source.add(2, 4)
    first = spark.table(f"{source.name}.snapshots").where("parent_id IS NULL").first().snapshot_id
    spark.sql(
        f"CALL ice.system.expire_snapshots(table => 'db.{name}', snapshot_ids => array({first}))"
    )
    said = bigops.fails(f"run double.bigops {source.argument} out --checkpoint state")
    assert "have expired" in said
