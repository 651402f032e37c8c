"""Folders made by hand. tests/models has those that MLflow writes."""

import json
import pickle

import pytest

import bigops as bo
from bigops.interop.mlflow.folder import MAX_DESCRIPTION_BYTES


def folder(path, flavours, columns=()):
    inputs = json.dumps([{"type": "double", "name": name} for name in columns])
    (path / "MLmodel").write_text(
        json.dumps({"flavors": flavours, "signature": {"inputs": inputs}})
    )
    return path


def test_the_signatures_columns_feed_a_vector(tmp_path):
    x = bo.Input("x", "float64", 2)
    bo.Graph([x], {"y": x[0] - x[1]}).export_onnx(tmp_path / "model.onnx")
    graph = bo.load(folder(tmp_path, {"onnx": {"data": "model.onnx"}}, ["a b", "c"]))
    assert graph.run({"c": [1], "a b": [5]})["y"].tolist() == [4]
    assert graph.run({"c": [1], "a b": [5]})["prediction"].tolist() == [4]


def test_a_model_that_was_logged_as_not_batchable_is_refused(tmp_path):
    description = {"flavors": {"python_function": {}}, "inference": {"batchable": {"value": False}}}
    (tmp_path / "MLmodel").write_text(json.dumps(description))
    with pytest.raises(bo.ModelError, match="depend on its batch"):
        bo.load(tmp_path, trust=True)


@pytest.mark.parametrize("name", ["model.pkl", "model.onnx", "model"])
@pytest.mark.parametrize("flavour, entry", [("sklearn", "pickled_model"), ("lightgbm", "data")])
def test_a_pickle_is_not_opened_without_trust_whatever_it_is_called(
    flavour, entry, name, tmp_path, monkeypatch
):
    pytest.importorskip("joblib")
    (tmp_path / name).write_bytes(pickle.dumps([1]))
    monkeypatch.setattr("joblib.load", lambda *_: pytest.fail("unpickled"))
    with pytest.raises(bo.ModelError, match=r"trust=True|ONNX|damaged"):
        bo.load(folder(tmp_path, {flavour: {entry: name}}))


@pytest.mark.parametrize(
    "flavours, message",
    [
        ({"python_function": {}, "prophet": {}}, "python_function, prophet, and .*trust=True"),
        ({"prophet": {}}, "Log it with the flavour python_function"),
        ({"onnx": {}, "python_function": {"loader_module": "mine"}}, "loader is mine.*trust=True"),
        ({"onnx": {"twist": 1}}, r"ignore_keys=\['flavors.onnx.twist'\]"),
        ({"onnx": {"data": "../model.onnx"}}, "not in the folder"),
        ({"onnx": {"data": "."}}, "MLflow folder again"),
        ({"onnx": {}}, "damaged"),
        ({"onnx": "x" * MAX_DESCRIPTION_BYTES}, "larger than"),
    ],
    ids=["unknown", "no pyfunc", "loader", "key", "outside", "itself", "incomplete", "oversized"],
)
def test_a_folder_that_cannot_be_read_says_why(flavours, message, tmp_path):
    with pytest.raises(bo.ModelError, match=message):
        bo.load(folder(tmp_path, flavours))
