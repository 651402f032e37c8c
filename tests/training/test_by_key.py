"""One model for each key equals a fit on that key's rows alone."""

import numpy as np
import pytest
from pyspark.sql import functions as F

import bigops as bo
from bigops import nn
from bigops.optim import LBFGS, SGD, Adam
from tests.training.test_api import table

X, WORD = bo.Input("x", "float64", 2), bo.Input("word", "int64")
RNG = np.random.default_rng(0)
ROWS = {"x": RNG.normal(size=(90, 2)), "shop": RNG.choice(["a", "b", "c"], 90)}
ROWS |= {"word": RNG.integers(0, 5, 90), "label": RNG.integers(0, 2, 90), "till": np.arange(90) % 2}


def logistic():
    return bo.Graph([X], {"logit": nn.Linear(2, 1, weight=np.zeros((2, 1)), bias=[0.0])(X)})


def test_logistic_regressions_by_two_columns_are_scikit_learns(spark, tmp_path):
    regression = pytest.importorskip("sklearn.linear_model").LogisticRegression
    df = table(spark, **ROWS)
    df = df.union(df.limit(2).withColumn("till", F.lit(None)))
    options = {"optimizer": LBFGS(tolerance=1e-12), "epochs": 99, "by": ["shop", "till"]}
    with pytest.warns(UserWarning, match="skips 2 of the 92"):
        trained = bo.fit(logistic(), df, "binary_cross_entropy", l2=0.1, **options)
    assert list(trained.histories) == [(shop, till) for shop in "abc" for till in (0, 1)]
    trained.save(tmp_path / "model")
    found, x = bo.load(tmp_path / "model").run(ROWS)["probability"], np.c_[ROWS["x"], np.ones(90)]
    for shop, till in trained.histories:
        own = (ROWS["shop"] == shop) & (ROWS["till"] == till)
        peer = regression(C=10 / own.sum(), fit_intercept=False, tol=1e-9)
        expected = peer.fit(x[own], ROWS["label"][own]).predict_proba(x[own])
        np.testing.assert_allclose(found[own], expected, atol=1e-5)
    new = spark.sql("VALUES ('a', 1), ('a', 2), ('z', 0), (NULL, 0) AS t(shop, till)")
    scored = trained.transform(new.withColumn("x", F.array(F.lit(1), F.lit(2))), on_error="null")
    message = "No model was trained for this shop and till."
    assert [
        (row.prediction is None, message in (row._error or "")) for row in scored.collect()
    ] == [
        (False, False),
        (True, True),
        (True, True),
        (True, False),
    ]


def deep():
    h = bo.concat([nn.Embedding(5, 2, weight=np.eye(5, 2))(WORD), X - bo.rows.mean(X)])
    layers = nn.Linear(4, 3, False, seed=0), nn.BatchNorm(3), nn.Dropout(), nn.Linear(3, 1, seed=1)
    return bo.Graph([X, WORD], {"logit": nn.Sequential(*layers)(h)})


@pytest.mark.parametrize(
    ("make", "options", "validated"),
    [
        (logistic, {"optimizer": Adam(0.1), "weight": "word", "l2": 0.1}, False),
        (deep, {"optimizer": SGD(0.1, 0.5), "batch_size": 8, "class_weight": "balanced"}, True),
    ],
    ids=["in lockstep", "key by key"],
)
def test_each_key_gets_the_fit_of_its_own_rows(spark, make, options, validated):
    def fit(df, **more):
        more |= {"validation": df.where("till = 0")} if validated else {}
        return bo.fit(make(), df, "binary_cross_entropy", epochs=2, **options, **more)

    df, own = table(spark, **ROWS), ROWS["shop"] == "b"
    every, alone = fit(df, by="shop"), fit(df.where("shop = 'b'"))
    np.testing.assert_allclose(every.run(ROWS)["logit"][own], alone.run(ROWS)["logit"][own], 1e-4)
    assert every.histories["b"].keys() == every.history.keys() == alone.history.keys()
    for name, values in alone.history.items():
        assert every.histories["b"][name] == pytest.approx(values, rel=1e-4)


def test_an_error_names_its_key(spark):
    df = spark.sql("VALUES (1, array(1D, 1D), 1), (7, array(double('nan'), 1D), 0) t(k, x, label)")
    with pytest.raises(bo.BigOpsError, match="For the key 7: The loss is NaN"):
        bo.fit(logistic(), df, optimizer=LBFGS(), by="k")
    for options, message in [
        ({"by": 3}, "name of a column"),
        ({"by": "x"}, "one number or string"),
        ({"by": "k", "checkpoint": "run.npz"}, "Leave checkpoint out"),
    ]:
        with pytest.raises(bo.GraphError, match=message):
            bo.fit(logistic(), df, **options)
