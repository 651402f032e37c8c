"""An earlier output stays whole until the new one is."""

import csv
import json
import stat
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import bigops as bo
from tests.deployment.processes import wait_for
from tests.storage.remote import mounted

EARLIER = {"out/part-0.csv": "unit_price\n1\n", "out/_SUCCESS": ""}


def create(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


def contents(pattern):
    return {path.as_posix(): path.read_bytes() for path in Path().glob(pattern) if path.is_file()}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("in/a.csv out", "Pass --overwrite"),
        ("in/a.csv in/../in/a.csv --overwrite", "which this job reads"),
        ("in/a.csv link.csv --overwrite", "which this job reads"),
        ("in/*.csv in --overwrite", "which this job reads"),
        ("in in/scored --overwrite", "which this job reads"),
        ("in double.bigops --overwrite --output-format csv", "which this job reads"),
        ("in home --overwrite", "holds notes.txt, so it is no earlier output"),
        ("linked out --overwrite", "part-0.csv, which this job reads"),
        ("in out --overwrite", "found 'x'. "),
    ],
)
def test_a_refused_or_failed_job_changes_no_file(bigops, spark, arguments, message):
    create({**EARLIER, "in/a.csv": "unit_price\n1\nx\n", "home/notes.txt": "mine"})
    Path("link.csv").symlink_to("in/a.csv")
    Path("linked").mkdir()
    Path("linked/a.csv").symlink_to("../out/part-0.csv")
    before = contents("**/*")
    assert message in bigops.fails(f"run double.bigops {arguments}")
    assert contents("**/*") == before


@pytest.mark.parametrize(
    "name",
    ["notes lr=0.1.txt", "lr=0.1/notes.txt", "part-time.csv", "part-1/a", ".env"],
)
def test_overwrite_spares_a_folder_with_anything_that_spark_did_not_write(bigops, spark, name):
    create({**EARLIER, f"out/{name}": "the only copy", "in.csv": "unit_price\n1\n"})
    assert "no earlier output" in bigops.fails("run double.bigops in.csv out --overwrite")
    assert Path("out", name).read_text() == "the only copy"


def test_what_the_job_reads_is_known_through_a_mount(bigops, spark):
    create({**EARLIER, "in.csv": "unit_price\n1\n"})
    store, before = mounted(spark, Path.cwd()), contents("**/*")
    for arguments in (
        f"double.bigops {store}/in.csv in.csv",
        f"double.bigops in.csv {store}/in.csv",
        f"double.bigops {store}/out/*.csv out",
        f"{store}/double.bigops in.csv double.bigops --output-format csv",
    ):
        assert "which this job reads" in bigops.fails(f"run {arguments} --overwrite")
    assert contents("**/*") == before


@pytest.mark.parametrize(
    ("kind", "log"),
    [
        ("Delta", "_delta_log/0.json"),
        ("Iceberg", "metadata/v1.metadata.json"),
        ("Hudi", ".hoodie/a"),
    ],
)
def test_the_folder_of_a_table_is_neither_read_nor_written_as_loose_files(bigops, spark, kind, log):
    rows = "unit_price\n1\n"
    create({f"lake/t/{log}": "", "lake/t/day=1/part-0.csv": rows, "in.csv": rows})
    Path("link").symlink_to("lake/t/day=1")
    store, before = mounted(spark, Path.cwd()), contents("lake/**/*")
    places = "lake", "lake/t/day=1", "link", f"{store}/lake/t/day=1/part-0.csv"
    for arguments in (
        *(f"{place} out" for place in (*places, "lake/*/*/*.csv")),
        *(f"in.csv {place} --overwrite" for place in (*places, "lake/t/day=2")),
    ):
        assert f"the {kind} table at " in bigops.fails(f"run double.bigops {arguments}")
    whole = {"Delta": "spark.jars.packages=io.delta", "Iceberg": "spark.jars.packages=org.apache"}
    for arguments in "lake/t out", "in.csv lake/t --overwrite":
        assert whole.get(kind, "the Hudi table") in bigops.fails(f"run double.bigops {arguments}")
    assert contents("lake/**/*") == before


