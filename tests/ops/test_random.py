from pathlib import Path

import numpy as np
import pytest
import scipy.stats

import bigops as bo
from bigops import ops
from bigops.functional.random import random_normal, random_uniform
from tests.ops import oracles

KEYS = np.arange(5000)


def draws(make, keys=KEYS, dtype="int64", shape=()):
    key = bo.Input("key", dtype, shape)
    return bo.Graph([key], {"y": make(key)}).run({"key": keys})["y"]


def test_the_oracle_gives_splitmix64s_published_sequence():
    assert list(oracles.splitmix(0, 2)) == [0xE220A8397B1DCDAF, 0x6E789E6AA1B965F4]


@pytest.mark.parametrize(
    ("make", "distribution"),
    [
        (lambda k: ops.RandomUniform(-2, 5, seed=1)([2], k), scipy.stats.uniform(-2, 7)),
        (lambda k: ops.RandomUniform(seed=1)([2], k), scipy.stats.uniform()),
        (lambda k: ops.TruncatedNormal(3, 2)([2], k), scipy.stats.truncnorm(-2, 2, 3, 2)),
        (lambda k: random_normal(k, 2, 1, 3), scipy.stats.norm(1, 3)),
    ],
)
def test_values_follow_the_distribution_and_neighbours_are_unrelated(make, distribution):
    found = draws(make)
    low, high = distribution.support()
    assert low <= found.min() < found.max() <= high
    assert scipy.stats.kstest(found.ravel(), distribution.cdf).pvalue > 0.01
    assert np.abs(np.corrcoef(np.c_[found[1:], found[:-1]].T) - np.eye(4)).max() < 0.05


def test_the_upper_bound_is_left_out():
    assert set(draws(lambda k: random_uniform(k, (), -1, 2, dtype="int8"))) == {-1, 0, 1}
    assert draws(lambda k: random_uniform(k, 9, 1, 2, dtype="float16")).max() < 2


def test_every_part_of_the_seed_and_key_matters():
    def count(make, *rows, **options):
        return len(set(draws(lambda k: random_uniform(make(k), dtype="float64"), *rows, **options)))

    pairs = [[a, b] for a in range(30) for b in range(30)]
    assert count(lambda k: k, pairs, shape=(2,)) == len(pairs)
    assert count(lambda k: (k[0], k[1]), pairs, shape=(2,)) == len(pairs)
    assert count(lambda k: k, [*map(str, KEYS), "7"], dtype="string") == len(KEYS)
    first, second = (draws(lambda k: random_uniform(k, dtype="float64", seed=s)) for s in (0, 1))  # noqa: B023
    assert not set(first) & set(second)


def test_a_seed_repeats_and_no_seed_does_not():
    seeded, fresh = ops.RandomUniform(seed=3), ops.RandomUniform()
    np.testing.assert_array_equal(seeded.forward([2, 3]), seeded.forward([2, 3]))
    assert fresh.forward([2, 3]).tolist() != fresh.forward([2, 3]).tolist()


@pytest.mark.parametrize(
    "build",
    [
        lambda x: x + ops.RandomUniform(seed=1)([]),
        lambda x: ops.RandomUniform()([2]),
        lambda x: ops.TruncatedNormal()(bo.cast(x, "int32")[None]),
        lambda x: x * bo.truncated_normal(None),
        lambda x: bo.cond(x > 0, lambda: random_normal(None), lambda: x),
        lambda x: bo.while_loop(lambda y: y < 1, lambda y: y + random_uniform(()), x),
        lambda x: x + bo.Graph([], {"noise": random_uniform(None)})(),
    ],
)
def test_a_graph_of_rows_asks_for_a_key(build):
    with pytest.raises(bo.GraphError, match=r"same in every row.*as the key"):
        draws(build, dtype="float32")


def test_an_operation_on_a_dataframe_asks_for_a_key(spark):
    with pytest.raises(bo.GraphError, match="without a key"):
        ops.RandomUniform().transform(spark.sql("SELECT array(2) AS size"), ["size"], ["y"])


def test_a_constant_key_gives_all_rows_one_tensor():
    found = draws(lambda k: ops.RandomUniform(seed=5)([3], 9), KEYS[:2])
    np.testing.assert_allclose(found, [oracles.uniform(5, 9, 3, 0, 1)] * 2, atol=1e-6)


def test_a_graph_that_was_saved_without_a_key_keeps_its_values():
    graph = bo.load(Path(__file__).parent / "samples" / "keyless.bigops")
    noise = ops.RandomUniform(seed=1).forward([2])
    np.testing.assert_array_equal(graph.run({"x": [[0, 0], [1, 1]]})["y"], [noise, noise + 1])


def test_a_row_gets_the_same_values_under_any_partitioning(spark):
    key, module = bo.Input("key", "string"), ops.TruncatedNormal(seed=None)
    graph, keys = bo.Graph([key], {"y": module([3], key)}), [f"user{i}" for i in range(40)]
    expected = graph.run({"key": keys})["y"]
    df = spark.createDataFrame(list(enumerate(keys)), "id int, key string")
    rows = graph.transform(df.repartition(3).union(df.coalesce(1))).collect()
    assert len(rows) == 2 * len(keys)
    for row in rows:
        np.testing.assert_allclose(row.y, expected[row.id], rtol=1e-6)


@pytest.mark.parametrize(
    ("module", "given", "message"),
    [
        (ops.RandomUniform(1, 1), [2], "ascending"),
        (ops.RandomUniform(), [2, -1], "negative size"),
        (ops.RandomUniform(), [2.5], "must be integers"),
        (ops.RandomUniform(seed="a"), [2], "seed is an integer"),
        (ops.RandomUniform(0, 300, dtype="int8"), [2], "does not fit"),
        (ops.RandomUniform(0, 2.5, dtype="int8"), [2], "does not fit"),
        (ops.TruncatedNormal(stddev=-1), [2], "cannot be negative"),
        (ops.TruncatedNormal(dtype="int32"), [2], "Unsupported tensor type"),
    ],
)
def test_bad_options(module, given, message):
    with pytest.raises(bo.GraphError, match=message):
        module(given)
