"""Folders as MLflow itself writes them."""

import importlib
import json
import os
import shutil

import numpy as np
import pandas as pd
import pytest

import bigops as bo

os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
pytestmark = pytest.mark.filterwarnings("ignore")

X = np.random.default_rng(0).normal(size=(80, 3)).astype(np.float32)
Y, TABLE = X[:, 0] - X[:, 1] ** 2, pd.DataFrame(X, columns=["unit price", "b", "c"])
PICKLED = {"serialization_format": "cloudpickle"}
COLUMNS = dict(reversed(list(TABLE.items())))


def saved(flavour, model, path, rows=TABLE, params=None, **options):
    from mlflow.models import infer_signature

    save = importlib.import_module(f"mlflow.{flavour}").save_model
    signature = infer_signature(rows, params=params)
    save(model, str(path), signature=signature, pip_requirements=[], **options)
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


def assert_as_mlflow(uri, rows=TABLE, params=None, **options):
    import mlflow

    right = np.asarray(mlflow.pyfunc.load_model(str(uri)).predict(rows, params=params))
    graph = bo.load(uri, **options, **({"params": params} if params else {}))
    found = graph.run(rows if hasattr(rows, "columns") else {"features": rows})["prediction"]
    assert not np.ma.is_masked(found)
    if right.dtype.kind in "OU":
        assert found.tolist() == right.tolist()
    else:
        np.testing.assert_allclose(found, right.reshape(found.shape), 1e-4, 1e-5)
    return graph


@pytest.mark.parametrize("objective", ["binary:logistic", "multi:softprob", "multi:softmax"])
def test_a_booster_predicts_what_its_own_predict_gives(objective, tmp_path):
    import xgboost

    classes = {"num_class": 2} if "multi" in objective else {}
    booster = xgboost.train({"objective": objective, **classes}, xgboost.DMatrix(TABLE, Y > 0), 5)
    defaults = {"iteration_range": [1, 3], "output_margin": False, "pred_leaf": False}
    folder = saved("xgboost", booster, tmp_path / "m", params=defaults)
    for params in (None, {"output_margin": True}, {"iteration_range": [2, 0]}):
        assert_as_mlflow(folder, params=params)
    with pytest.raises(bo.ModelError, match=r"param pred_leaf.*trust=True"):
        bo.load(folder, params={"pred_leaf": True})
    assert_as_mlflow(folder, params={"pred_leaf": True, "iteration_range": [0, 2]}, trust=True)
    with pytest.raises(bo.ModelError, match="would ignore"):
        bo.load(folder, params={"margin": True})


def test_lightgbm_and_catboost_predict_what_their_own_classes_give(tmp_path):
    import catboost
    import lightgbm

    booster = lightgbm.train(
        {"objective": "binary", "verbose": -1}, lightgbm.Dataset(TABLE, Y > 0), 3
    )
    assert_as_mlflow(saved("lightgbm", booster, tmp_path / "a"))
    rows = TABLE.assign(store=np.where(Y > 0, 90210, 10115), shelf=np.where(X[:, 2] > 0, "1", "2"))
    options = {"iterations": 3, "verbose": 0, "allow_writing_files": False}
    options |= {"loss_function": "Logloss", "cat_features": ["store", "shelf"]}
    for name, model in {
        "b": catboost.CatBoost(options),
        "c": catboost.CatBoostClassifier(**options),
    }.items():
        model.fit(rows, (Y + X[:, 2] > 0) * 1)
        assert_as_mlflow(saved("catboost", model, tmp_path / name, rows), rows)


@pytest.mark.parametrize("declared", ["float32", "float64"])
def test_the_signatures_types_decide_how_a_scaler_rounds(declared, tmp_path):
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler
    from xgboost import XGBRegressor

    rows = (TABLE * 7).round() / np.float32(10)
    model = make_pipeline(StandardScaler(), XGBRegressor(n_estimators=15, n_jobs=1))
    model.fit(rows.astype(declared), Y)
    folder = saved("sklearn", model, tmp_path / "m", rows.astype(declared), **PICKLED)
    assert_as_mlflow(folder, rows, trust=True, fallback=False).save(tmp_path / "saved")
    assert_as_mlflow(folder, rows.astype(declared), trust=True)
    found = bo.load(tmp_path / "saved").run(rows)["prediction"]
    np.testing.assert_allclose(found, model.predict(rows.astype(declared)), atol=1e-5)


@pytest.mark.parametrize("method", ["predict_proba", "predict_log_proba"])
def test_the_method_that_was_logged_gives_the_prediction(method, tmp_path):
    from sklearn.linear_model import LogisticRegression

    model = LogisticRegression().fit(X, Y > 0)
    folder = saved("sklearn", model, tmp_path / "m", X, pyfunc_predict_fn=method, **PICKLED)
    assert_as_mlflow(folder, X, trust=True, fallback=method != "predict_proba")


def test_a_python_model_takes_its_folder_and_its_params_to_the_workers(spark, tmp_path):
    import mlflow

    class Tariff(mlflow.pyfunc.PythonModel):
        def predict(self, context, model_input, params=None):
            with open(context.artifacts["rates"]) as file:
                rates = json.load(file)
            price = model_input["zone"].map(rates.__getitem__) * model_input["km"] * params["tax"]
            return pd.DataFrame({"price": price, "band": np.where(price > 10, "high", "low")})

    (rates := tmp_path / "rates.json").write_text('{"inner": 2.0, "outer": 3.5}')
    rows = pd.DataFrame({"zone": ["inner", "outer"] * 2, "km": np.array([1, 4, 9, 2], np.int32)})
    options = {"python_model": Tariff(), "artifacts": {"rates": str(rates)}, "input_example": rows}
    signature = mlflow.models.infer_signature(rows, params={"tax": 1.0})
    mlflow.pyfunc.save_model(
        folder := tmp_path / "m", signature=signature, pip_requirements=[], **options
    )
    with pytest.raises(bo.ModelError, match="trust=True"):
        bo.load(folder)
    with pytest.raises(bo.ModelError, match="fallback=False"):
        bo.load(folder, trust=True, fallback=False)
    right = mlflow.pyfunc.load_model(folder).predict(rows, params={"tax": 1.5})
    graph = bo.load(folder, trust=True, params={"tax": 1.5})
    shutil.rmtree(folder)
    rates.unlink()
    found = graph.transform(spark.createDataFrame(rows.assign(other=1)).coalesce(1)).collect()
    assert [row.prediction.asDict() for row in found] == right.to_dict("records")


