"""What a freeze fixes, what it leaves live, and what it refuses."""

import numpy as np
import pytest

import bigops as bo
from bigops.runtime.driver import needs_dataset
from tests.functional.test_rows import freeze, key, x

OLD = {"x": np.arange(1000.0), "key": ["a"] * 1000}
FAR = {"x": np.arange(1000.0) + 900, "key": ["a"] * 1000}


def drifted():
    return bo.rows.drift(x, bo.rows.baseline(x)) > 0.25


def gated(condition):
    return bo.check(x - bo.rows.mean(x), condition, "Moved.")


@pytest.mark.parametrize(
    "build",
    [
        lambda: gated(~drifted()),
        lambda: gated(bo.rows.max(x) < 1000),
        lambda: gated(bo.rows.mean(x - bo.rows.mean(x)) < 100),
        lambda: bo.cond(x >= 0, lambda: gated(bo.rows.max(x) < 1000), lambda: x),
        lambda: bo.cond(bo.rows.min(x) < 5, lambda: gated(bo.rows.max(x) < 1000), lambda: x),
    ],
    ids=["drift", "bound", "shift", "in a row's branch", "in the dataset's branch"],
)
def test_a_plain_freeze_fixes_the_features_and_leaves_a_gate_live(build):
    fitted = freeze(bo.Graph([x], {"y": build()}), OLD)
    assert fitted.run({"x": OLD["x"][1:]})["y"][0] == 1 - 499.5
    with pytest.raises(bo.BadRowError, match="Moved"):
        freeze(fitted, FAR).run(FAR)


@pytest.mark.parametrize("only", [None, "y"])
def test_a_branch_on_drift_is_decided_for_the_rows_that_are_scored(only):
    fitted = freeze(bo.Graph([x], {"y": bo.cond(drifted(), lambda: -1.0, lambda: x)}), OLD, only)
    assert [fitted.run(rows)["y"][3] for rows in (OLD, FAR)] == [3, -1]


def test_a_gate_that_could_mean_two_things_is_refused_until_its_reference_is_fixed():
    before, now = bo.rows.mean(x), bo.rows.mean(x)
    graph = bo.Graph([x], {"y": bo.check(x, now - before < 1, "Moved.")})
    with pytest.raises(bo.GraphError, match="which is the reference"):
        freeze(graph, OLD)
    with pytest.raises(bo.BadRowError, match="Moved"):
        freeze(freeze(graph, OLD, before), OLD).run(FAR)
    with pytest.raises(bo.GraphError, match="would switch the check off"):
        freeze(bo.Graph([x], {"y": bo.check(x - now, now < 600, "Moved.")}), OLD)


@pytest.mark.parametrize(
    "build",
    [
        lambda: bo.cond(drifted(), lambda: x, lambda: x - bo.rows.mean(x)),
        lambda: bo.rows.mean(x, by=bo.check(key, ~drifted(), "Moved.")),
    ],
)
def test_a_value_that_cannot_be_fixed_without_its_gate_is_refused(build):
    with pytest.raises(bo.GraphError, match="cannot be fixed"):
        freeze(bo.Graph([key, x], {"y": build()}), OLD)


def test_checks_of_a_statistic_or_of_each_row_are_no_gates():
    edges = bo.stack([bo.rows.min(x), bo.rows.max(x)])
    outputs = {
        "edges": edges,
        "counts": bo.rows.histogram(x, edges),
        "known": bo.lookup(key, bo.rows.vocabulary(key), [7], 0),
        "bounded": bo.check(x, x <= bo.rows.max(x), "Too large."),
    }
    assert not needs_dataset(freeze(bo.Graph([key, x], outputs), OLD)._signature)
    with pytest.raises(bo.BadRowError, match="fewer values than keys"):
        freeze(bo.Graph([key, x], outputs), {"key": ["a", "b"], "x": [1, 2]})
