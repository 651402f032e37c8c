"""``bigops run --remote``, from a client with no Java, on a server that hides its settings."""

import os
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import bigops as bo
from tests.platforms.connect_server import compile_restrictions, connect_server, run_client
from tests.platforms.servers import find_free_port
from tests.platforms.tables import name_table, prices

pytestmark = pytest.mark.usefixtures("bigops")  # For its folder and its model.
CLASS_PATH = "spark.driver.extraClassPath"


@pytest.fixture(scope="module")
def server(lake_settings, tmp_path_factory):
    settings = compile_restrictions(tmp_path_factory.mktemp("classes"))
    settings[CLASS_PATH] = f"{settings[CLASS_PATH]}{os.pathsep}{lake_settings[CLASS_PATH]}"
    with connect_server(tmp_path_factory.mktemp("connect"), lake_settings | settings) as address:
        yield f"{address}/;user_id=no_settings"


def run(server, arguments, status=0):
    done = run_client("-m", "bigops", "run", *arguments.split(), "--remote", server)
    assert done.returncode == status and "Traceback" not in done.stderr, done.stderr
    return done.stdout + done.stderr


def test_a_csv_file_is_scored_and_loose_files_are_not_replaced(server):
    Path("in.csv").write_text("Prices\r\nid;Unit Price\r\n007;1,5\r\n010;x\r\n")
    assert "found 'x'" in run(server, "double.bigops in.csv out", 1)
    said = run(server, "double.bigops in.csv out --on-error null --progress")
    assert "Wrote 2 rows" in said and "Bad rows: 1," in said and "Scoring: 100%" in said
    assert "cannot replace loose files" in run(server, "double.bigops in.csv out --overwrite", 1)
    found = pq.read_table("out").to_pydict()
    assert (found["id"], found["total"]) == (["007", "010"], [3, None])


def test_a_model_on_s3_replaces_an_iceberg_table_with_a_delta_tables_rows(server, spark, name):
    source = name_table(spark, "delta s3", name).create(prices(0, 3))
    target = name_table(spark, "iceberg name", name)
    target.create("SELECT 0D AS unit_price, 0L AS day, 9D AS total", "PARTITIONED BY (day)")
    bo.load("double.bigops").save(model := f"s3a://lake/{name}.bigops")
    assert "Wrote 3 rows" in run(server, f"{model} {source.argument} {target.argument} --overwrite")
    assert (target.totals(), target.partitions()) == ([0, 2, 4], ["day"])


def test_a_checkpoint(server):
    Path("in").mkdir()
    for file, price in ("a", 1), ("b", 2):
        Path(f"in/{file}.csv").write_text(f"unit_price\n{price}\n")
        assert "Wrote 1 row " in run(server, "double.bigops in out --checkpoint state")
    assert sorted(pq.read_table("out")["total"].to_pylist()) == [2, 4]


def test_a_wrong_address_is_told_at_once():
    address = f"sc://127.0.0.1:{find_free_port()}"
    assert f"Cannot reach {address}" in run(address, "double.bigops in out", 1)
