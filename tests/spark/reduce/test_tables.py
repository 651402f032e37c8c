"""Dataset values on Spark, by each route: SQL, a fold, a shuffle to Python, and a join."""

from collections import Counter

import numpy as np
import pytest
from pyspark.sql import functions as F

import bigops as bo
from bigops.spark.reduce import dataset, tables
from tests.functional import keyed_cases as cases
from tests.functional.keyed_cases import CASES, DATA, day, n, shop, x
from tests.spark.helpers import cells, frame, physical_plan

SIMPLE = cases.SIMPLE | cases.TENSORS  # Spark has its own aggregates for these.


@pytest.fixture(scope="module")
def df(spark):
    return frame(spark, cases.SCHEMA, *DATA.values(), partitions=3)


@pytest.fixture
def few_keys(monkeypatch):
    """Tables of more than two keys count as large."""
    monkeypatch.setattr(tables, "MOST_LOOKED_UP", 2)


def outputs(graph, df, **options):
    found = cells(graph.transform(df, **options), "i", *graph.outputs)
    assert found[0] == list(range(len(found[0])))
    return dict(zip(graph.outputs, found[1:], strict=True))


@pytest.mark.parametrize(
    ("chosen", "keys", "engine"),
    [
        (SIMPLE, (), "auto"),
        (SIMPLE, ("shop", "day"), "auto"),
        (CASES, (), "auto"),
        (SIMPLE, ("day",), "arrow"),
        (CASES, ("shop",), "auto"),
    ],
    ids=["sql", "sql by key", "fold", "fold by key", "shuffle"],
)
def test_small_tables_are_numpys(df, chosen, keys, engine):
    frozen = cases.graph_of(chosen, keys).freeze(df, engine=engine)
    cases.check({name: cases.listed(a) for name, a in frozen.run(DATA).items()}, chosen, keys)


@pytest.mark.parametrize("chosen", [SIMPLE, CASES], ids=["sql", "shuffle"])
def test_large_tables_are_numpys(df, few_keys, chosen):
    cases.check(outputs(cases.graph_of(chosen, ("shop", "day")), df), chosen, ("shop", "day"))


def same_as_in_memory(graph, df, **options):
    found = outputs(graph, df, **options)
    expected = graph.run(DATA, on_error=options.get("on_error", "raise"))
    for name, column in found.items():
        wanted = cases.listed(expected[name])
        assert [cell is None for cell in column] == [cell is None for cell in wanted], name
        np.testing.assert_allclose(np.array(column, float), np.array(wanted, float), atol=1e-12)


def test_a_small_table_is_looked_up_in_the_jvm_and_keeps_the_order(df):
    result = bo.Graph([shop, x], {"z": bo.rows.standardize(x, by=shop)}).transform(df)
    assert not any(word in physical_plan(result) for word in ("Join", "Exchange", "Python"))
    assert [row.i for row in result.collect()] == list(range(len(DATA["x"])))


def test_a_window_shuffles_each_column_once(df, few_keys):
    graph = bo.Graph([day, x], {"z": bo.rows.standardize(x, by=day)})
    plan = physical_plan(graph.transform(df))
    assert "avg(x#" in plan and "stddev_pop(x#" in plan and "Generate" not in plan


def test_narrow_tensors_are_reduced_and_looked_up_without_python(spark, monkeypatch):
    monkeypatch.delattr(dataset, "fold")
    m = bo.Input("m", "float32", (2, 2))
    rows = [[[1.0, 2.0], [3.0, 4.0]], None, [[3.0, 0.0], [5.0, 8.0]], None]
    df = frame(spark, "shop string, m array<array<float>>", list("aaab"), rows, partitions=2)
    for by, last in [(None, [[2, 1], [4, 6]]), (shop, None)]:
        result = bo.Graph([shop, m], {"y": bo.rows.mean(m, by=by)}).transform(df)
        assert "Python" not in physical_plan(result)
        assert cells(result, "y") == [[[2, 1], [4, 6]]] * 3 + [last]


