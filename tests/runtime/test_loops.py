"""Loops whose condition depends on ``bo.rows`` values only, which the driver runs."""

import numpy as np
import pytest

import bigops as bo
from bigops import T, ops
from bigops.runtime.loops import MOST_CHAINED
from bigops.runtime.memory import MemoryDataset

rng = np.random.default_rng(3)
POINTS = np.concatenate([rng.normal(centre, 1.3, (40, 2)) for centre in (-2, 0, 3)])
START = POINTS[:3]


def numpy_kmeans():
    centres, iterations = START, 0
    while True:
        labels = np.linalg.norm(POINTS[:, None] - centres, axis=2).argmin(1)
        moved = np.array([POINTS[labels == k].mean(0) for k in range(3)])
        iterations += 1
        if np.abs(moved - centres).max() < 1e-9:
            return moved, labels, iterations
        centres = moved


def kmeans(condition_reads_rows):
    x = bo.Input("x", "float64", (2,))

    def nearest(centres):
        return bo.argmin(bo.sum(bo.square(x - centres), 1))

    def step(centres, _):
        member = bo.one_hot(nearest(centres), 3, "float64")[:, None]
        return bo.rows.sum(member * x) / bo.rows.sum(member), centres

    def going(centres, before):
        if condition_reads_rows:
            return bo.rows.any(nearest(centres) != nearest(before))
        return bo.max(abs(centres - before)) >= 1e-9

    centres, _ = ops.While(going, step)(T(START, START[::-1]))
    return bo.Graph([x], {"label": nearest(centres), "centres": centres})


def record_passes(monkeypatch, dataset, observe):
    seen, aggregate = [], dataset.aggregate

    def recording(self, function, aggregator):
        seen.append(observe(self, function))
        return aggregate(self, function, aggregator)

    monkeypatch.setattr(dataset, "aggregate", recording)
    return seen


@pytest.fixture
def sizes(monkeypatch):
    """The number of nodes of each pass over rows in memory."""
    return record_passes(monkeypatch, MemoryDataset, lambda _, f: len(list(f.walk())))


@pytest.mark.parametrize("condition_reads_rows", [False, True])
def test_kmeans_takes_one_pass_for_each_iteration(sizes, condition_reads_rows):
    centres, labels, iterations = numpy_kmeans()
    found = kmeans(condition_reads_rows).run({"x": POINTS})
    np.testing.assert_allclose(found["centres"][0], centres)
    np.testing.assert_array_equal(found["label"], labels)
    assert len(sizes) == iterations > 4
    assert max(sizes) == sizes[0]


def test_kmeans_on_spark_caches_its_input_and_releases_it(spark, monkeypatch):
    from bigops.spark.reduce.dataset import SparkDataset

    def observe(dataset, function):
        plan = dataset.df._jdf.queryExecution().analyzed().toString()
        return dataset.df.is_cached, plan, len(function.nodes)

    passes = record_passes(monkeypatch, SparkDataset, observe)
    centres, labels, iterations = numpy_kmeans()
    df = spark.createDataFrame(list(enumerate(POINTS.tolist())), "id int, x array<double>")
    held = spark.sparkContext._jsc.getPersistentRDDs
    before = set(held())
    result = kmeans(condition_reads_rows=True).transform(df)
    assert set(held()) <= before
    assert not df.is_cached
    rows = sorted(result.collect())
    np.testing.assert_allclose(rows[0].centres, centres)
    assert [row.label for row in rows] == labels.tolist()
    assert len(passes) == iterations
    assert {(True, *passes[0][1:])} >= {*passes[:-1]}
    assert passes[-1][2] <= passes[0][2]


