"""scikit-learn's metrics, one key at a time, are the oracle."""

import datetime
import math
from functools import partial

import numpy as np
import pandas as pd
import pytest
from pyspark.sql import functions as F

import bigops as bo

sk = pytest.importorskip("sklearn.metrics")
pytestmark = pytest.mark.filterwarnings("ignore")

SHARES = {"precision": sk.precision_score, "recall": sk.recall_score, "f1": sk.f1_score}


def assert_equal(found, rows, oracles):
    """`rows` are triples of key, prediction and label."""
    found = {row[0]: row.asDict() for row in found.collect()}
    assert set(found) == {key for key, _, _ in rows}
    for key, row in found.items():
        pairs = [(y, p) for k, p, y in rows if k == key and p is not None and y is not None]
        for name, oracle in oracles.items():
            expected = pairs and oracle(*map(np.array, zip(*pairs, strict=True)))
            close = pytest.approx(expected, 1e-9, nan_ok=True) if pairs else None
            assert row[name] == close, (key, name)


def test_probabilities_by_key_take_one_scan(spark):
    rng, rows = np.random.default_rng(0), []
    for day, size in enumerate([300, 40, 7], 1):
        chances = rng.random(size).round(day + 1)
        rows += [(datetime.date(2026, 1, day), float(p), int(rng.random() < p)) for p in chances]
    rows += [(None, 1 - 1e-12 * i, int(i % 3 < 2)) for i in range(9)]  # float32 would tie these.
    rows += [(datetime.date(2026, 2, 1), p, 0) for p in (0.0, -0.0, 0.5, None)]
    rows += [(datetime.date(2026, 2, 2), 0.3, None), (datetime.date(2026, 1, 3), 0.9, None)]
    oracles = {
        "auc": sk.roc_auc_score,
        "log_loss": partial(sk.log_loss, labels=[0, 1]),
        "mse": sk.mean_squared_error,
        "r2": sk.r2_score,
        "accuracy": lambda y, p: sk.accuracy_score(y, p > 0.5),
        **{name: lambda y, p, f=f: f(y, p > 0.5) for name, f in SHARES.items()},
    }
    df = spark.createDataFrame(rows, "`the.day` date, score double, class int")
    found = bo.metrics(df, "score", "class", list(oracles), by="the.day")
    assert found.columns == ["the.day", *oracles]
    assert found._jdf.queryExecution().optimizedPlan().collectLeaves().size() == 1
    assert_equal(found, rows, oracles)


def test_errors_of_numbers(spark):
    rng = np.random.default_rng(1)
    rows = [(i % 2, 1e9 + rng.normal(), 1e9 + rng.normal()) for i in range(50)]
    rows += [(2, 1.0, 3.0), (3, 2.0, 2.0), (3, 2.0, 2.0), (4, 1.0, 2.0), (4, 5.0, 2.0)]
    rows += [(4, None, 9.0)]
    oracles = {
        "rmse": sk.root_mean_squared_error,
        "mae": sk.mean_absolute_error,
        "huber": lambda y, p: np.where((e := abs(y - p)) < 1, e * e / 2, e - 0.5).mean(),
        "bias": lambda y, p: (p - y).mean(),
    }
    df = spark.createDataFrame(rows, "k int, p double, y double")
    wanted = {**{name: name for name in [*oracles, "r2"]}, "bias": lambda p, y: p - y}
    found = bo.metrics(
        df, F.when(df.p.isNotNull(), F.array("p")), df.y, wanted, by=[F.col("k") + 0]
    )
    assert_equal(found, rows, oracles)
    r2 = [row.r2 for row in sorted(found.collect())]
    large = [sk.r2_score(*np.array(rows[k:50:2]).T[:0:-1]) for k in (0, 1)]
    assert r2 == pytest.approx([*large, math.nan, 1, 0], 1e-6, nan_ok=True)


