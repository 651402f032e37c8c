import math
from decimal import Decimal

import pandas as pd
import pytest

import bigops as bo

A, B = bo.Input("a", "float64"), bo.Input("b", "float64")


def test_values_come_by_layer_with_the_branches_and_turns():
    halved = bo.while_loop(
        lambda x: x > 1, lambda x: bo.cond(x > 4, lambda: x / 4, lambda: x / 2), A
    )
    picked = bo.switch(bo.cast(B, "int64"), [lambda: halved, lambda: -halved])
    found = bo.Graph([A, B], {"y": picked}, layers={"halved": halved}).trace({"a": 64, "b": 1})
    assert found.values == {"a": 64, "b": 1, "halved": 1, "y": -1}
    assert found.branches == [
        "while in layer 'halved': 4 turns",
        "if in layer 'halved': else 2 times, then 2 times",
        "switch in output 'y': case 1",
    ]
    assert (found.first_null, found.first_nan, found.error) == (None, None, None)


def test_the_null_that_reaches_the_output_is_named_rather_than_a_filled_one():
    graph = bo.Graph([A, B], {"y": bo.fill_null(A, 0) + B})
    assert graph.trace({"a": None, "b": None}).first_null == "input 'b'"
    assert graph.trace({"a": None, "b": 2}).first_null == "input 'a'"
    assert "y = null" in repr(graph.trace({"a": 1, "b": None}))


def test_a_nan_is_followed_into_and_out_of_a_branch():
    inner = bo.cond(B > 0, lambda a: bo.log(a) + 1, lambda a: a, A)
    graph = bo.Graph([A, B], {"y": 2 * inner}, layers={"inner": inner})
    found = graph.trace(pd.Series({"a": -1, "b": 1}))
    assert (found.first_nan, found.branches) == (
        "log in layer 'inner'",
        ["if in layer 'inner': then"],
    )
    assert graph.trace({"a": math.nan, "b": 1}).first_nan == "input 'a'"


def test_a_bad_row_names_its_layer_or_column():
    from pyspark.sql import Row

    x = bo.Input("x", "int64", 2)
    ratio = x[0] // x[1]
    graph = bo.Graph([x], {"y": bo.T(ratio + 1, x)}, layers={"ratio": ratio})
    found = graph.trace(Row(x=[1, 0]))
    assert found.error.startswith("floor_divide in layer 'ratio': ")
    assert found.values["y[1]"] is None and found.values["y[2]"].tolist() == [1, 0]
    assert "'x'" in graph.trace({"x": [1, 2, 3]}).error


@pytest.mark.parametrize(
    "y, row, message",
    [
        (A + B, {"a": 1}, r"inputs \['b'\]"),
        (A, [1], "by input name"),
        (bo.rows.sum(A), {}, "freeze"),
    ],
)
def test_what_cannot_be_traced_is_refused(y, row, message):
    with pytest.raises(bo.GraphError, match=message):
        bo.Graph([A, B], {"y": y}).trace(row)


def test_a_row_may_hold_decimals_and_pandas_nulls():
    graph = bo.Graph([A, B], {"y": A + bo.fill_null(B, 1)})
    assert graph.trace({"a": Decimal("1.5"), "b": pd.NA}).values["y"] == 2.5


def test_a_nan_that_only_a_constant_holds_is_not_reported():
    y = bo.take([1.0, math.nan], bo.cast(A, "int64"))
    assert bo.Graph([A], {"y": y}).trace({"a": 0}).first_nan is None
    assert bo.Graph([A], {"y": y}).trace({"a": 1}).first_nan
