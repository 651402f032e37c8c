import pytest

import bigops as bo


def test_only_an_imputer_that_a_null_can_reach_warns(recwarn):
    x = bo.Input("x", "float64")

    def imputed(value):
        graph = bo.Graph([x], {"y": bo.where(bo.isnan(value), 7.0, value)})
        return graph.run({"x": [1.0, None]})["y"].tolist()

    assert imputed(bo.fill_null(x * 2, 0.0)) == [2, 0] and not recwarn
    with pytest.warns(UserWarning, match='Pass missing="nan"'):
        assert imputed(x * 2) == [2, None]
    with pytest.warns(UserWarning, match='Pass missing="nan"'):
        assert imputed(bo.fill_null(x * 2, x)) == [2, None]
