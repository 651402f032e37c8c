"""Replicas reach the weights of one. These are barrier tasks of real Spark, joined by Gloo."""

import json
import os

import numpy as np
import psutil
import pytest

import bigops as bo
from bigops import nn
from bigops.optim import Adam
from bigops.training import tasks
from bigops.training.replicas import EpochCost

WORD, X = bo.Input("word", "int64"), bo.Input("x", "float64", 2)


def rows(spark):
    columns = ("id % 23 word", "array(sin(id), id / 60) x", "if(id % 9 = 0, null, id % 3) label")
    return spark.range(0, 61, 1, 3).selectExpr(*columns)


def network(watch=lambda h: h):
    table = nn.Embedding(50, 2, weight=np.random.default_rng(0).normal(size=(50, 2)))
    h = bo.concat([table(WORD), X])
    h = nn.Sequential(nn.Linear(4, 6, False, seed=0), nn.BatchNorm(6), nn.Dropout(0.3))(h)
    h = bo.cond(X[1] > 0.9, bo.tanh, lambda h: h - bo.rows.mean(h, by=WORD % 2), watch(h))
    return bo.Graph([WORD, X], {"y": nn.Linear(6, 1, seed=1)(h)})


@pytest.mark.filterwarnings("ignore:fit skips")
def test_two_replicas_reach_the_weights_of_one_and_listen_only_on_loopback(
    spark, tmp_path, monkeypatch
):
    pytest.importorskip("xoscar")

    def note_sockets(h):
        found = psutil.Process().net_connections()
        if listening := [c.laddr.ip for c in found if c.status == psutil.CONN_LISTEN]:
            (tmp_path / str(os.getpid())).write_text(json.dumps(listening))
        return h

    def watch(h):
        return bo.numpy_function(note_sockets, "float64", 6, gradient=lambda g, y, x: g)(h)

    monkeypatch.setattr(tasks, "SHUFFLE_BYTES", 1500)  # So that there are two windows.
    options = {"optimizer": Adam(0.05), "epochs": 1, "batch_size": 3}
    one = bo.fit(network(), rows(spark).orderBy("word"), **options)
    two = bo.fit(network(watch), rows(spark), replicas=16, **options)
    assert (one.history.replicas, two.history.replicas) == (1, 2)
    assert "2 tasks at once" in two.history.reason
    assert two.history["loss"] == pytest.approx(one.history["loss"], rel=1e-5)
    for name, array in one.parameters.items():
        np.testing.assert_allclose(two.parameters[name], array, atol=1e-5)
    seen = {int(file.name): json.loads(file.read_text()) for file in tmp_path.iterdir()}
    assert list(seen.values()) == [["127.0.0.1"]] * 2
    left = (c.status for pid in seen for c in psutil.Process(pid).net_connections())
    assert psutil.CONN_LISTEN not in left


def line(fails_above=np.inf):
    x, w = bo.Input("x", "float64"), bo.Parameter(1.0, name="w")
    return bo.Graph([x], {"y": bo.check(w * x, w * x <= fails_above, "too far")})


TWO = {"label": "x", "epochs": 1, "batch_size": 4, "replicas": 2}


def test_a_bad_row_of_one_replica_is_the_error_of_all(spark):
    pytest.importorskip("xoscar")
    with pytest.raises(bo.BadRowError, match="too far"):
        bo.fit(line(fails_above=6), spark.range(8).selectExpr("double(id) x"), **TWO)


def test_one_replica_trains_where_spark_refuses_barrier_tasks(spark):
    settings = spark.sparkContext._jsc.sc().conf()
    allocation = ("spark.dynamicAllocation.enabled", "spark.dynamicAllocation.testing")
    for key in allocation:
        settings.set(key, "true")
    try:
        trained = bo.fit(line(), spark.range(8).selectExpr("double(id) x"), **TWO)
    finally:
        for key in allocation:
            settings.remove(key)
    assert (trained.history, trained.history.replicas) == ({"loss": [0]}, 1)
    assert "dynamic resource allocation" in trained.history.reason


@pytest.mark.parametrize(
    ("work", "steps", "nbytes", "counts"),
    [(2, 100, 1e4, [1]), (60, 1e5, 1e4, [1]), (60, 500, 1e8, [1]), (600, 100, 1e7, range(14, 17))],
)
def test_by_default_replicas_must_save_more_than_they_cost(work, steps, nbytes, counts):
    assert EpochCost(work, steps, 1, 4, nbytes).best_count(16) in counts
