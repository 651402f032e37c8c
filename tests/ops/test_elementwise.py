import numpy as np
import pytest

import bigops as bo
from bigops import T, ops

BIGDL_TYPES = {
    "float": ([1.5, np.nan, 0.0], [1.5, np.nan, -0.0], [False, True, False]),
    "double": ([1.0, 1 + 1e-15], [1.0, 1.0], [False, True]),
    "boolean": ([True, False], [True, True], [False, True]),
    "char": (["a", "b"], ["a", "c"], [False, True]),
    "string": (["abc", "", "日本"], ["abc", " ", "日本"], [False, True, False]),
    "long": ([2**63 - 1, 2**53 + 1], [2**63 - 1, 2**53], [False, True]),
    "short": ([-32768, 2], [-32768, 3], [False, True]),
    "int": ([2**31 - 1, 2], [2**31 - 1, 3], [False, True]),
}


@pytest.mark.parametrize("dtype", BIGDL_TYPES)
def test_not_equal_takes_each_of_bigdls_types(dtype):
    a, b, expected = BIGDL_TYPES[dtype]
    assert (
        ops.NotEqual().forward(T(bo.asarray(a, dtype), bo.asarray(b, dtype))).tolist() == expected
    )
    x, y = bo.Input("x", dtype), bo.Input("y", dtype)
    found = bo.Graph([x, y], {"z": ops.NotEqual()(x, y)}).run({"x": [*a, None], "y": [*b, b[0]]})
    assert found["z"].tolist() == [*expected, None]


def test_maximum_broadcasts_and_propagates_nan():
    found = ops.Maximum().forward(T([[1, 5, np.nan], [4, 2, 3]], [2.0, 2, 3]))
    np.testing.assert_array_equal(found, [[2, 5, np.nan], [4, 2, 3]])


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (T(1, 2, 3), r"Maximum: takes T\(x, y\), but got a Table of 3"),
        (np.ones(2), "Maximum: takes .* but got one tensor"),
        (T(np.ones(2, "f4"), np.ones(2, "f8")), "Maximum: .*float32 and float64.*bo.cast"),
        (T(np.ones((2, 3)), np.ones((3, 2))), r"Maximum: .*\[2, 3\] and \[3, 2\].*reshape"),
        (T(np.ones(2, "c8"), 1), "Unsupported tensor type complex64"),
    ],
)
def test_maximum_takes_exactly_two_tensors_of_one_dtype(given, message):
    with pytest.raises(bo.GraphError, match=message):
        ops.Maximum().forward(given)
