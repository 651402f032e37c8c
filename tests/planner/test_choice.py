import random
import subprocess
import sys

import numpy as np
import pytest

import bigops as bo
from bigops.core.columns import pieces
from bigops.primitives.trees.ensemble import tree_ensemble
from bigops.spark.engines.cluster import Cluster
from tests.planner.helpers import (
    LARGE,
    columns_of,
    engines,
    in_python,
    large_network,
    places,
    plan_of,
)
from tests.primitives.forests import full_forest

a, x = bo.Input("a", "float32"), bo.Input("x", "float32", (8,))
ROWS = np.random.default_rng(1).normal(size=(50, 8)).astype("float32")


def crossing(plan):
    (stage,) = (stage for stage in plan.stages if stage.in_python)
    return stage.operands


def test_the_planner_needs_no_spark():
    code = "import sys, bigops.planner.choice; assert 'pyspark' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(
    ("y", "wanted"),
    [
        (a * 2 + 1, "catalyst"),
        (bo.softmax(x @ np.ones((8, 4), "float32")), "jvm"),
        (bo.lookup(a, np.arange(5000, dtype="float32"), np.arange(5000), -1), "jvm"),
    ],
    ids=["scalars", "a small network", "a lookup"],
)
def test_light_graphs_stay_inside_the_query(y, wanted):
    assert engines(plan_of(bo.Graph([a, x], {"y": y}))) == [wanted]


def test_a_large_network_goes_to_python():
    assert plan_of(bo.Graph([x], {"y": large_network(x)})).in_python


@pytest.mark.parametrize(("depth", "in_python"), [(7, False), (12, True)])
def test_a_large_forest_gets_batches_in_the_jvm_or_else_in_python(depth, in_python):
    forest = full_forest(np.random.default_rng(0), 100, depth, features=8)
    graph = bo.Graph([x], {"y": tree_ensemble(x, **forest)})
    assert [stage.engine.batches for stage in plan_of(graph).stages] == [True]
    assert plan_of(graph, Cluster(batches=False)).in_python == in_python


@pytest.mark.parametrize("engine", ["catalyst", "jvm", "arrow", "pandas"])
def test_an_engine_that_is_asked_for_runs_everything(engine):
    assert engines(plan_of(bo.Graph([a], {"y": a + 1, "z": -a}), engine=engine)) == [engine]


@pytest.mark.parametrize("engine", ["catalyst", "jvm"])
def test_an_engine_names_what_it_cannot_express(engine):
    with pytest.raises(bo.GraphError, match=r"cannot express numpy_function.*auto"):
        plan_of(bo.Graph([a], {"y": in_python(a + 1)}), engine=engine)


def test_without_the_jvm_auto_falls_back_and_says_why():
    graph = bo.Graph([x], {"y": bo.argmin(x)})
    cluster = Cluster(no_jvm="it has no compiler", arrow_udf=False)
    (stage,) = plan_of(graph, cluster).stages
    assert stage.engine.name == "pandas" and "it has no compiler" in stage.reason
    with pytest.raises(bo.GraphError, match="it has no compiler"):
        plan_of(graph, cluster, engine="jvm")


def test_without_the_jvm_sql_still_takes_the_outputs_that_it_can():
    wide = bo.Input("wide", "float32", (500,))
    graph = bo.Graph([a, wide], {"cheap": wide[0] + 1, "dear": in_python(a)})
    plan = plan_of(graph, Cluster(no_jvm="it has no compiler"))
    assert engines(plan) == ["catalyst", "arrow"] and crossing(plan) == (0,)


def test_without_the_jvm_sql_takes_lookups_and_small_forests_only():
    word, rng = bo.Input("word", "string"), np.random.default_rng(0)
    columns = [bo.Input(f"c{i}", "float32") for i in range(10)]

    def forest(trees, depth):
        scores = tree_ensemble(bo.stack(columns), **full_forest(rng, trees, depth, 10))
        return bo.Graph(columns, {"y": scores[0]})

    def lookup(size):
        return bo.Graph([word], {"y": bo.lookup(word, list(map(str, range(size))), range(size), 0)})

    for small, large in ((forest(10, 3), forest(200, 6)), (lookup(5000), lookup(200_000))):
        assert engines(plan_of(small)) == ["jvm"]
        assert engines(plan_of(small, Cluster(no_jvm="it takes no jars"))) == ["catalyst"]
        assert engines(plan_of(large, Cluster(no_jvm="it takes no jars"))) == ["arrow"]


def test_only_what_python_needs_crosses():
    wide = bo.Input("wide", "float32", (500,))
    graph = bo.Graph([wide, a], {"y": in_python(bo.sum(wide * wide)), "z": a + wide[0]})
    plan = plan_of(graph)
    assert places(plan) == ["inside", "python"]
    assert [plan.columns[i].wanted.shape for i in crossing(plan)] == [()]


def test_a_long_array_crosses_as_bytes():
    wide = bo.Input("wide", "float32", (500,))
    plan = plan_of(bo.Graph([wide], {"y": bo.sum(in_python(wide))}))
    assert [bool(plan.columns[i].packed) for i in crossing(plan)] == [True]


def test_only_the_rows_of_a_heavy_branch_cross():
    wide = bo.Input("wide", "float32", (512,))
    y = bo.cond(wide[0] > 1, lambda: large_network(wide[:8] + wide[-8:]), lambda: bo.sum(wide))
    plan = plan_of(bo.Graph([wide], {"y": y}))
    assert places(plan) == ["inside", "python", "inside"]
    rows = np.tile(ROWS, 64)
    columns, heavy = columns_of(plan, rows), rows[:, 0] > 1
    for i in crossing(plan):
        held = np.concatenate([held for held, _ in pieces(columns[i], len(rows))])
        assert sorted(held) == np.flatnonzero(heavy).tolist()
    wanted = np.where(heavy, (np.tanh(2 * ROWS @ LARGE[0]) @ LARGE[1]).sum(1), rows.sum(1))
    np.testing.assert_allclose(dense(columns[plan.results[0]], len(rows)), wanted, 1e-3, 1e-3)


def dense(column, size):
    found = np.full(size, np.nan)
    for rows, data in pieces(column, size):
        found[rows] = data
    return found


@pytest.mark.parametrize("seed", range(40))
def test_the_stages_of_any_mixture_compute_the_graph(seed):
    rng, wide = random.Random(seed), bo.Input("wide", "float32", (512,))
    pool = [a, wide[0], bo.max(wide)]

    def value(depth):
        if not depth:
            return rng.choice(pool)

        def inner():
            return value(depth - 1)

        def branch():
            kept = list(pool)
            result = inner()
            pool[:] = kept
            return result

        made = rng.choice(
            [
                lambda: inner() + inner(),
                lambda: in_python(inner()),
                lambda: bo.sum(in_python(wide * inner())),
                lambda: bo.cond(inner() > 0, branch, branch),
                lambda: bo.cond(a > 0, lambda: in_python(branch()), branch),
            ]
        )()
        pool.append(made)
        return made

    graph = bo.Graph([a, wide], {f"y{i}": value(rng.randrange(4)) for i in range(3)})
    plan, rows = plan_of(graph), {"a": ROWS[:, 1], "wide": np.tile(ROWS, 64)}
    columns = columns_of(plan, *rows.values())
    assert sum(stage.in_python for stage in plan.stages) <= 1
    for place, wanted in zip(plan.results, graph.run(rows).values(), strict=True):
        np.testing.assert_allclose(dense(columns[place], len(ROWS)), wanted, 1e-3, 1e-2)
