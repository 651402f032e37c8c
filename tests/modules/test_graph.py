import pickle
import random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import bigops as bo
from bigops import T
from bigops.core.interpreter import without_bad_rows
from bigops.data.rows import to_array
from bigops.runtime.driver import needs_dataset
from bigops.runtime.memory import MemoryDataset
from tests.random_graphs import as_cells, assert_same, random_case, reference

x = bo.Input("x", "float32", (2,))
DOUBLE = bo.Graph([x], {"y": 2 * x, "same": x}, layers={"total": bo.sum(x)})


@settings(max_examples=60)
@given(st.integers(0, 2**32))
def test_a_row_gets_what_the_unoptimised_graph_gives_it_alone(seed):
    graph, data = random_case(random.Random(seed), rows=6)
    found = pickle.loads(pickle.dumps(graph)).run(data, on_error="null")
    for name, column in list(reference(graph, data).items())[:-1]:
        assert_same(as_cells(found[name]), column, name)
    for row in range(0 if needs_dataset(graph._signature) else 6):
        alone = MemoryDataset({name: [column[row]] for name, column in data.items()}, 1, "null")
        results, batch = alone.run(graph._function)
        # Simplifying may drop an input or a failing node that no result needs.
        for name, column in zip(graph.outputs, without_bad_rows(results, batch), strict=True):
            if not batch.errors:
                wanted = as_cells(to_array(column, graph.outputs[name].type, 1, ()))
                assert_same(as_cells(found[name])[row : row + 1], wanted, name)


def test_results_are_fresh_arrays():
    given = np.ones((3, 2), "float32")
    for result in DOUBLE.run({"x": given}).values():
        result += 1
    assert given.tolist() == [[1, 1]] * 3


def test_outputs_pick_rename_and_reach_inner_layers():
    assert DOUBLE.run({"x": [[1, 2]]}, {"total": "t"}) == {"t": [3]}
    with pytest.raises(bo.GraphError, match=r"no output 'z'.*\['y', 'same'\]"):
        DOUBLE.select(["z"])


def test_graphs_nest_and_run_as_modules():
    v = bo.Input("v", "float32", (None,))
    outer = bo.Graph([v], {"z": DOUBLE(v)["y"] + 1})
    found = outer.run({"v": [[1, 2], [1, 2, 3]]}, on_error="null")
    assert found["z"].tolist() == [[3, 5], [None, None]]
    assert "expected shape [2], found [3]" in found["_error"][1]
    assert DOUBLE.forward([1, 2]) == T(y=[2, 4], same=[1, 2])


def test_rows_may_be_masked_flat_or_absent():
    masked = np.ma.masked_array(np.ones((3, 2)), [[0, 0], [1, 1], [0, 1]])
    found = DOUBLE.run({"x": masked}, on_error="null")
    assert as_cells(found["y"]) == [[2, 2], None, None]
    assert [message is None for message in found["_error"]] == [True, True, False]
    assert DOUBLE.run({"x": []})["y"].shape == (0, 2)
    m = bo.Input("m", "int8", (2, 2))
    assert bo.Graph([m], {"y": m[1]}).run({"m": [[1, 2, 3, 4]]})["y"].tolist() == [[3, 4]]


def test_a_list_keeps_large_integers_beside_floats():
    k = bo.Input("k", "int64")
    found = bo.Graph([k], {"k": k}).run({"k": [2**53 + 1, 2.0, 2.5]}, on_error="null")
    assert found["k"].tolist() == [2**53 + 1, 2, None]


def test_a_long_chain_needs_no_recursion():
    y = x
    for _ in range(3000):
        y = y + 1
    graph = pickle.loads(pickle.dumps(bo.Graph([x], {"y": y})))
    assert graph.run({"x": [[0, 1]]})["y"].tolist() == [[3000, 3001]]


@pytest.mark.parametrize(
    ("act", "message"),
    [
        (lambda: bo.Graph([], {"y": x}), r"Input\('x'.*not among the inputs"),
        (lambda: bo.Graph([x, x], {"y": x}), "repeat"),
        (lambda: bo.Graph([x], x), "dictionary by name"),
        (lambda: DOUBLE.run({"X": [[1, 2]]}), r"needs the inputs \['x'\]"),
        (lambda: DOUBLE.run({"x": [["a", "b"]]}), "holds string"),
        (lambda: DOUBLE.run({"x": []}, on_error="skip"), "raise, null"),
        (lambda: bo.Input("x", "complex64"), "Unsupported tensor type complex64"),
    ],
)
def test_mistakes_are_named(act, message):
    with pytest.raises(bo.GraphError, match=message):
        act()
