import numpy as np
import pytest

import bigops as bo
from bigops import T, ops

X = np.array([[3, 1, 4, 8], [5, 9, 2, 6]], np.float32)
A, B = [[3, 8], [9, 6]], [[2, 6], [7, 4]]


def pair_max(x):
    return bo.max(x.reshape(2, -1, 2), -1)


def pair_mean(x):
    return bo.mean(x.reshape(2, -1, 2), -1)


def pooling(function="equal", offset=None, **options):
    return ops.Condition(pair_max, pair_mean, function, offset, **options)


CASES = [
    ("equal", [[3]], (0, 0), A),
    ("equal", [[3, 1, 7]], (0, 0), B),
    ("equal", [[9, 2]], (1, 1), A),
    ("greater", [[3], [1]], (0, 2), A),
    ("greater", [[3], [2]], (0, 2), B),
    ("less", [[5, 9], [3, 7]], (0, 2), A),
    ("less", [[np.nan]], (0, 0), B),
    ("equal", 3, None, A),
]


@pytest.mark.parametrize(("function", "compare", "offset", "expected"), CASES)
def test_all_of_the_window_decides(function, compare, offset, expected):
    assert pooling(function, offset).forward(T(X, compare)).tolist() == expected


@pytest.mark.parametrize(("function", "compare", "offset", "expected"), CASES[:-1])
def test_sizes_known_only_at_run_time(function, compare, offset, expected):
    x, c = (bo.Input(name, "float32", (None, None)) for name in "xc")
    graph = bo.Graph([x, c], {"y": pooling(function, offset)(x, c)})
    assert graph.run({"x": [X], "c": [compare]})["y"].tolist() == [expected]


def test_conditions_stack_and_nest():
    scale = ops.Condition(lambda x: x * 5, lambda x: x * 10, "equal", (1, 0))
    assert scale.forward(T(pooling().forward(T(X, [[3]])), [[9, 6]])).tolist() == [
        [15, 40],
        [45, 30],
    ]
    nested = ops.Condition(lambda x: scale(pair_max(x), [[9, 7]]), pair_mean)
    assert nested.forward(T(X, [[3]])).tolist() == [[30, 80], [90, 60]]


def test_each_row_has_its_own_compare_tensor_and_a_window_outside_is_a_bad_row():
    x, c = bo.Input("x", "float32", (2, None)), bo.Input("c", "float32", (None, None))
    graph = bo.Graph([x, c], {"y": pooling(offset=(0, 2))(x, c)})
    rows = {"x": [X] * 4, "c": [[[4]], [[4, 8, 0]], [[4, 7]], None]}
    found = graph.run(rows, on_error="null")
    assert found["y"][[0, 2]].tolist() == [A, B]
    assert found["y"].mask[[1, 3]].all()
    assert [message is not None for message in found["_error"]] == [False, True, False, False]
    assert "does not fit" in found["_error"][1]


def test_a_short_ragged_input_is_not_broadcast_against_the_window():
    x = bo.Input("x", "int64", (None,))
    graph = bo.Graph([x], {"y": ops.Condition(bo.abs, bo.negative)(x, [7, 7])})
    with pytest.raises(bo.BadRowError, match="does not fit"):
        graph.run({"x": [[7]]})


@pytest.mark.parametrize(
    ("padding", "widths"), [(1, 1), ((0, 2), [(0, 0), (2, 2)]), ([(1, 0), 2], [(1, 0), (2, 2)])]
)
def test_output_padding_is_a_border_of_zeros(padding, widths):
    found = pooling(output_padding=padding).forward(T(X, [[3]]))
    np.testing.assert_array_equal(found, np.pad(A, widths))


@pytest.mark.parametrize(
    ("module", "compare", "message"),
    [
        (pooling(), np.ones((1, 5), "f4"), r"Condition: .*\[1, 5\].*does not fit"),
        (pooling(offset=(0, 2)), np.ones((1, 3), "f4"), r"\[1, 3\] at offset \[0, 2\]"),
        (pooling(), np.ones((1, 1, 1), "f4"), "does not fit"),
        (
            ops.Condition(pair_max, lambda x: bo.max(x, 1, keepdims=True)),
            [[3]],
            r"same types.*\[2, 1\].*\[2, 2\]",
        ),
        (pooling(offset=(0,)), [[3]], "one entry for each axis"),
        (pooling(offset=(0, -1)), [[3]], "integers from 0"),
        (pooling(output_padding=(1,)), [[3]], "for each axis"),
        (pooling(), np.ones((1, 1), "f8"), "float32 and float64"),
    ],
)
def test_mistakes_fail_when_the_graph_is_built(module, compare, message):
    with pytest.raises(bo.GraphError, match=message):
        module(bo.Input("x", "float32", (2, 4)), compare)


def test_a_name_used_in_a_branch_and_outside_it_is_refused():
    outer, inner = (bo.Input("x", "float32", (2, 4)) for _ in range(2))
    y = ops.Condition(lambda x: x + inner, bo.abs)(outer, [[3]])
    with pytest.raises(bo.GraphError, match="repeat"):
        bo.Graph([outer, inner], {"y": y})
    with pytest.raises(bo.GraphError, match="not among the inputs"):
        bo.Graph([outer], {"y": y})


def test_an_unknown_function_lists_the_known_ones():
    with pytest.raises(bo.GraphError, match="equal, greater, less"):
        pooling("bigger")
