import numpy as np
import pytest

import bigops as bo

TEXT = bo.Input("text", "string")
ROWS = {"text": ["a b", None, "", "c d e"]}


def scored(fn, dtype, shape=(None,), **options):
    return bo.Graph([TEXT], {"y": bo.numpy_function(fn, dtype, shape)(TEXT)}).run(ROWS, **options)


@pytest.mark.parametrize("container", [list, tuple, lambda rows: np.array(rows, object)])
def test_rows_may_differ_in_length(container):
    found = scored(lambda rows: container([text.split() for text in rows]), "string")["y"]
    assert [found[i].tolist() for i in (0, 2, 3)] == [["a", "b"], [], ["c", "d", "e"]]
    assert found[1] is np.ma.masked or found[1] is None


def test_ragged_rows_feed_later_nodes_on_spark(spark):
    squares = bo.numpy_function(lambda rows: [np.eye(len(t)) for t in rows], "int32", (None, None))
    graph = bo.Graph([TEXT], {"y": bo.sum(squares(TEXT), 0)})
    df = spark.createDataFrame([("ab",), ("abc",), (None,)], "text string")
    assert [row.y for row in graph.transform(df).collect()] == [[1, 1], [1, 1, 1], None]


def test_a_ragged_row_that_does_not_fit_its_dtype_is_bad():
    found = scored(lambda rows: [[100 * len(t)] * len(t) for t in rows], "uint8", on_error="null")
    assert found["_error"].tolist() == [
        "numpy_function: 300 does not fit uint8.",
        None,
        None,
        "numpy_function: 500 does not fit uint8.",
    ]


@pytest.mark.parametrize(
    "fn", [lambda rows: [[[1]] for _ in rows], lambda rows: [[1]], lambda rows: 3]
)
def test_the_wrong_rank_or_number_of_rows_is_refused(fn):
    with pytest.raises(bo.GraphError, match="must return int64"):
        scored(fn, "int64")
