"""Each aggregator, on any partitioning, against NumPy."""

import functools
import pickle
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import bigops as bo
from bigops.core import aggregator
from bigops.core.types import TensorType
from bigops.primitives.dataset import quantiles
from bigops.primitives.dataset.keyed import ByKey
from bigops.primitives.dataset.over_rows import REDUCTIONS
from bigops.primitives.dataset.quantiles import Narrowing, Quantile
from bigops.primitives.dataset.vocabulary import Vocabulary

rng = np.random.default_rng(0)
CUTS = st.lists(st.integers(0, 60), max_size=5).map(sorted)
PAIR, SCALAR = TensorType("float64", (2,)), TensorType("float64")


def folded(reducer, cuts, *columns):
    """Each partition has two batches, and its state travels as a pickle."""
    states = []
    for rows in np.split(np.arange(len(columns[0])), cuts):
        batches = [([c[some] for c in columns], len(some)) for some in np.array_split(rows, 2)]
        states.append(pickle.loads(pickle.dumps(reducer.over(batches))))
    return reducer.finish(functools.reduce(reducer.merge, states, reducer.start()))


def selected(quantile, cuts, data):
    """The quantiles, and how many passes they took."""
    for passes in range(1, 66):
        found = folded(quantile.alone(), cuts, data)
        if not isinstance(found, Narrowing):
            return found[0], passes
        quantile = replace(quantile, known=found)
    raise AssertionError("the search does not end")


@settings(max_examples=15)
@pytest.mark.parametrize("skip_nan", [False, True])
@pytest.mark.parametrize("kind", ["mean", "std", "min", "max"])
@given(CUTS)
def test_any_partitioning_gives_numpys_answer(kind, skip_nan, cuts):
    data, keys = 1e6 + np.random.default_rng(0).standard_normal((60, 2)), np.arange(60) * 7 % 5
    data[[3, 4, 40], 1] = np.nan
    reduction = REDUCTIONS[kind](PAIR, skip_nan=skip_nan)
    oracle = getattr(np, "nan" * skip_nan + kind)
    np.testing.assert_allclose(folded(reduction, cuts, data)[0], oracle(data, 0), rtol=1e-9)
    table = folded(ByKey((TensorType("int64"),), (reduction,)), cuts, keys, data)
    assert table.keys[0].tolist() == [0, 1, 2, 3, 4]
    expected = [oracle(data[keys == key], 0) for key in range(5)]
    np.testing.assert_allclose(table.columns[0], expected, rtol=1e-9)


@pytest.fixture
def few_buckets(monkeypatch):
    monkeypatch.setattr(quantiles, "MOST_BUCKETS", 1)
    monkeypatch.setattr(quantiles, "_BUCKETS_PER_RANK", 2)
    monkeypatch.setattr(aggregator, "_LEAST_WEIGHT", 4)


@settings(max_examples=60)
@given(
    st.lists(st.floats(-1e300, 1e300) | st.sampled_from([0.0, -0.0, 1.0]), min_size=1, max_size=60),
    st.lists(st.floats(0, 1), min_size=1, max_size=3),
    CUTS,
)
def test_a_quantile_is_numpys_to_the_bit(few_buckets, values, q, cuts):
    data = np.array(values)
    found, _ = selected(Quantile(SCALAR, tuple(q)), cuts, data)
    np.testing.assert_array_equal(found, np.quantile(data, q))


def test_many_distinct_values_take_two_passes_and_one_with_a_tolerance():
    data, q = rng.lognormal(size=(300_000, 2)) - [0, 2], (0.0, 0.1, 0.5, 0.999, 1.0)
    data[5, 0] = 1e300
    exact, passes = selected(Quantile(PAIR, q), [1000, 200_000], data)
    np.testing.assert_array_equal(exact, np.quantile(data, q, 0))
    assert passes == 2
    rough, passes = selected(Quantile(PAIR, q, tolerance=0.001), [1000, 200_000], data)
    assert passes == 1
    assert np.abs((data < rough[:, None]).mean(1) - np.array(q)[:, None]).max() <= 0.001
    again, _ = selected(Quantile(PAIR, q, tolerance=0.001), [77], rng.permutation(data))
    np.testing.assert_array_equal(again, rough)


def test_a_quantile_beside_infinity():
    data = np.array([-np.inf, 1, 2, np.inf, np.inf])
    found, _ = selected(Quantile(SCALAR, (0.1, 0.25, 0.5, 0.6, 0.9)), [], data)
    assert found.tolist() == [-np.inf, 1, 2, np.inf, np.inf]


def test_rows_that_change_between_a_quantiles_passes_are_reported(few_buckets):
    quantile, data = Quantile(SCALAR), rng.random(500)
    known = folded(quantile.alone(), [], data)
    with pytest.raises(bo.BigOpsError, match="changed in between"):
        folded(replace(quantile, known=known).alone(), [], np.concatenate([data, data]))


@settings(max_examples=30)
@given(st.lists(st.text("aé\U0001f600\uffff\0", max_size=2), max_size=60), CUTS)
def test_a_vocabulary_falls_by_count_and_then_rises_by_value(words, cuts):
    counts = Counter(words)
    expected = sorted((w for w in counts if counts[w] >= 2), key=lambda w: (-counts[w], w))[:5]
    found = folded(Vocabulary(TensorType("string"), 5, 2), cuts, np.array(words, object))
    assert found[0].tolist() == expected


def test_a_bounded_aggregator_gives_up_on_any_partitioning():
    by_key = ByKey((TensorType("int64"),), (REDUCTIONS["sum"](SCALAR),))
    keys, data = np.arange(60) % 20, np.ones(60)
    for cuts in ([], [10, 20, 30, 40, 50]):
        assert folded(aggregator.Bounded(by_key, 19), cuts, keys, data) is None
        assert folded(aggregator.Bounded(by_key, 20), cuts, keys, data).columns[0].sum() == 60
