"""Metrics, drift and reasons over Spark Connect."""

import os

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import f1_score, r2_score, roc_auc_score

import bigops as bo
from tests.deployment.processes import Driver
from tests.platforms.connect_server import connect_server


def monitor(spark, table):
    x = bo.Input("x", "float64")
    graph = bo.Graph([x], {"p": bo.softmax(bo.stack([x, -x, x * x]))})
    df = spark.createDataFrame(table)
    scored = bo.attributions(bo.Graph([x], {"z": 2 * x}), top=1).transform(graph.transform(df))
    classes = bo.metrics(scored, "p", df.y, ["auc", "f1"], by=df.k).collect()
    (errors,) = bo.metrics(scored, "z", "y", "r2").collect()
    report = bo.drift_report(df, df.selectExpr("x + 9 AS x", "upper(k) AS k", "y"))
    return sorted(map(tuple, classes)), errors.r2, scored.first().reasons[0].asDict(), report


def test_over_spark_connect(tmp_path):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.normal(size=90), "y": np.arange(90) % 3, "k": ["a", "b"] * 45})
    with (
        connect_server(tmp_path) as address,
        Driver(dict(os.environ), {"spark.remote": address}) as client,
    ):
        classes, r2, reason, report = client(monitor, table)
    for (key, *found), (name, rows) in zip(classes, table.groupby("k"), strict=True):
        p = np.exp(np.stack([rows.x, -rows.x, rows.x**2], 1))
        p /= p.sum(1, keepdims=True)
        auc, f1 = (
            roc_auc_score(rows.y, p, multi_class="ovr"),
            f1_score(rows.y, p.argmax(1), average="macro"),
        )
        assert key == name and found == pytest.approx([auc, f1])
    assert r2 == pytest.approx(r2_score(table.y, 2 * table.x))
    assert reason == {"feature": "x", "contribution": pytest.approx(2 * table.x[0])}
    assert (report.psi > 1).to_dict() == {"x": True, "y": False, "k": True}
    assert report.new_categories["k"] == ["A", "B"]
