import itertools

import pytest

import bigops as bo
from tests.spark.helpers import cells, frame


def sliced(text, start, length):
    """Python's answer, or the kind of fault."""
    if None in (text, start, length):
        return None, None
    if min(start, length) < 0:
        return None, f"cannot be {start if start < 0 else length}."
    try:
        return text.encode()[start : start + length].decode(), None
    except UnicodeDecodeError:
        return None, "cuts a character"


def test_substring_is_a_slice_of_bytes(spark):
    bounds = [0, 1, 2, 3, -2, 2**63 - 1, None]
    rows = list(itertools.product(["", "abc", "aé€b", None], bounds, bounds))
    x, start, length = map(bo.Input, ["x", "start", "length"], ["string", "int64", "int64"])
    graph = bo.Graph([x, start, length], {"y": bo.substring(x, start, length)})
    df = frame(spark, "x string, start long, length long", *zip(*rows, strict=True))
    found = cells(graph.transform(df, engine="catalyst", on_error="null"), "y", "_error")
    for row, part, error in zip(rows, *found, strict=True):
        wanted, fault = sliced(*row)
        assert part == wanted and (fault in error if fault else error is None), row


def test_join_text_keeps_the_delimiter_as_text(spark):
    ids, flags = bo.Input("ids", "int32", (None,)), bo.Input("flags", "bool", (None,))
    graph = bo.Graph([ids, flags], {"a": bo.join_text(ids, "{0}'"), "b": bo.join_text(flags)})
    df = frame(spark, "ids array<int>, flags array<boolean>", [[1, -20], []], [[True, False], None])
    found = cells(graph.transform(df, engine="catalyst"), "a", "b")
    assert found == [["1{0}'-20", ""], ["true,false", None]]
    with pytest.raises(bo.GraphError, match="floats as text"):
        bo.Graph([ids], {"a": bo.join_text(ids / 2)}).transform(df, engine="catalyst")
