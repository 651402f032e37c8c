import numpy as np
import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from bigops.core.interpreter import Batch
from bigops.core.types import TensorType
from bigops.data.arrow import Reader, to_arrow

MATRIX = TensorType("int64", (None, None))
LISTS = pa.list_(pa.list_(pa.int64()))


def sometimes_null(values):
    return st.one_of(values, values, values, st.none())


ROWS = sometimes_null(
    st.lists(
        sometimes_null(st.lists(sometimes_null(st.integers(-(2**63), 2**63 - 1)), max_size=2)),
        max_size=2,
    )
)


def is_bad(row):
    return row is not None and (
        any(inner is None or None in inner for inner in row) or len(set(map(len, row))) > 1
    )


@given(st.lists(ROWS, min_size=1, max_size=12), st.integers(0, 3))
def test_a_slice_of_nested_lists_comes_back_whole_but_for_its_bad_rows(rows, skip):
    array = pa.array([[[7]]] * skip + rows, LISTS)[skip:]
    batch = Batch.of(len(rows), "null")
    column = Reader("m", MATRIX)(array, batch)
    assert sorted(batch.errors) == [i for i, row in enumerate(rows) if is_bad(row)]
    wanted = [None if is_bad(row) else row for row in rows]
    assert to_arrow(column, MATRIX, len(rows), LISTS).to_pylist() == wanted


def test_a_null_row_may_own_values():
    mask = pa.array([False, True, False])
    array = pa.ListArray.from_arrays([0, 2, 4, 6], pa.array([1, 2, None, 0, 5, 6]), mask=mask)
    like = TensorType("int64", (2,))
    column = Reader("v", like)(array, Batch(3))
    assert to_arrow(column, like, 3, array.type).to_pylist() == [[1, 2], None, [5, 6]]


def test_clean_arrays_are_not_copied():
    data, like = np.arange(6, dtype=np.float32), TensorType("float32", (3,))
    array = pa.ListArray.from_arrays([0, 3, 6], data)
    column = Reader("v", like)(array, Batch(2))
    assert np.shares_memory(column, data)
    assert np.shares_memory(to_arrow(column, like, 2, array.type).values.to_numpy(), data)


def test_packed_rows_of_the_wrong_length_are_bad():
    like, batch = TensorType("int16", (2,)), Batch.of(3, "null")
    column = Reader("p", like, like)(pa.array([b"\1\0\2", b"\1\0\2\0", None]), batch)
    assert to_arrow(column, like, 3, pa.list_(pa.int16())).to_pylist() == [None, [1, 2], None]
    assert batch.errors == {0: "Column 'p': expected shape [2], found 3 bytes of packed int16."}
