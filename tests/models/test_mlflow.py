"""Folders as MLflow itself writes them."""

import importlib
import os

import numpy as np
import pandas as pd
import pytest

import bigops as bo

os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
pytestmark = pytest.mark.filterwarnings("ignore")

X = np.random.default_rng(0).normal(size=(80, 3)).astype(np.float32)
Y, TABLE = X[:, 0] - X[:, 1] ** 2, pd.DataFrame(X, columns=["unit price", "b", "c"])
COLUMNS = dict(reversed(list(TABLE.items())))


def saved(flavour, model, path, rows=TABLE, **options):
    from mlflow.models import infer_signature

    save = importlib.import_module(f"mlflow.{flavour}").save_model
    save(model, str(path), signature=infer_signature(rows), pip_requirements=[], **options)
    return path


def assert_scores(graph, expected, output="prediction"):
    np.testing.assert_allclose(graph.run(COLUMNS)[output].reshape(-1), expected.ravel(), atol=1e-5)


def test_xgboost_and_catboost_take_the_signatures_column_names(tmp_path):
    import catboost
    import xgboost

    models = {
        "xgboost": xgboost.XGBRegressor(n_estimators=3, n_jobs=1),
        "catboost": catboost.CatBoostRegressor(3, verbose=0, allow_writing_files=False),
    }
    for flavour, model in models.items():
        assert_scores(
            bo.load(saved(flavour, model.fit(X, Y), tmp_path / flavour)), model.predict(X)
        )


def test_lightgbm_gets_back_the_names_that_it_changed(tmp_path):
    import lightgbm

    model = lightgbm.LGBMRegressor(n_estimators=3, verbose=-1, n_jobs=1).fit(TABLE, Y)
    assert_scores(bo.load(saved("lightgbm", model.booster_, tmp_path / "a")), model.predict(TABLE))
    folder = saved("lightgbm", model, tmp_path / "b")
    with pytest.raises(bo.ModelError, match="trust=True"):
        bo.load(folder)
    assert_scores(bo.load(folder, trust=True), model.predict(TABLE))


def test_scikit_learn_needs_trust_only_for_a_pickle(tmp_path):
    from sklearn.linear_model import Ridge

    model = Ridge().fit(X, Y)
    assert_scores(bo.load(saved("sklearn", model, tmp_path / "a")), model.predict(X))
    folder = saved("sklearn", model, tmp_path / "b", serialization_format="cloudpickle")
    with pytest.raises(bo.ModelError, match=r"pickle.*trust=True"):
        bo.load(folder)
    assert_scores(bo.load(folder, trust=True), model.predict(X))


@pytest.mark.parametrize("form", ["pt2", "pickle"])
def test_pytorch_is_traced_from_the_signature(form, tmp_path):
    import torch

    model = torch.nn.Sequential(torch.nn.Linear(3, 2), torch.nn.ReLU())
    folder = saved(
        "pytorch", model, tmp_path / "m", X, serialization_format=form, input_example=X[:1]
    )
    with pytest.raises(bo.ModelError, match="trust=True"):
        bo.load(folder)
    found = bo.load(folder, trust=True).run({"input": X})["output"]
    np.testing.assert_allclose(found, model(torch.tensor(X)).detach(), atol=1e-5)


def test_onnx_gathers_the_signatures_columns(tmp_path):
    import onnx

    x = bo.Input("x", "float32", 3)
    bo.Graph([x], {"y": x[0] - x[1] ** 2}).export_onnx(tmp_path / "model.onnx")
    assert_scores(
        bo.load(saved("onnx", onnx.load(tmp_path / "model.onnx"), tmp_path / "m")), Y, "y"
    )


def test_spark_ml(spark, tmp_path):
    from pyspark.ml import Pipeline, feature, regression

    rows = spark.createDataFrame(TABLE.assign(label=Y))
    stages = [
        feature.VectorAssembler(inputCols=list(TABLE), outputCol="features"),
        regression.LinearRegression(),
    ]
    model = Pipeline(stages=stages).fit(rows)
    folder = saved("spark", model, tmp_path / "m", dfs_tmpdir=str(tmp_path / "scratch"))
    assert_scores(bo.load(folder), model.transform(rows).toPandas()["prediction"].to_numpy())
