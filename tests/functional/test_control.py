import numpy as np
import pytest

import bigops as bo

x, k = bo.Input("x", "float64"), bo.Input("k", "int64")


def run(y, on_error="raise", **data):
    return bo.Graph([x, k], {"y": y}).run(data, on_error=on_error)["y"]


def spy(seen):
    return bo.numpy_function(lambda batch: seen.extend(batch.tolist()) or batch, "float64")


def test_nested_branches_see_their_own_rows_only():
    small, large, never = [], [], []

    def positive(x):
        return bo.cond(x < 10, spy(small), lambda x: -spy(large)(x), x)

    y = bo.cond(x > 0, positive, lambda x: bo.cond(x < -9, spy(never), bo.abs, x), x)
    assert run(y, x=[1, -2, 30, None, 4]).tolist() == [1, 2, -30, None, 4]
    assert (small, large, never) == ([1, 4], [30], [])


def test_a_null_in_the_other_branch_changes_nothing():
    y = bo.cond(k > 0, lambda: (x, 1), lambda: (0.5, k))
    first, second = run(y, x=[None, None, 2.0], k=[1, 0, None])
    assert (first.tolist(), second.tolist()) == ([None, 0.5, None], [1, 0, None])


def test_a_failing_constant_in_an_untaken_branch_is_harmless():
    y = bo.cond(k > 0, lambda: k, lambda: bo.floor_divide(1, 0))
    assert run(y, k=[1, 2]).tolist() == [1, 2]
    assert run(y, "null", k=[1, 0]).tolist() == [1, None]


def test_switch_refuses_an_index_out_of_range():
    y = bo.switch(k, [bo.negative, bo.square, lambda x: 0], x)
    assert run(y, "null", x=[3] * 5, k=[0, 1, 2, 3, -1]).tolist() == [-3, 9, 0, None, None]
    with pytest.raises(bo.BadRowError, match="index 3 is out of range for 3 branches"):
        run(y, x=[3], k=[3])


def test_each_row_leaves_a_loop_on_its_own():
    def collatz(n, steps):
        return bo.cond(n % 2 == 0, lambda: n // 2, lambda: 3 * n + 1), steps + 1

    _, steps = bo.while_loop(lambda n, _: n != 1, collatz, (k, 0), max_iterations=111)
    assert run(steps, "null", k=[1, 6, 27, None, 54]).tolist() == [0, 8, 111, None, None]
    with pytest.raises(bo.BadRowError, match="max_iterations=111"):
        run(steps, k=[54])


def test_a_loop_may_grow_its_state():
    grown = bo.while_loop(lambda v: v[-1] < x, lambda v: bo.concat([v, v[-1:] * 2]), np.ones(1))
    assert [row.tolist() for row in run(grown, x=[0, 3])] == [[1], [1, 2, 4]]


def test_a_function_that_raises_spoils_its_own_rows_only():
    def invert(batch):
        return np.array([1 / value for value in batch.tolist()])

    y = bo.numpy_function(invert, "float64")(x)
    found = bo.Graph([x], {"y": y, "z": x}).run({"x": [2, 0, 4, None]}, on_error="null")
    assert (found["y"].tolist(), found["z"].tolist()) == (
        [0.5, None, 0.25, None],
        [2, None, 4, None],
    )
    assert ["ZeroDivisionError" in str(text) for text in found["_error"]] == [0, 1, 0, 0]


def test_nulls_can_be_seen_and_filled():
    y = (bo.is_null(x), bo.fill_null(x, -1))
    missing, filled = run(y, x=[np.nan, None, 2])
    assert missing.tolist() == [False, True, False]
    np.testing.assert_array_equal(filled, [np.nan, -1, 2])


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: bo.cond(k, lambda: x, lambda: x), "needs one boolean"),
        (lambda: bo.cond(k > 0, lambda: x, lambda: k), "int64.. and float64"),
        (lambda: bo.cond(k > 0, lambda: x[None], lambda: x), "same types"),
        (lambda: bo.cond(k > 0, lambda: (x, x), lambda: x), "same structure"),
        (lambda: bo.cond(k > 0, x, x), "function or a module"),
        (lambda: bo.while_loop(lambda x: x < 1, lambda x: k, x), "must have one type"),
        (lambda: bo.while_loop(lambda x: x < 1, bo.rows.sum, x), "each row stops on its own"),
        (lambda: run(bo.numpy_function(np.sum, "float64")(x), x=[1, 2]), "rows first"),
    ],
)
def test_mistakes_are_named(build, message):
    with pytest.raises(bo.GraphError, match=message):
        build()


def test_nesting_has_a_limit():
    def chain(depth):
        return bo.cond(k == depth, lambda: depth, lambda: chain(depth - 1)) if depth else 0

    assert run(chain(64), k=[64, 7, 99]).tolist() == [64, 7, 0]
    with pytest.raises(bo.GraphError, match=r"more than 64 deep.*bo\.switch"):
        run(chain(65), k=[1])


@pytest.mark.parametrize("keys", [["NO", "PE", "DE"], [47, -51, 0], [0.5, np.nan, -0.0]])
def test_switch_takes_a_mapping_and_a_default(keys):
    key, x = bo.Input("key", type(keys[0])), bo.Input("x", "int64")
    branches = {keys[0]: lambda x: 12 // x, keys[1]: lambda x: -x}
    feed = {"key": [*keys, None], "x": [4, 0, 0, 1]}
    y = bo.switch(key, branches, x, default=lambda x: x + 100)
    assert bo.Graph([key, x], {"y": y}).run(feed)["y"].tolist() == [3, 0, 100, None]
    found = bo.Graph([key, x], {"y": bo.switch(key, branches, x)}).run(feed, on_error="null")
    assert found["y"].tolist() == [3, 0, None, None]
    assert ["Add a default" in str(text) for text in found["_error"]] == [False, False, True, False]


def test_switch_takes_a_default_after_a_list_and_refuses_keys_of_another_dtype():
    i = bo.Input("i", "int8")
    y = bo.switch(i, [lambda: 10, lambda: 20], default=lambda: 0)
    assert bo.Graph([i], {"y": y}).run({"i": [-1, 0, 1, 2]})["y"].tolist() == [0, 10, 20, 0]
    with pytest.raises(bo.GraphError, match="each key must be one int8"):
        bo.switch(i, {"NO": lambda: 1})


def test_the_driver_decides_a_switch_on_the_commonest_key():
    key = bo.Input("key", "string")
    y = bo.switch(bo.rows.vocabulary(key, 1)[0], {"a": lambda: 1, "b": bo.rows.count})
    assert bo.Graph([key], {"y": y}).run({"key": ["b", "a", "b"]})["y"].tolist() == [3, 3, 3]
    with pytest.raises(bo.BadRowError, match="Add a default"):
        bo.Graph([key], {"y": y}).run({"key": ["c"]})
