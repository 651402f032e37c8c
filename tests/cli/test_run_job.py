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
from tests.storage.remote import mounted

pytestmark = pytest.mark.usefixtures("spark")

MATRIX = """
<ir_version: 9, opset_import: ["": 18]>
g (float[N, 2] x) => (float[N, 2] y) <float[2, 2] w = {1, 2, 3, 4}> { y = MatMul(x, w) }
"""


def test_an_onnx_model_scores_parquet(bigops):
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


def test_the_setting_that_reads_nanoseconds_is_named(bigops, spark):
    times = pa.array([1_000_000_001], pa.timestamp("ns"))
    pq.write_table(pa.table({"at": times, "unit_price": [2.0]}), "in.parquet")
    command = "run double.bigops in.parquet out.jsonl --engine arrow"
    setting = "spark.sql.legacy.parquet.nanosAsLong"
    assert f"--conf {setting}=true" in bigops.fails(command)
    bigops(f"{command} --conf {setting}=true")
    assert Path("out.jsonl").read_text() == '{"at":1000000001,"unit_price":2.0,"total":4.0}\n'
    assert spark.conf.get(setting) == "false"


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
        ("double.bigops in.csv out --write-option partitionBy=a", "--write-option partitionBy"),
        ("double.bigops in.csv out --write-option sep=;", "no effect on the parquet writer"),
        ("double.bigops in.csv out --option headr=true", "Did you mean header?"),
        ("double.bigops in.csv out --option dateFormat=yyyy", "Nothing reads --option dateFormat"),
        ("double.bigops in.csv out --option sep=, --option delimiter=;", "given twice"),
        ("double.bigops table:t out --input-format csv", "Leave out --input-format"),
        ("double.bigops in.csv out --model-option colour=red", "colour"),
        ("double.bigops in.csv a:b.csv", "a name with a colon"),
        ("double.bigops in.csv o.csv --write-option encoding=utf-16", "Use UTF-16LE"),
    ],
)
def test_a_mistake_in_the_arguments_is_named(bigops, arguments, message):
    Path("in.csv").write_text("unit_price\n1\n")
    assert message in bigops.fails(f"run {arguments}")


def test_an_earlier_steps_error_stays_and_is_not_counted(bigops):
    Path("in.csv").write_text("_error,unit_price\nearlier,1\nearlier,x\n,x\n,2\n")
    assert "Bad rows: 2," in bigops("run double.bigops in.csv out.jsonl --on-error null -k ''")
    rows = list(map(json.loads, Path("out.jsonl").read_text().splitlines()))
    assert [row["total"] for row in rows] == [2, None, None, 4]
    assert [row["_error"] and row["_error"][:7] for row in rows] == ["earlier"] * 2 + [
        "Column ",
        None,
    ]


def test_messages_under_another_case_stay_and_a_column_of_numbers_is_not_taken_for_them(bigops):
    pq.write_table(pa.table({"_ERROR": ["earlier"], "unit_price": [1.0]}), "text.parquet")
    pq.write_table(pa.table({"_Error": [0.5], "unit_price": [1.0]}), "number.parquet")
    bigops("run double.bigops text.parquet out --on-error null")
    assert pq.read_table("out")["_error"].to_pylist() == ["earlier"]
    assert "'_Error' is double" in bigops.fails(
        "run double.bigops number.parquet o --on-error null"
    )
    assert "have no effect" in bigops.fails("run double.bigops number.parquet o --decimal ,")


def test_an_output_replaces_only_its_own_input_or_a_column_that_is_named(bigops):
    x, n = bo.Input("x", "float64"), bo.Input("label", "float64")
    bo.Graph([x, n], {"x": x + n, "label": x > 0}).save("two.bigops")
    Path("in.csv").write_text("x,Label\n1,5\n")
    for options in "", "-o label":
        assert "--output label=Label" in bigops.fails(f"run two.bigops in.csv o.csv {options}")
    for options in "-o x -o label=label", "-k x":
        bigops(f"run two.bigops in.csv out.csv --overwrite {options}")
        assert Path("out.csv").read_text() == "x,label\n6.0,true\n"


def test_a_column_that_only_some_files_have_is_kept(bigops):
    Path("in").mkdir()
    pq.write_table(pa.table({"unit_price": [1.0]}), "in/a.parquet")
    pq.write_table(pa.table({"unit_price": [2.0], "note": ["late"]}), "in/b.parquet")
    bigops("run double.bigops in out")
    assert pq.read_table("out").sort_by("total")["note"].to_pylist() == [None, "late"]


def test_uris_may_escape_the_spaces_of_a_folder(bigops):
    (folder := Path("my files").resolve()).mkdir()
    model, source, target = ((folder / name).as_uri() for name in ("m", "in.csv", "the out.csv"))
    bo.load("double.bigops").save(model)
    (folder / "in.csv").write_text("unit_price\n2\n")
    bigops(f"run {model} {source} {target}")
    assert (folder / "the out.csv").read_text() == "unit_price,total\n2,4.0\n"


def test_a_name_is_never_read_as_sql(bigops):
    names = ["x${old}", "x", "${env:HOME}", "a`b.c'd"]
    x = bo.Input("x", "float64", (2,))
    last = bo.Input(names[3], "int64")
    bo.Graph([x, last], {"${y}": bo.sum(x) + bo.cast(last, "float64")}).save("sum.bigops")
    Path("in.csv").write_text(",".join(names) + "\n1,20,300,4000\n")
    bigops("run sum.bigops in.csv out.csv -i 'x=x${old},${env:HOME}'")
    assert Path("out.csv").read_text() == ",".join(names) + ",${y}\n1,20,300,4000,4301.0\n"


def test_hundreds_of_text_columns_feed_as_many_inputs(bigops):
    inputs = [bo.Input(f"c{i}", "float32", (1,) * (i % 2)) for i in range(300)]
    total = bo.sum(bo.concat([bo.reshape(x, (1,)) for x in inputs]))
    bo.Graph(inputs, {"y": total}).save("wide.bigops")
    rows = [[f"c{i}" for i in range(300)], list(range(300)), [*[1] * 298, "ten", 1]]
    Path("in.csv").write_text("".join(",".join(map(str, row[::-1])) + "\n" for row in rows))
    bigops("run wide.bigops in.csv out.jsonl -k '' --on-error null")
    good, bad = map(json.loads, Path("out.jsonl").read_text().splitlines())
    assert good == {"y": sum(range(300)), "_error": None}
    assert bad["y"] is None and "Column 'c298': expected a number, found 'ten'" in bad["_error"]


def test_the_model_the_input_and_the_output_may_be_uris(bigops, spark):
    store = mounted(spark, Path("store").resolve())
    bo.load("double.bigops").save(f"{store}/model")
    Path("store/in.csv").write_text("unit_price\n2\n")
    Path("store/out.csv").write_text("earlier")
    bigops(f"run {store}/model {store}/in.csv {store}/out.csv --overwrite")
    assert Path("store/out.csv").read_text() == "unit_price,total\n2,4.0\n"
    assert "unit_price: float64[]" in bigops(f"inspect {store}/model")
