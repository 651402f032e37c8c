"""Graphs that MLflow saves and serves. tests/platforms has its servers."""

import json
import os
from importlib import metadata

import numpy as np
import pandas as pd
import pytest

import bigops as bo
from bigops.mlflow import save_model

os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
pytestmark = pytest.mark.filterwarnings("ignore")

X = np.random.default_rng(0).integers(0, 20, (200, 3)) / 10


def serve(graph, path, **options):
    import mlflow

    save_model(graph, path, **options)
    return mlflow.pyfunc.load_model(path)


def post(model, **request):
    """The answer of MLflow's scoring server, without its socket."""
    from mlflow.pyfunc.scoring_server import invocations

    schema = model.metadata.get_input_schema()
    answer = invocations(json.dumps(request), "application/json", model, schema)
    return json.loads(answer.response)["predictions"]


def requirements(path):
    lines = (path / "requirements.txt").read_text().split()
    pinned = dict(line.lower().split("==") for line in lines if not (path / line).is_file())
    # The name on the package index is another's, so the model brings its own wheel.
    assert "bigops" not in pinned and len(pinned) == len(lines) - 1
    return pinned


def test_columns_of_every_kind_with_nulls(tmp_path):
    city, age, rate = (
        bo.Input("city", "string"),
        bo.Input("age", "float32"),
        bo.Input("r", "float64"),
    )
    n, tags = bo.Input("unit count", "int64"), bo.Input("tags", "float64", (None,))
    size = bo.lookup(city, ["Oslo"], [2**60 + 1], 0)
    outputs = {
        "size": size + n,
        "filled": bo.fill_null(age, 30),
        "lacks": bo.isnan(rate),
        "both": bo.Table({"city": city, "twice": 2 * tags}),
        "pair": bo.stack([size, n]),
        "items": bo.records(tag=tags[:1]),
    }
    graph = bo.Graph([city, age, rate, n, tags, bo.Input("unused", "bool")], outputs)
    model = serve(graph, tmp_path / "m")
    assert [(x.name, str(x.type)) for x in model.metadata.signature.inputs] == [
        ("city", "DataType.string"),
        ("age", "DataType.double"),
        ("r", "DataType.double"),
        ("unit count", "DataType.long"),
        ("tags", "Array(double)"),
    ]
    assert model.metadata.signature.outputs.input_names() == list(outputs)
    rows = [
        {"city": "Oslo", "age": None, "r": 1.0, "unit count": 2, "tags": [0.5, 2.0]},
        {"city": None, "age": 4.5, "r": None, "unit count": 3, "tags": [3.0]},
    ]
    first = {"size": 2**60 + 3, "filled": 30, "lacks": False, "pair": [2**60 + 1, 2]}
    second = {"size": None, "filled": 4.5, "lacks": True, "pair": None}
    assert post(model, dataframe_records=rows) == [
        {**first, "both": {"city": "Oslo", "twice": [1, 4]}, "items": [{"tag": 0.5}]},
        {**second, "both": {"city": None, "twice": [6]}, "items": [{"tag": 3}]},
    ]
    assert model.predict(pd.DataFrame(rows, ["a", "b"])).filled.to_dict() == {"a": 30, "b": 4.5}
    assert bo.load(tmp_path / "m").run(rows)["size"].tolist() == [2**60 + 3, None]
    pinned = requirements(tmp_path / "m")
    assert pinned["numpy"] == metadata.version("numpy")
    assert not {"pyspark", "tokenizers", "pillow", "scikit-learn", "xoscar"} & pinned.keys()


def test_vectors_are_tensors(tmp_path):
    x = bo.Input("x", "float64", 3)
    model = serve(bo.Graph([x], {"y": x[:2] - x[2]}), tmp_path / "m")
    expected = X[:, :2] - X[:, 2:]
    for rows in X, {"x": X}, pd.DataFrame({"x": list(X)}):
        np.testing.assert_allclose(np.stack(model.predict(rows).y), expected)
    assert post(model, inputs=[[5, 3, 1]]) == [{"y": [4, 2]}]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("told", ["import_model", "save_model"])
def test_an_imported_model_is_served_for_the_types_of_its_example(dtype, told, tmp_path):
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler
    from xgboost import XGBRegressor

    rows = pd.DataFrame(X, columns=list("abc")).astype(dtype).mask(X == 0.3)
    fitted = make_pipeline(StandardScaler(), XGBRegressor(n_estimators=20, n_jobs=1))
    fitted.fit(rows, X.sum(1))
    graph = bo.import_model(fitted, rows if told == "import_model" else None)
    example = rows.assign(label=1) if told == "save_model" else None
    model = serve(graph, tmp_path / "m", input_example=example)
    assert model.metadata.signature.inputs.required_input_names() == list("abc")
    for found in model.predict(rows), bo.load(tmp_path / "m").run(rows):
        np.testing.assert_allclose(found["prediction"], fitted.predict(rows), atol=1e-5)


def test_an_image_needs_pillow(tmp_path):
    from tests.models.samples import picture

    file = bo.Input("file", "bytes")
    graph = bo.Graph([file], {"height": bo.shape(bo.decode_image(file))[0]})
    model = serve(graph, tmp_path / "m", extra_pip_requirements=["idna==3.0"])
    assert model.predict(pd.DataFrame({"file": [picture(12, 5)]})).height.tolist() == [12]
    assert {"pillow", "idna"} <= requirements(tmp_path / "m").keys()


def test_a_step_in_its_own_library_needs_that_library_and_trust(tmp_path, monkeypatch):
    import mlflow
    from sklearn.neighbors import KNeighborsRegressor

    fitted = KNeighborsRegressor(1).fit(X, X.sum(1))
    model = serve(bo.import_model(fitted), tmp_path / "m", input_example=X[:2])
    np.testing.assert_allclose(model.predict(X).prediction, fitted.predict(X))
    assert {"scikit-learn", "pyspark"} <= requirements(tmp_path / "m").keys()
    with pytest.raises(bo.ModelError, match="trust=True"):
        bo.load(tmp_path / "m")
    monkeypatch.setenv("MLFLOW_ALLOW_PICKLE_DESERIALIZATION", "false")
    with pytest.raises(bo.ModelError, match="holds a pickle"):
        mlflow.pyfunc.load_model(tmp_path / "m")


def test_a_graph_that_looks_across_rows_is_refused_before_anything_is_written(tmp_path):
    x = bo.Input("x", "float64")
    with pytest.raises(bo.GraphError, match="freeze"):
        save_model(bo.Graph([x], {"y": x - bo.rows.mean(x)}), tmp_path / "m")
    assert not list(tmp_path.iterdir())
