import numpy as np

import bigops as bo
from bigops.analysis.origins import categories


def code(x, *keys):
    return bo.lookup(x, list(keys), np.ones(len(keys)), 0.0)


def unseen(inputs, y, columns, rows):
    found = categories(bo.Graph(inputs, {"y": y})._function, columns)
    flags = bo.Graph(inputs, {"y": y, **{str(n): c.unseen for n, c in found.items()}}).run(rows)
    return {n: flags[str(n)].tolist() for n in found}


def test_a_column_is_followed_through_what_moves_or_fills_it():
    x, s = bo.Input("x", "int64", (3,)), bo.Input("s", "string")
    y = bo.sum(code(bo.concat([x[2:], x[:1]]), 1, 2)) + code(bo.fill_null(s, "a"), "a")
    columns = {x: np.arange(3), s: np.array(3)}
    found = unseen([x, s], y, columns, {"x": [[1, 9, 9], [9, 9, 2]], "s": [None, "b"]})
    assert found == {0: [False, True], 2: [True, False], 3: [False, True]}


def test_a_value_that_any_list_has_is_known():
    s = bo.Input("s", "string")
    found = unseen([s], code(s, "a") + code(s, "b"), {s: np.array(0)}, {"s": ["a", "b", "c"]})
    assert found == {0: [False, False, True]}


def test_what_is_made_of_two_columns_is_no_category():
    a, b = bo.Input("a", "int64"), bo.Input("b", "int64")
    columns = {a: np.array(0), b: np.array(1)}
    assert unseen([a, b], code(a + b, 1), columns, {"a": [1], "b": [1]}) == {}
