import numpy as np
import pytest
from pyspark.ml.linalg import Vectors
from pyspark.sql import functions as F

import bigops as bo
from bigops import nn, ops
from tests.spark.helpers import cells, configured, frame, physical_plan

a, v = bo.Input("a", "float64"), bo.Input("v", "float64", (2,))
MIXED = bo.Graph([a, v], {"cheap": a + 1, "dear": bo.sort(bo.softmax(v))})


@pytest.fixture(scope="module")
def stored(spark, tmp_path_factory):
    path = str(tmp_path_factory.mktemp("plan") / "rows")
    rows = [[0.0, 0.0], None, [1.0]]
    frame(
        spark, "a double, v array<double>, unused int", [1.0, 2.0, 3.0], rows, [0] * 3
    ).write.parquet(path)
    return spark.read.parquet(path)


def test_a_scalar_graph_starts_no_python_worker(stored):
    graph = bo.Graph([a], {"y": bo.cond(a != 2, lambda: bo.maximum(a, 2) * 2, lambda: -a)})
    assert "Python" not in physical_plan(graph.transform(stored))


def test_only_needed_columns_cross_once_and_the_scan_stays_narrow(stored):
    result = MIXED.transform(stored).where("dear[0] > 0 AND i < 2").select("i", "cheap", "dear")
    plan = physical_plan(result)
    (crossing,) = [line for line in plan.splitlines() if "EvalPython" in line]
    assert "a#" not in crossing and "Columns that cross to Python: v\n" in MIXED.explain(stored)
    assert "unused" not in plan
    with configured(stored.sparkSession, {"spark.sql.maxMetadataStringLength": 999}):
        assert "LessThan(i,2)" in physical_plan(result.select("*"))
    assert cells(result, "cheap", "dear") == [[2], [[0.5, 0.5]]]


def test_a_row_that_is_bad_on_one_side_is_bad_on_both(stored):
    result = MIXED.transform(stored, on_error="null")
    assert cells(result, "cheap") == [2, 3, None]
    again = bo.Graph([a], {"y": a}).transform(result, on_error="null")
    assert cells(again, "_error") == [None, None, "Column 'v': expected shape [2], found [1]."]


def test_catalyst_names_what_it_cannot_express(stored):
    with pytest.raises(bo.GraphError, match=r"cannot express argsort\(float64\[2\]\)"):
        MIXED.transform(stored, engine="catalyst")


def test_a_chain_of_ifs_makes_a_plan_of_linear_size(stored):
    def chained(count):
        y = a
        for i in range(count):
            y = bo.cond(y > i, lambda y: y * 0.5 + 2, lambda y: y + 1.25, y)
        return bo.Graph([a], {"y": y})

    short, long = (chained(n).transform(stored, engine="catalyst").where("y > 0") for n in (15, 60))
    sizes = [len(df._jdf.queryExecution().optimizedPlan().toString()) for df in (short, long)]
    assert sizes[1] < 20 * sizes[0]  # The text is indented, which alone makes it quadratic.
    assert cells(long, "y") == chained(60).run({"a": [1, 2, 3]})["y"].tolist()


def test_users_text_stays_text(spark):
    text, name = "'); DROP -- \\ {0} <<v>> é", "we`ird {} 'name'"
    s = bo.Input(name, "string")
    graph = bo.Graph([s], {name: bo.check(bo.where(s == text, "same", s), s != "bad", text)})
    df = frame(spark, "s string", [text, "v", "bad"]).withColumnRenamed("s", name)
    found = cells(graph.transform(df, engine="catalyst", on_error="null"), name, "_error")
    assert found == [["same", "v", None], [None, None, text]]


def test_inputs_are_names_fields_expressions_or_lists(spark):
    df = frame(spark, "s struct<a: int>, p float, q long", [(1,), None], [2.0, 3.0], [4, None])
    graph = bo.Graph([a, v], {"y": a, "z": v})
    assert cells(graph.transform(df, {"a": "s.a", "v": ["p", "q"]}), "y", "z") == [
        [1, None],
        [[2, 4], None],
    ]
    renamed = graph.transform(df, {"a": F.col("p") * 2}, outputs={"y": "p"})
    assert cells(renamed, "p") == [4, 6]
    with pytest.raises(bo.GraphError, match="Unsupported tensor type interval"):
        graph.transform(df, {"a": F.expr("INTERVAL 1 DAY")}, outputs="y")


def test_layouts(stored):
    graph = bo.Graph([v], {"y": v + 1}, metadata={"y": {"labels": ["no", "yes"]}})
    df = stored.where("i < 2")
    assert cells(graph.transform(df, layout="vector"), "y") == [Vectors.dense(1, 1), None]
    assert cells(graph.transform(df, layout="map"), "y") == [{"no": 1, "yes": 1}, None]
    assert cells(graph.transform(df, layout="packed"), "y") == [np.ones(2, "<f8").tobytes(), None]
    assert graph.transform(df).schema["y"].metadata["labels"] == ["no", "yes"]


def test_packing_keeps_ragged_rows_and_column_order(spark):
    rows = [[[1, 2]], None, [[3, 4], [5, 6]], []]
    df = frame(spark, "m array<array<long>>, z int", rows, [0] * 4)
    packed = bo.pack(df, "m", "int16", (None, 2))
    assert cells(packed, "m")[0] == b"\1\0\2\0"
    assert packed.columns == df.columns
    assert cells(bo.unpack(packed, "m"), "m") == rows
    assert cells(nn.ReLU().transform(packed, ["m"], ["y"], engine="pandas"), "y") == rows


def test_modules_take_their_types_from_the_schema_or_the_data(spark):
    df = frame(spark, "bid int, floor int, v array<double>", [1, 5], [3, 3], [None, [1.0, 2.0]])
    assert cells(
        ops.Maximum().transform(df, inputs=["bid", "floor"], outputs=["price"]), "price"
    ) == [3, 5]
    split = nn.SplitTable(0).transform(df, inputs=["v"], outputs=["first", "second"])
    assert cells(split, "second") == [None, 2]


def test_wide_rows_run_in_bounded_batches(spark):
    sizes = bo.numpy_function(lambda wide: np.full(len(wide), len(wide)), "int64")
    graph = bo.Graph([a], {"y": sizes(bo.broadcast_to(a, (1 << 21,)))})
    assert cells(graph.transform(frame(spark, "a double", [0.0] * 10)), "y") == [4] * 8 + [2] * 2
