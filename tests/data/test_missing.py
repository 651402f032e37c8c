import pyarrow as pa
import pytest

import bigops as bo


@pytest.mark.parametrize(
    ("own", "asked", "wanted"),
    [("null", None, None), ("nan", None, 7), ("null", "nan", 7), ("nan", "null", None)],
)
def test_a_call_may_override_the_graphs_rule_for_nulls(own, asked, wanted):
    x = bo.Input("x", "float64")
    graph = bo.Graph([x], {"y": bo.where(bo.isnan(x), 7.0, x)}, missing=own)
    assert graph.run({"x": [1.0, None]}, missing=asked)["y"].tolist() == [1, wanted]


def test_a_graph_has_one_of_two_rules():
    x = bo.Input("x", "float64")
    with pytest.raises(bo.GraphError, match="missing"):
        bo.Graph([x], {"y": x}, missing=None)


def test_an_arrow_table_and_records_have_their_nulls():
    x = bo.Input("x", "float64")
    for rows in pa.table({"x": [None, 4.0]}), [{}, {"x": 4.0}]:
        assert bo.Graph([x], {"y": x / 2}).run(rows)["y"].tolist() == [None, 2]
