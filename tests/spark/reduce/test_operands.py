import numpy as np
import pyarrow as pa
import pytest

import bigops as bo
from bigops.core.columns import pieces
from bigops.planner.settings import Settings
from bigops.spark.columns.sources import bind
from bigops.spark.reduce import operands
from bigops.spark.reduce.operands import job_results, plan_operands
from tests.spark.helpers import frame

word, v = bo.Input("word", "string"), bo.Input("v", "float32", 40)
ROWS = np.arange(80.0).reshape(2, 40).tolist()


@pytest.mark.parametrize(
    ("value", "options", "sent", "expected"),
    [
        (bo.lookup(word, ["a", "b"], [7, 8], 0), {}, "bigint", [8, 0]),
        (bo.lookup(word, ["a", "b"], [7, 8], 0), {"engine": "arrow"}, "string", [8, 0]),
        (bo.sum(v), {}, "float", [780, 2380]),
        (v, {}, "binary", ROWS),
        (bo.numpy_function(np.copy, "float32", 40)(v), {}, "array<float>", ROWS),
    ],
    ids=["lookup", "python is asked for", "reduction", "wide rows", "python is needed"],
)
def test_only_results_cross_where_the_jvm_can_make_them(spark, value, options, sent, expected):
    df = frame(spark, "word string, v array<float>", ["b", None, "c"], [ROWS[0], None, ROWS[1]])
    graph = bo.Graph([word, v], {"y": value})._signature
    df, job = plan_operands(df, graph.function, bind(graph, df, None), Settings(**options))
    assert df.dtypes == [("c0", sent)]
    (((column,), size),) = job_results(job, df._collect_as_arrow())
    ((rows, data),) = pieces(column, size)
    assert (rows.tolist(), data.tolist()) == ([0, 2], expected)


def test_strings_are_counted_in_long_batches(spark, monkeypatch):
    words = [None if i % 7 == 0 else f"é{i % 5}" for i in range(100)]
    df, graph = frame(spark, "word string", words), bo.Graph([word], {"y": word})._signature
    _, job = plan_operands(df, graph.function, bind(graph, df, None), Settings())
    batches = pa.table({"c0": words}).to_batches(10)
    monkeypatch.setattr(operands, "_LONG_BATCH_BYTES", batches[0].nbytes * 3.5)
    found = list(operands.read_long_batches(job, iter(batches)))
    assert [size for _, size in found] == [40, 40, 20]
    kept = [w for (column,), size in found for _, data in pieces(column, size) for w in data]
    assert kept == list(filter(None, words))