def shrinking(limit=10_000):
    """Each row's state depends on its last one, and on a mean that differs every time."""
    x, rate = bo.Input("x", "float64"), bo.Input("rate", "float64")

    def step(y, turns):
        pulled = bo.cond(y > 0, lambda: y - rate * (y - bo.rows.mean(y)), lambda: y / 2 + 0.25)
        return pulled, turns + 1

    y, turns = bo.while_loop(lambda y, _: bo.rows.std(y) > 0.01, step, (x, 0), limit)
    return bo.Graph([x, rate], {"y": y, "turns": turns})


def numpy_shrinking(y, rate):
    turns = 0
    while y.std() > 0.01:
        y, turns = np.where(y > 0, y - rate * (y - y.mean()), y / 2 + 0.25), turns + 1
    return y, turns


X, RATE = np.array([-9.0, 1, 4, 30]), np.array([0.1, 0.2, 0.3, 0.15])


def test_a_state_of_each_row_does_not_grow_the_plan(sizes):
    y, turns = numpy_shrinking(X, RATE)
    found = shrinking().run({"x": [*X, None], "rate": [*RATE, 0.5]})
    np.testing.assert_allclose(found["y"][:-1], y)
    assert found["y"].mask.tolist() == [False] * 4 + [True]
    assert found["turns"][0] == turns > 4 * MOST_CHAINED
    assert len(sizes) == turns + 1
    assert set(sizes[MOST_CHAINED + 1 :]) == {sizes[-1]}


def test_a_state_of_each_row_on_spark(spark):
    x = bo.Input("x", "float64")
    y = bo.while_loop(lambda y: bo.rows.max(y) > 1, lambda y: y - bo.rows.max(y) / 2, x)
    found = bo.Graph([x], {"y": y}).transform(spark.createDataFrame([(700.0,), (1024.0,)], ["x"]))
    assert sorted(row.y for row in found.collect()) == [700.0 - 1023, 1.0]


def test_steps_that_take_different_dataset_branches():
    x = bo.Input("x", "int64")

    def step(y):
        return bo.cond(bo.rows.max(y) > 100, lambda: y - 7, lambda: y - bo.rows.max(y) % 3 - 1)

    y, expected = bo.while_loop(lambda y: bo.rows.max(y) > 0, step, x), np.array([5, 200])
    while expected.max() > 0:
        expected = expected - (7 if expected.max() > 100 else expected.max() % 3 + 1)
    assert bo.Graph([x], {"y": y}).run({"x": [5, 200]})["y"].tolist() == expected.tolist()


def test_loops_nest():
    x = bo.Input("x", "int64")

    def halved(y):
        return bo.while_loop(lambda z: bo.rows.max(z) > 9, lambda z: z // 2, y)

    y, _ = bo.while_loop(lambda _, i: i < 3, lambda y, i: (halved(y * 7 + x), i + 1), (x, 0))
    expected = start = np.array([3, 40])
    for _ in range(3):
        expected = expected * 7 + start
        while expected.max() > 9:
            expected = expected // 2
    assert bo.Graph([x], {"y": y}).run({"x": start})["y"].tolist() == expected.tolist()


def test_a_body_that_is_not_to_run_cannot_fail():
    x, table = bo.Input("x", "int64"), np.array([1, 1, 1])

    def run(limit):
        y = bo.while_loop(
            lambda y: bo.rows.max(y) < limit, lambda y: y + bo.rows.max(bo.take(table, y)), x
        )
        return bo.Graph([x], {"y": y}).run({"x": [0, 1]})["y"].tolist()

    assert run(3) == [2, 3]
    with pytest.raises(bo.BadRowError, match="out of range"):
        run(4)


def test_reaching_the_limit_says_so():
    _, turns = numpy_shrinking(X, RATE)
    assert shrinking(turns).run({"x": X, "rate": RATE})["turns"][0] == turns
    with pytest.raises(bo.BadRowError, match=f"max_iterations={turns - 1}"):
        shrinking(turns - 1).run({"x": X, "rate": RATE})


def test_a_null_condition_gives_null():
    assert shrinking().run({"x": [None], "rate": [1.0]})["turns"].tolist() == [None]
