import functools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import bigops as bo
from bigops.core.leaves import constant_value
from bigops.core.types import TensorType
from bigops.driver.summaries import Summary


@settings(max_examples=25)
@pytest.mark.parametrize("kind", ["sum", "mean", "std", "min", "max"])
@given(st.lists(st.integers(0, 30), max_size=4))
def test_any_partitioning_gives_numpys_answer(kind, cuts):
    data = 1e6 + np.random.default_rng(0).standard_normal((30, 2))
    parts = [Summary(kind).with_rows(part, len(part)) for part in np.split(data, sorted(cuts))]
    found = functools.reduce(Summary.merged, parts).result(TensorType("float64", (2,)))
    np.testing.assert_allclose(constant_value(found), getattr(np, kind)(data, 0), rtol=1e-9)


def test_without_rows():
    x = bo.Input("x", "float64")
    outputs = {kind: getattr(bo.rows, kind)(x) for kind in ("count", "sum", "mean", "max")}
    found = bo.Graph([x], {**outputs, "all": bo.rows.all(x > 0), "n": bo.rows.count()}).run(
        {"x": [None]}
    )
    assert [column.tolist() for column in found.values()] == [[0], [0], [None], [None], [True], [1]]


def test_rows_of_different_shapes_are_refused():
    x = bo.Input("x", "float64", (None,))
    with pytest.raises(bo.GraphError, match=r"shapes \[1\] and \[2\]"):
        bo.Graph([x], {"y": bo.rows.sum(x)}).run({"x": [[1], [1, 2]]})