def test_large_tables_mix_with_small_ones_and_feed_later_passes(df, few_keys):
    z = bo.rows.standardize(x, by=shop, skip_nan=True)
    results = {
        "z": z,
        "later": bo.rows.max(z, by=day, skip_nan=True) - bo.rows.min(z, skip_nan=True),
        "small": bo.rows.count(by=n > 0),
        "target": bo.rows.target_encode(n > 0, by=day),
    }
    graph, fed = bo.Graph(cases.INPUTS, results), {"x": df["x"] + 0, "shop": df["shop"]}
    same_as_in_memory(graph, df, inputs=fed)
    assert graph.select("z").transform(df).columns == [*df.columns, "z"]
    assert "too large to look up" in graph.select("z").explain(df)


@pytest.mark.parametrize("most", [2, 100])
def test_a_bad_key_or_value_spoils_only_what_needs_it(df, monkeypatch, most):
    monkeypatch.setattr(tables, "MOST_LOOKED_UP", most)
    key, value = 30 // (n % 7 - 5), 12 // bo.cast(x > 0, "int64")
    results = {"sum": bo.rows.sum(value, by=key), "count": bo.rows.count(by=key)}
    graph = bo.Graph(cases.INPUTS, results)
    same_as_in_memory(graph, df, on_error="null")
    errors = cells(graph.transform(df, on_error="null"), "_error")
    assert [error is not None for error in errors] == [cell == 5 for cell in DATA["n"]]


def test_freeze_refuses_a_table_past_its_limit(df, monkeypatch):
    monkeypatch.setattr(tables, "MOST_HELD", 3)
    with pytest.raises(bo.GraphError, match="more than 3 keys"):
        bo.Graph([shop], {"y": bo.rows.count(by=shop)}).freeze(df)
    with pytest.raises(bo.GraphError, match="more than 3 values"):
        bo.Graph([shop], {"y": bo.rows.encode(shop)}).freeze(df)


def test_spark_counts_a_vocabulary_as_python_does(spark):
    texts = [["\uffff", "\U0001f600", "b"], None, [], ["b", "B", "\U0001f600", "\uffff", "b", "c"]]
    numbers = [0.0, -0.0, float("nan"), 2.0]
    df = frame(spark, "words array<string>, x double", texts, numbers, partitions=2)
    words = bo.Input("words", "string", (None,))
    counts = Counter(word for text in texts for word in text or ())
    expected = sorted(counts, key=lambda word: (-counts[word], word))[:4]
    for value, wanted in [
        (bo.rows.vocabulary(words, 4), expected),
        (bo.rows.vocabulary(x), [0.0, 2.0, float("nan")]),
        (bo.rows.vocabulary(x, skip_nan=True), [0.0, 2.0]),
        (bo.rows.vocabulary(x, min_count=3), []),
    ]:
        found = bo.Graph([words, x], {"y": value}).freeze(df).run({})["y"][0]
        assert repr(found.tolist()) == repr(wanted)


def test_an_exact_quantile_of_many_values(spark):
    df = spark.range(0, 200_000, numPartitions=3).select(F.sin("id").alias("x"))
    found = bo.Graph([x], {"y": bo.rows.quantile(x, [0.25, 0.9])}).freeze(df).run({})["y"][0]
    np.testing.assert_array_equal(found, np.quantile(df.toPandas().x, [0.25, 0.9]))


def test_no_rows_give_an_empty_table(df):
    graph = bo.Graph([shop, day, x], {"y": bo.rows.mean(x, by=(shop, day), default=7)})
    frozen = graph.freeze(df.where("i < 0"))
    assert frozen.run({"shop": ["a", None], "day": [1, 1]})["y"].tolist() == [7, None]


def test_a_gate_raises_in_transform_and_freezes_without_its_other_inputs(df):
    before = bo.rows.mean(x, skip_nan=True)
    steady = abs(bo.rows.mean(x, skip_nan=True) - before) < 1
    graph = bo.Graph([x, n], {"y": bo.check(n, steady, "The mean moved.")})
    fitted = graph.freeze(df.select("x"), only=before)
    assert cells(fitted.transform(df), "y") == DATA["n"]
    with pytest.raises(bo.BadRowError, match="The mean moved"):
        fitted.transform(df.withColumn("x", F.col("x") + 2), on_error="null")
