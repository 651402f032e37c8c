import csv
import gzip
import json
from datetime import date
from pathlib import Path

import onnx
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import bigops as bo

pytestmark = pytest.mark.usefixtures("spark")

MATRIX = """
<ir_version: 9, opset_import: ["": 18]>
g (float[N, 2] x) => (float[N, 2] y) <float[2, 2] w = {1, 2, 3, 4}> { y = MatMul(x, w) }
"""


@pytest.fixture
def read_by_workers(monkeypatch):
    """The paths that `transform_files` is given."""
    paths, transform_files = [], bo.Graph.transform_files

    def record(graph, spark, path, *args, **options):
        paths.append(Path(path).name)
        return transform_files(graph, spark, path, *args, **options)

    monkeypatch.setattr(bo.Graph, "transform_files", record)
    return paths


def test_the_workers_read_parquet_for_an_onnx_model(bigops, read_by_workers):
    onnx.save(onnx.parser.parse_model(MATRIX), "model.onnx")
    rows = {
        "id": ["007", "010", None],
        "day": [date(2024, 2, 29), None, date(1999, 1, 1)],
        "features": [[1.0, 0.0], None, [1.0, 1.0]],
    }
    pq.write_table(pa.table(rows), "in.parquet")
    output = bigops("run model.onnx in.parquet out -i x=features -o y=score --progress")
    assert "Scoring: 100%" in output and "Wrote 3 rows to out" in output
    assert pq.read_table("out").to_pydict() == {**rows, "score": [[1, 2], None, [4, 6]]}
    assert read_by_workers == ["in.parquet"]


def test_spark_reads_parquet_when_a_setting_changes_how(bigops, read_by_workers, spark):
    times = pa.array([1_000_000_001], pa.timestamp("ns"))
    pq.write_table(pa.table({"at": times, "unit_price": [2.0]}), "in.parquet")
    command = "run double.bigops in.parquet out.jsonl --engine arrow"
    setting = "spark.sql.legacy.parquet.nanosAsLong"
    assert f"--conf {setting}=true" in bigops.fails(command)
    bigops(f"{command} --conf {setting}=true")
    assert Path("out.jsonl").read_text() == '{"at":1000000001,"unit_price":2.0,"total":4.0}\n'
    assert read_by_workers == [] and spark.conf.get(setting) == "false"


def test_columns_gather_into_a_tensor_and_parts_into_one_file(bigops):
    x = bo.Input("x", "int64", (2,))
    bo.Graph([x], {"y": x - bo.rows.min(x)}).save("centre.bigops")
    for shop, row in ("007", '" a, ""b"" ",5,9007199254740993'), ("010", "c,7,1"):
        (folder := Path("in", f"shop={shop}")).mkdir(parents=True)
        (folder / "rows.csv").write_text(f"note,p1,p2\n{row}\n")
    bigops("run centre.bigops in out.csv.gz -i x=p* -k shop,note")
    with gzip.open("out.csv.gz", "rt") as file:
        header, *rows = csv.reader(file)
    assert header == ["shop", "note", "y"]
    assert sorted(rows) == [["007", ' a, "b" ', f"[0,{2**53}]"], ["010", "c", "[2,0]"]]


@pytest.mark.parametrize("cell", ["[[1, 2], [3, 4]]", "[1, 2, 3, 4]"])
def test_a_tensor_in_a_cell_is_nested_or_flat(bigops, cell):
    x = bo.Input("x", "float32", (2, 2))
    bo.Graph([x], {"y": 2 * x[1]}).save("last.bigops")
    Path("in.csv").write_text(f'x\n"{cell}"\n')
    bigops("run last.bigops in.csv out.jsonl -k ''")
    assert json.loads(Path("out.jsonl").read_text()) == {"y": [6, 8]}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("double.bigops gone.csv out", "There is no gone.csv"),
        ("gone.onnx in.csv out", "Cannot open gone.onnx"),
        ("in.csv in.csv out", "not a model"),
        ("double.bigops in.csv out.xlsx", "--output-format"),
        ("double.bigops in.csv out -o sum", "are ['total']. To rename one, pass --output NAME="),
        ("double.bigops in.csv out -i price=a", "no input 'price'"),
        ("double.bigops in.csv out --thousands .", "cannot be both marks"),
        ("double.bigops in.csv a:b.csv", "a name with a colon"),
        ("double.bigops in.csv o.csv --write-option encoding=utf-16", "Use UTF-16LE"),
    ],
)
def test_a_mistake_in_the_arguments_is_named(bigops, arguments, message):
    Path("in.csv").write_text("unit_price\n1\n")
    assert message in bigops.fails(f"run {arguments}")
