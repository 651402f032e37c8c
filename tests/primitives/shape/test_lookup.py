import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import bigops as bo
from bigops.primitives.shape.lookup import KeyIndex, position_in

ITEMS = {
    "O": st.sampled_from(["", "a", "a\0", "a\0b", "A", "é", "nan", "None", "1", "2020-01-01"]),
    "float32": st.sampled_from([0.0, -0.0, np.nan, -np.nan, np.inf, 1.5, 1e-45]),
    "int8": st.sampled_from([-128, -1, 0, 1, 127]),
    "int64": st.sampled_from([-(2**63), 0, 1, 2, 2**53, 2**53 + 1]),
    "uint64": st.sampled_from([0, 2**63, 2**64 - 2, 2**64 - 1]),
}


@pytest.mark.parametrize("dtype", ITEMS)
@settings(max_examples=40, derandomize=True, deadline=None)
@given(data=st.data())
def test_an_element_finds_the_last_key_that_equals_it(dtype, data):
    keys, x = (np.array(data.draw(st.lists(ITEMS[dtype], max_size=8)), dtype) for _ in range(2))
    matches = ([i for i, k in enumerate(keys) if k == v or (k != k and v != v)] for v in x)
    expected = [max(places, default=len(keys)) for places in matches]
    assert KeyIndex(keys=keys).find(x).tolist() == expected


def test_the_keys_are_hashed_once_for_rows_of_all_lengths():
    hashed = []

    class Word(str):
        def __hash__(self):
            hashed.append(self)
            return super().__hash__()

    keys = np.array([Word(f"w{i}") for i in range(100)], object)
    x = bo.Input("x", "string", (None,))
    graph = bo.Graph([x], {"y": bo.sum(position_in(x, keys=keys))})
    rows = [[f"w{i}" for i in range(length)] for length in range(1, 50)]
    for _ in range(5):
        assert graph.run({"x": rows})["y"].tolist() == [n * (n + 1) // 2 for n in range(49)]
    assert 0 < len(hashed) < 5 * len(keys)
