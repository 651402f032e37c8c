import numpy as np
import pytest

import bigops as bo
from tests.spark.helpers import cells, configured, counted_jobs, frame

VALUES = [1.0, 2.0, None, 9.0, 4.0]
KNOWN = np.array([1.0, 2.0, 9.0, 4.0])
x = bo.Input("x", "float64")


def explode(batch):
    raise AssertionError("the branch not taken ran")


@pytest.mark.parametrize("engine", ["auto", "arrow"])
def test_reductions_share_a_pass_and_the_other_branch_costs_none(spark, engine):
    never = bo.numpy_function(explode, "float64")
    y = bo.cond(
        bo.rows.max(x) - bo.rows.min(x) > bo.cast(bo.rows.count(), "float64"),
        lambda: (x - bo.rows.mean(x)) / bo.rows.std(x),
        lambda: bo.rows.sum(never(x)),
    )
    graph, df = bo.Graph([x], {"y": y}), frame(spark, "x double", VALUES, partitions=7)
    with configured(spark, {"spark.sql.adaptive.enabled": False}), counted_jobs(spark) as jobs:
        result = graph.transform(df, engine=engine)
    assert len(jobs) == 2
    found = cells(result, "y")
    assert found.pop(2) is None
    np.testing.assert_allclose(found, (KNOWN - KNOWN.mean()) / KNOWN.std())


def test_rows_inside_a_per_row_branch_still_span_all_rows(spark):
    def high():
        return bo.cond(bo.rows.any(x > 5), lambda: bo.rows.sum(x), lambda: x)

    graph = bo.Graph([x], {"y": bo.cond(x > 3, high, lambda: x)})
    assert cells(graph.transform(frame(spark, "x double", VALUES)), "y") == [1, 2, None, 16, 16]


def test_a_frozen_graph_keeps_the_values_of_its_data(spark):
    v = bo.Input("v", "float32", (2,))
    df = frame(spark, "v array<float>", [[1.0, 10.0], None, [3.0, 30.0]], partitions=2)
    frozen = bo.Graph([v], {"y": v - bo.rows.mean(v)}).freeze(df)
    assert frozen.run({"v": [[0, 0]]})["y"].tolist() == [[-2, -20]]
    with counted_jobs(spark) as jobs:
        frozen.transform(df)
    assert not jobs


@pytest.mark.parametrize("engine", ["catalyst", "jvm", "arrow"])
def test_a_bad_row_in_a_pass_raises_on_the_driver_or_is_skipped(spark, engine):
    k = bo.Input("k", "int64")
    graph, df = bo.Graph([k], {"y": bo.rows.sum(12 // k)}), frame(spark, "k long", [3, 0, 4])
    with pytest.raises(bo.BadRowError, match="divided by zero"):
        graph.transform(df, engine=engine)
    assert cells(graph.transform(df, engine=engine, on_error="null"), "y") == [7, 7, 7]


def test_a_frozen_z_score_is_zero_without_spread_and_stays_a_layer(spark):
    k = bo.Input("k", "int64")
    z = bo.rows.standardize(x, by=k, default=-9)
    df = frame(spark, "k long, x double", [1, 1, 2], [10.0, 30.0, 7.0])
    frozen = bo.Graph([k, x], {"y": 2 * z}, layers={"z": z}).freeze(df)
    found = frozen.run({"k": [1, 2, 3], "x": [40, 5000, 1]}, ["y", "z"])
    assert (found["z"].tolist(), found["y"].tolist()) == ([2, 0, -9], [4, 0, -18])


def test_a_frozen_gate_looks_at_new_rows(spark):
    gate = bo.Graph([x], {"y": bo.check(x, bo.rows.mean(x) < 5, "Too large.")})
    with pytest.raises(bo.BadRowError, match="Too large"):
        gate.freeze(frame(spark, "x double", VALUES)).run({"x": [9]})
