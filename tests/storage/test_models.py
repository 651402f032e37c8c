"""Models go to and come from a path that only Spark reaches."""

import numpy as np
import onnx
import pytest

import bigops as bo
from tests.storage.remote import mounted

WEIGHTS = np.arange(600, dtype="float32").reshape(2, 300)


def product():
    x = bo.Input("x", "float32", (2,))
    return bo.Graph([x], {"y": x @ WEIGHTS})


def check(graph):
    np.testing.assert_array_equal(graph.run({"x": [[1, 1]]})["y"], [WEIGHTS.sum(axis=0)])


def test_a_graph_is_saved_and_loaded(spark, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    store = mounted(spark, tmp_path / "store")
    product().save(f"{store}/model")
    check(bo.load(f"{store}/model"))
    assert [path.name for path in tmp_path.iterdir()] == ["store"]
    (tmp_path / "store" / "notes").write_text("no model")
    with pytest.raises(bo.ModelError, match=f"Cannot load {store}/notes: it is damaged"):
        bo.load(f"{store}/notes")


def test_an_onnx_model_comes_with_its_external_weights(spark, tmp_path):
    store = mounted(spark, tmp_path)
    product().export_onnx(file := tmp_path / "model.onnx")
    onnx.save(onnx.load(file), file, save_as_external_data=True, location="weights.bin")
    assert file.stat().st_size < WEIGHTS.nbytes
    check(bo.load(f"{store}/model.onnx"))
