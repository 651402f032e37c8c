import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import bigops as bo
from bigops import T, ops

COLOURS = ["red", "green", "blue"]


@pytest.mark.parametrize(
    ("module", "given", "expected"),
    [
        (ops.CategoricalColHashBucket(100), [["1"], ["2"], ["3"]], [[5], [53], [77]]),
        (ops.CategoricalColHashBucket(1000, "|"), "red|blue", [106, 222]),
        (ops.CategoricalColVocaList(COLOURS), "blue,pink", [2]),
        (ops.CategoricalColVocaList(COLOURS, is_set_default=True), "blue,pink", [2, 3]),
        (ops.CategoricalColVocaList(COLOURS, num_oov_buckets=3), "blue,pink", [2, 5]),
        (ops.CrossCol(100), T("A,D", "1"), [80, 98]),
        (ops.IndicatorCol(4), [[2, 0, 2], [3, -1, -1]], [[1, 0, 2, 0], [0, 0, 0, 1]]),
        (ops.IndicatorCol(4, is_count=False), [2, 0, 2], [1, 0, 1, 0]),
        (ops.IndicatorCol(2), 1, [0, 1]),
        (ops.Kv2Tensor(), T([["3:0.5,0:2"]], 4), [[2, 0, 0, 0.5]]),
        (ops.Kv2Tensor(";", "=", fea_len=2, dtype="float64"), "1=0.1;1=2", [0, 0.1]),
        (ops.MkString(), [[7, 8]], ["7,8"]),
        (ops.Substr(), T(b"tensor", 1, 3), b"ens"),
        (ops.BucketizedCol([0.1]), np.float32([0.1, np.nan]), [1, 0]),
        (ops.BucketizedCol([-np.inf, -300, 2.5, 300]), np.int8([-128, 2, 127]), [2, 3, 3]),
        (ops.BucketizedCol([300]), np.int8([127]), [0]),
        (ops.BucketizedCol([2**53 + 1]), [2**53, 2**53 + 1], [0, 1]),
    ],
)
def test_known_results(module, given, expected):
    assert module.forward(given).tolist() == expected


@given(st.lists(st.integers(-50, 50), min_size=1, max_size=20).map(sorted), st.sampled_from([1, 7]))
def test_bucketizing_counts_repeated_boundaries(edges, repeats):
    edges, x = np.repeat(edges, repeats), np.arange(-51, 52, 0.5)
    found = ops.BucketizedCol(edges).forward(x)
    np.testing.assert_array_equal(found, np.searchsorted(edges, x, "right"))


def test_the_length_of_a_vector_may_come_from_a_column():
    cells, size = bo.Input("cells", "string"), bo.Input("size", "int32")
    graph = bo.Graph([cells, size], {"y": ops.Kv2Tensor()(cells, size)})
    found = graph.run({"cells": ["1:5", "0:2", "0:1"], "size": [3, 1, -1]}, on_error="null")
    assert [row.tolist() for row in found["y"][:2]] == [[0, 5, 0], [2]]
    assert "cannot be negative" in found["_error"][2]
