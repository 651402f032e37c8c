"""The models of other libraries, from their own files."""

import json
import operator
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

pytestmark = pytest.mark.usefixtures("spark")


def table():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(
        {
            "age": np.where(np.arange(60) % 7, rng.integers(18, 80, 60), np.nan),
            "Net income": rng.normal(size=60),
            "member": rng.random(60) < 0.5,
            "city": rng.choice(["Oslo", "Paris"], 60),
        }
    )
    return rows, (rows["Net income"] + (rows.city == "Oslo") > 0.5).astype(int)


def written(column):
    return [json.loads(line)[column] for line in Path("out.jsonl").read_text().splitlines()]


def test_a_pickled_pipeline_scores_the_csv_that_pandas_wrote_once_it_is_trusted(bigops):
    pytest.importorskip("sklearn")
    from sklearn import compose, impute, linear_model, pipeline, preprocessing

    rows, labels = table()
    columns = compose.make_column_transformer(
        (impute.SimpleImputer(), ["age"]),
        (preprocessing.OneHotEncoder(handle_unknown="ignore"), ["city", "member"]),
        remainder="passthrough",
    )
    model = pipeline.make_pipeline(columns, linear_model.LogisticRegression()).fit(rows, labels)
    Path("model.pkl").write_bytes(pickle.dumps(model))
    rows.loc[[3, 4], "city"] = "paris", "Oslo"
    wanted = model.predict_proba(rows)
    rows.loc[4, "city"] = " Oslo "
    rows.loc[0, "Net income"] = np.nan  # Nothing imputes this one.
    rows[rows.columns[::-1]].to_csv("in.csv", index=False)

    assert "--trust" in bigops.fails("run model.pkl in.csv out.jsonl")
    assert "  city: string[]\n" in bigops("inspect model.pkl --trust")
    said = bigops("run model.pkl in.csv out.jsonl --trust")
    assert "1 row (1.7%), for missing values in 'Net income' (1).\n" in said
    assert "1 row of 'city', such as 'paris' (it knows 'Paris')." in said
    assert written("probability")[0] is None
    np.testing.assert_allclose(written("probability")[1:], wanted[1:])


def test_a_step_that_runs_in_its_library_gets_the_types_that_pandas_would_read(bigops):
    pytest.importorskip("sklearn")
    from sklearn import pipeline, preprocessing, tree

    rows = pd.DataFrame({"code": ["a", "bb", "ccc", "bb"], "n": [1, 2, 3, 4]})
    step = preprocessing.FunctionTransformer(operator.methodcaller("map", repr))
    steps = step, preprocessing.OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1)
    model = pipeline.make_pipeline(*steps, tree.DecisionTreeRegressor()).fit(rows, rows.n)
    Path("model.pkl").write_bytes(pickle.dumps(model))
    rows.to_csv("in.csv", index=False)
    rows.to_parquet("in.parquet")
    assert "own library:\n  " in bigops("inspect model.pkl --trust")
    for source in "in.csv", "in.parquet":
        bigops(f"run model.pkl {source} out.jsonl --trust --overwrite")
        assert written("prediction") == model.predict(rows).tolist() == [1, 2, 3, 4]


def test_a_pipeline_with_a_stage_that_runs_in_spark_scores_a_csv(bigops):
    from pyspark.ml import PipelineModel, feature

    query = "SELECT *, double(levenshtein(word, 'cat') + n) AS far FROM __THIS__"
    last = feature.Binarizer(threshold=2.5, inputCol="far", outputCol="is_far")
    PipelineModel([feature.SQLTransformer(statement=query), last]).save(str(Path("m").resolve()))
    Path("in.csv").write_text("id,word,n\n007,cot,1\n010,dog,1\n")
    assert "SQLTransformer" in bigops("inspect m --trust")
    bigops("run m in.csv out.jsonl --trust")
    assert (written("id"), written("is_far")) == (["007", "010"], [0, 1])


def test_a_boosters_file_gives_its_own_predictions_and_contributions(bigops):
    xgboost = pytest.importorskip("xgboost")
    rows, labels = table()
    data = xgboost.DMatrix(rows.drop(columns="city"), labels)
    booster = xgboost.train({"nthread": 1, "max_depth": 3}, data, 3)
    booster.save_model("model.json")
    rows.to_csv("in.csv", index=False)
    assert "Null" not in bigops("run model.json in.csv out.jsonl --attributions -o prediction=y")
    np.testing.assert_allclose(written("y"), booster.predict(data), atol=1e-6)
    wanted = booster.predict(data, pred_contribs=True)
    np.testing.assert_allclose(written("contributions"), wanted, atol=1e-6)
    bigops("run model.json in.csv out.jsonl --overwrite --model-option iterations=1")
    first = booster.predict(data, iteration_range=(0, 1))
    np.testing.assert_allclose(written("prediction"), first, atol=1e-6)