def test_a_python_model_gets_its_optional_columns_only_if_the_table_has_them(spark, tmp_path):
    import mlflow
    from mlflow.types import ColSpec, Schema

    class Price(mlflow.pyfunc.PythonModel):
        def predict(self, context, model_input, params=None):
            rebate = model_input.get("rebate", context.model_config["rebate"])
            return (model_input["list"] - rebate).fillna(-1).to_numpy()

    columns = [ColSpec("double", "list"), ColSpec("long", "rebate", required=False)]
    options = {"signature": mlflow.models.ModelSignature(Schema(columns)), "pip_requirements": []}
    mlflow.pyfunc.save_model(
        folder := tmp_path / "m", python_model=Price(), model_config={"rebate": 1}, **options
    )
    rows = pd.DataFrame({"list": [10.0, 20.0], "rebate": [3, None]})
    assert_as_mlflow(folder, rows, trust=True)
    assert_as_mlflow(folder, rows[["list"]], trust=True)
    bo.load(folder, trust=True, model_config={"rebate": 5}).save(tmp_path / "saved")
    graph = bo.load(tmp_path / "saved", trust=True)
    found = graph.transform(spark.createDataFrame(rows[["list"]]).coalesce(1)).collect()
    assert [row.prediction for row in found] == [5, 15]
    with pytest.raises(bo.GraphError, match="list"):
        graph.run(rows[["rebate"]])
    with pytest.raises(
        bo.ModelError, match=r"model_config has \['tax'\], which MLflow would ignore"
    ):
        bo.load(folder, trust=True, model_config={"tax": 5})


def test_a_python_model_may_lack_a_signature_or_take_type_hints(tmp_path):
    import mlflow

    def total(model_input):
        return model_input["b"] + model_input["c"]

    class Shout(mlflow.pyfunc.PythonModel):
        def predict(self, model_input: list[str], params=None) -> list[str]:
            return [text.upper() for text in model_input]

    mlflow.pyfunc.save_model(tmp_path / "a", python_model=total, pip_requirements=[])
    assert_as_mlflow(tmp_path / "a", trust=True)
    mlflow.pyfunc.save_model(tmp_path / "b", python_model=Shout(), pip_requirements=[])
    found = bo.load(tmp_path / "b", trust=True).run({"features": ["hi", "you"]})
    assert found["prediction"].tolist() == ["HI", "YOU"]


def test_the_signature_gives_the_form_of_answers_that_no_probe_row_gets(tmp_path):
    import mlflow

    def locate(model_input):
        return np.array(
            [{"Oslo": [59.9, 10.8], "Lima": [-12.0, -77.0]}[c] for c in model_input.city]
        )

    rows = pd.DataFrame({"city": ["Lima", "Oslo", "Lima"]})
    signature = mlflow.models.infer_signature(rows, locate(rows))
    mlflow.pyfunc.save_model(
        tmp_path / "m", python_model=locate, signature=signature, pip_requirements=[]
    )
    assert_as_mlflow(tmp_path / "m", rows, trust=True)


def test_a_python_model_gets_tensors_in_the_shapes_and_dtypes_of_its_signature(tmp_path):
    import mlflow

    def blend(model_input):
        return model_input["patch"].sum(1) * (model_input["id"] >> 1)[:, None]

    rows = {"patch": X.reshape(-1, 2, 3), "id": np.arange(40) + 2**30}
    signature = mlflow.models.infer_signature(rows)
    mlflow.pyfunc.save_model(
        tmp_path / "m", python_model=blend, signature=signature, pip_requirements=[]
    )
    found = bo.load(tmp_path / "m", trust=True).run(rows)["prediction"]
    assert found.tolist() == blend(rows).tolist()


def test_a_model_opens_by_its_run_its_version_or_its_alias(tmp_path, monkeypatch):
    import mlflow
    import xgboost

    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    for name in ("MLFLOW_TRACKING_URI", "MLFLOW_REGISTRY_URI"):
        monkeypatch.setenv(name, (tmp_path / "store").as_uri())
    client, models = mlflow.MlflowClient(), []
    experiment = client.create_experiment("rents")
    for sign in (1, -1):
        models.append(xgboost.XGBRegressor(n_estimators=2, n_jobs=1).fit(TABLE, sign * Y))
        with mlflow.start_run(experiment_id=experiment) as run:
            mlflow.xgboost.log_model(
                models[-1], name="m", registered_model_name="rent", pip_requirements=[]
            )
    client.set_registered_model_alias("rent", "live", "1")
    addresses = {"models:/rent@live": 0, "models:/rent/2": 1, f"runs:/{run.info.run_id}/m": 1}
    for address, which in addresses.items():
        assert_scores(bo.load(address), models[which].predict(TABLE))
    with pytest.raises(bo.ModelError, match=r"models:/rent@gone.*MLFLOW_TRACKING_URI"):
        bo.load("models:/rent@gone")
