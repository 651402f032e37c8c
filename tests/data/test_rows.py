"""Each way in takes the same columns, and says the same of a bad one."""

import datetime
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
from pyspark.ml.linalg import Vectors
from pyspark.sql import functions as F

import bigops as bo
from tests.spark.helpers import cells, frame

v, n = bo.Input("v", "float64", (2,)), bo.Input("n", "int64")
TOTAL = bo.Graph([v], {"y": bo.sum(v * [1, 10])})
COLUMNS = {
    "array<float>": [[1.0, 2.0], [1.0], [None, 1.0], None],
    "array<decimal(3,1)>": [[Decimal("1.5"), Decimal(2)], [], None],
    "array<date>": [[datetime.date(1970, 1, 3)] * 2],
    "vector": [Vectors.sparse(2, {1: 3.0}), Vectors.dense([1, 2]), None, Vectors.sparse(3, {})],
}


@pytest.mark.skipif(not hasattr(F, "arrow_udf"), reason="pandas loses types.")
@pytest.mark.parametrize("kind", COLUMNS)
def test_run_transform_and_udfs_agree(spark, kind):
    rows = COLUMNS[kind]
    if kind == "vector":
        df = spark.createDataFrame(list(enumerate(rows)), ["i", "v"]).coalesce(1)
    else:
        df = frame(spark, f"v {kind}", rows)
    wanted = [array.tolist() for array in TOTAL.run({"v": rows}, on_error="null").values()]
    assert (
        wanted[0][0]
        == {"array<float>": 21, "array<decimal(3,1)>": 21.5, "array<date>": 22, "vector": 30}[kind]
    )
    assert cells(TOTAL.transform(df, on_error="null"), "y", "_error") == wanted
    from_arrow = TOTAL.run(df.limit(2).toArrow(), on_error="null").values()
    assert [array.tolist() for array in from_arrow] == [each[:2] for each in wanted]
    for engine in ("jvm", "arrow"):
        udf = TOTAL.udf(engine=engine, on_error="null")
        assert (
            cells(df.select("i", udf("v").alias("r")).select("i", "r.*"), "y", "_error") == wanted
        )


@pytest.mark.parametrize(
    "rows",
    [
        pa.array([[1, 2], None], pa.list_(pa.int8(), 2)),
        pa.chunked_array([[[1.0, 2.0]], [None]], pa.large_list(pa.float32())),
        np.ma.masked_array([[1, 2], [0, 0]], [[0, 0], [1, 1]], np.float16),
        [(1, np.float32(2)), np.ma.masked],
        [np.array([1, 2], "<f8").tobytes(), None],
    ],
    ids=["fixed size", "chunks", "masked", "tuples", "packed"],
)
def test_other_holders_of_the_same_rows(rows):
    assert TOTAL.run({"v": rows})["y"].tolist() == [21, None]


def test_mixed_rows_stay_exact():
    found = bo.Graph([n], {"y": n}).run({"n": [2**60 + 1, 2.0, [1], None, 0.5]}, on_error="null")
    assert found["y"].tolist() == [2**60 + 1, 2, None, None, None]
    assert [message is not None for message in found["_error"]] == [0, 0, 1, 0, 1]