def test_overwrite_keeps_the_permissions_of_a_file_a_folder_and_its_parts(bigops, spark):
    def mode(path):
        return stat.S_IMODE(Path(path).stat().st_mode)

    create({**EARLIER, "in.csv": "unit_price\n1\n", "one.csv": "", "one.parquet": ""})
    modes = {"out": 0o750, "out/part-0.csv": 0o600, "one.csv": 0o660, "one.parquet": 0o640}
    for path, bits in modes.items():
        Path(path).chmod(bits)
    for target in "out", f"{mounted(spark, Path.cwd())}/one.csv", "one.parquet":
        bigops(f"run double.bigops in.csv {target} --overwrite")
    assert list(map(mode, ["out", *Path("out").glob("part-*"), "one.csv"])) == [0o750, 0o600, 0o660]
    assert list(map(mode, ["one.parquet", *Path("one.parquet").glob("part-*")])) == [0o750, 0o640]


def test_a_null_in_the_only_column_is_still_a_row_when_written_and_read_back(bigops, spark):
    create({"in.csv": "id,unit_price\n1,1\n2,\n3,3\n"})
    bigops("run double.bigops in.csv once.csv -k ''")
    assert Path("once.csv").read_text() == 'total\n2.0\n""\n6.0\n'
    bigops("run double.bigops once.csv twice.csv -k '' -i unit_price=total")
    assert Path("twice.csv").read_text() == 'total\n4.0\n""\n12.0\n'


def test_partitions_are_folders_and_records_are_json_in_csv(bigops, spark):
    x = bo.Input("x", "int64", (2,))
    bo.Graph([x], {"items": bo.records(value=x, large=x > 1)}).save("records.bigops")
    create({"in.csv": "shop,a,b\n007,1,2\n"})
    for target in "out.csv", "out.parquet":
        bigops(f"run records.bigops in.csv {target} -i x=a:b -k shop --partition-by Shop")
    items = [{"value": 1, "large": False}, {"value": 2, "large": True}]
    assert pq.read_table("out.parquet/shop=007").to_pylist() == [{"items": items}]
    (text,) = contents("out.csv/shop=007/part-*").values()
    (row,) = csv.DictReader(text.decode().splitlines())
    assert json.loads(row["items"]) == items
    said = bigops.fails("run records.bigops in.csv out -i x=a:b --partition-by day")
    assert "no column 'day' to partition by" in said


def test_overwrite_leaves_nothing_of_the_earlier_output(bigops, spark):
    partition = {"out/day=1/part-00000-1f.c000.snappy.parquet": "", "out/._SUCCESS.crc": ""}
    create({**EARLIER, **partition, "in.csv": "unit_price\n1\n"})
    bigops("run double.bigops in.csv out --overwrite --output-format csv")
    assert list(contents("out/part*").values()) == [b"unit_price,total\n1,2.0\n"]
    assert {path.name for path in Path().iterdir()} == {"double.bigops", "in.csv", "out"}


@pytest.mark.parametrize("politely", [False, True], ids=["killed", "terminated"])
def test_a_job_ended_while_it_writes_leaves_the_earlier_output(bigops, politely):
    create(EARLIER)
    before = contents("out/*")
    with pq.ParquetWriter("in.parquet", pa.schema({"unit_price": pa.int8()})) as writer:
        for _ in range(30):  # Small on disk, and many seconds of writing.
            writer.write_table(pa.table({"unit_price": np.ones(1 << 20, np.int8)}))
    Path("spark").mkdir()
    command = [
        *(sys.executable, "-m", "bigops", "run", "double.bigops", "in.parquet", "out"),
        *(
            "--overwrite",
            "--output-format=csv",
            f"--conf=spark.local.dir={Path('spark').resolve()}",
        ),
        "--conf=spark.driver.extraJavaOptions=-XX:TieredStopAtLevel=1 -XX:+UseSerialGC",
    ]

    def written():
        return sum(part.stat().st_size for part in Path().glob(".out.*/**/part-*"))

    job = psutil.Popen(command, stderr=subprocess.PIPE, text=True)
    try:
        wait_for(lambda: job.poll() is not None or written())
        assert job.poll() is None, job.stderr.read()
        if politely:
            job.terminate()
            assert "Traceback" not in job.communicate(timeout=120)[1]
            assert job.returncode == 1
    finally:
        with suppress(psutil.NoSuchProcess):
            for process in reversed([job, *job.children(recursive=True)]):
                process.kill()
        job.communicate()
    assert bool(written()) != politely and contents("out/*") == before