def test_a_models_column_brings_its_classes(spark):
    from sklearn.linear_model import LogisticRegression

    table = pd.DataFrame({"x": np.random.default_rng(2).normal(size=90), "k": [0, 1] * 45})
    table["y"] = np.array(["low", "mid", "high"])[
        np.digitize(table.x + table.index % 3, [0.5, 1.5])
    ]
    model = LogisticRegression().fit(table[["x"]], table.y)
    scored = bo.import_model(model).transform(spark.createDataFrame(table))
    oracles = {
        "auc": partial(sk.roc_auc_score, multi_class="ovr"),
        "log_loss": sk.log_loss,
        "f1": lambda y, p: sk.f1_score(y, model.classes_[p.argmax(1)], average="macro"),
    }
    rows = list(zip(table.k, model.predict_proba(table[["x"]]), table.y, strict=True))
    assert_equal(bo.metrics(scored, "probability", "y", list(oracles), "k"), rows, oracles)
    reordered = bo.metrics(scored, "probability", "y", "log_loss", classes=["low", "mid", "high"])
    assert reordered.first()[0] == pytest.approx(sk.log_loss(table.y, [row[1] for row in rows]))
    (found,) = bo.metrics(scored, "prediction", "y", ["precision", "accuracy"]).collect()
    guess = model.predict(table[["x"]])
    expected = sk.precision_score(table.y, guess, average="macro"), (guess == table.y).mean()
    assert found == pytest.approx(expected)


def test_a_row_that_has_no_class_can_be_skipped(spark):
    df = spark.sql("VALUES (1, 1D), (0, 1D), (1, 1.5D) AS t(p, y)")
    assert bo.metrics(df, "p", "y", ["accuracy", "recall"], on_error="null").first() == (0.5, 0.5)


def test_a_key_that_lacks_a_class_is_still_averaged_over_classes(spark):
    rows = [
        (0, 0.0, 0.0),
        (0, 1.0, 0.0),
        (0, 1.0, 1.0),
        (0, 0.0, 0.0),
        (1, 2.0, 1.0),
        (1, 1.0, 1.0),
    ]
    df = spark.createDataFrame(rows, "k int, p double, y double")
    oracles = {name: partial(f, average="macro") for name, f in SHARES.items()}
    assert_equal(bo.metrics(df, "p", "y", list(SHARES), by="k"), rows, oracles)


def test_two_named_classes_with_spark_ml_vectors(spark):
    from pyspark.ml.linalg import Vectors

    chances, labels = np.array([0.9, 0.2, 0.6, 0.6, 0.4]), ["go", "stay", "stay", "go", "go"]
    rows = [(Vectors.dense(1 - p, p), y) for p, y in zip(chances, labels, strict=True)]
    df = spark.createDataFrame([*rows, (None, "go")], ["p", "y"])
    (found,) = bo.metrics(df, "p", "y", ["auc", "f1"], classes=["stay", "go"]).collect()
    went = np.array(labels) == "go"
    assert found == pytest.approx(
        (sk.roc_auc_score(went, chances), sk.f1_score(went, chances > 0.5))
    )


@pytest.mark.parametrize(
    "row, metric, message",
    [
        ("0.5D, 1", "gini", "metric.*rmse"),
        ("0.5D, 'yes'", "auc", r"classes=\[...\]"),
        ("'yes', 'yes'", "mse", "between numbers"),
        ("2.5D, 1", "accuracy", "neither a class nor the probability"),
        ("2.5D, 1", "log_loss", "Apply sigmoid"),
        ("0.5D, 2", "auc", "neither 0 nor 1"),
        ("double('nan'), 1", "auc", "is NaN"),
    ],
)
def test_what_has_no_such_metric_is_refused(spark, row, metric, message):
    with pytest.raises(Exception, match=message):
        bo.metrics(spark.sql(f"VALUES ({row}) AS t(p, y)"), "p", "y", metric).collect()
