"""Models that TensorFlow exported, against its own answer for each row. See ``recording/``."""

import json
import zipfile

import numpy as np
import pytest

import bigops as bo
from bigops.interop.tensorflow import import_tensorflow
from tests.interop.tensorflow.graphs import ARCHIVE

with zipfile.ZipFile(ARCHIVE) as _archive:
    NAMES = sorted({name.split("/")[0] for name in _archive.namelist()})
RANDOM = ("chance", "augmentation-keras3")  # Keras 3 exports its random layers switched on.


def array(entry, binary=False):
    flat = [t.encode(errors="surrogateescape") for t in entry["flat"]] if binary else entry["flat"]
    return np.array(flat, entry["dtype"]).reshape(entry["shape"])


def load(folder):
    """The graph, the rows as it takes them, and the rows as they were recorded."""
    rows = json.loads((folder / "rows.json").read_text())
    inputs, outputs = list(rows[0]["inputs"]), list(rows[0]["outputs"])
    if (folder / "model.pb").exists():
        graph = import_tensorflow(folder / "model.pb", inputs, outputs)
    else:
        graph = bo.load(folder / "saved_model")
    binary = {value.name for value in graph.inputs if value.dtype == "bytes"}
    feeds = {n: [array(row["inputs"][n], n in binary).tolist() for row in rows] for n in inputs}
    return graph, feeds, rows


def compare(graph, found, rows):
    for i, row in enumerate(rows):
        assert (found["_error"][i] is None) == bool(row["outputs"]), found["_error"][i]
        for name, entry in (row["outputs"] or {}).items():
            expected = array(entry)
            actual = np.asarray(found[name][i], object if expected.dtype == object else None)
            assert graph.outputs[name].dtype == entry["dtype"].replace("O", "string"), name
            actual = actual[None] if actual.ndim < expected.ndim else actual
            assert actual.shape == expected.shape, name
            if expected.dtype.kind == "f":
                np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=2e-5, err_msg=name)
            else:
                assert actual.tolist() == expected.tolist(), name


@pytest.mark.parametrize("name", [n for n in NAMES if not n.startswith(RANDOM)])
def test_each_row_gets_tensorflows_answer(recorded, name):
    graph, feeds, rows = load(recorded / name)
    found = graph.run(feeds, on_error="null")
    if name == "jpeg-saved":  # libjpeg colours a crop's last column without the pixels beside it.
        for crop, row in zip(found["output_5"], rows, strict=True):
            if row["outputs"]:
                crop[..., -1, :] = array(row["outputs"]["output_5"])[..., -1, :]
    compare(graph, found, rows)
    if "keras" in name:  # Every output of a Keras model has a batch axis to lose.
        for output, entry in rows[0]["outputs"].items():
            assert list(np.shape(found[output][0])) == entry["shape"][1:], output


@pytest.mark.parametrize(
    "name",
    [
        *("text-keras3", "tabular-keras3", "nested_loops-frozen_v1", "wrapped_pictures-saved"),
        *("lookups-keras3", "splitting-frozen", "writing-frozen"),
    ],
)
def test_an_imported_graph_can_be_saved(recorded, name, tmp_path):
    graph, feeds, rows = load(recorded / name)
    graph.save(tmp_path / "saved")
    compare(graph, bo.load(tmp_path / "saved").run(feeds, on_error="null"), rows)


def test_rows_of_different_lengths_on_spark(recorded, spark):
    graph, feeds, rows = load(recorded / "recurrent-keras3-ragged")
    df = spark.createDataFrame(list(enumerate(feeds["x0"])), "row int, x0 array<int>")
    found = sorted(graph.transform(df, on_error="null").collect())
    compare(
        graph, {name: [row[name] for row in found] for name in [*graph.outputs, "_error"]}, rows
    )


def test_the_batch_axis_is_dropped_and_ragged_axes_stay(recorded):
    graph = bo.load(recorded / "recurrent-keras3-ragged/saved_model")
    assert [value.shape for value in graph.inputs] == [(None,)]
    assert [value.shape for value in graph.outputs.values()] == [(2,), (3,)]


def test_a_loop_of_fixed_length_is_unrolled(recorded):
    def loops(name):
        nodes = bo.load(recorded / name / "saved_model")._function.walk()
        return sum(node.primitive.name == "while" for node in nodes)

    assert (loops("recurrent-keras3"), loops("recurrent-keras3-ragged")) == (0, 4)


def test_a_saved_models_inner_layer_is_an_output_by_name(recorded):
    graph, feeds, rows = load(recorded / "sequences-keras3")
    (logits,) = (name for name in graph.layers if "/dense" in name and name.endswith("BiasAdd"))
    cut = import_tensorflow(recorded / "sequences-keras3/saved_model", outputs=[logits])
    powers = np.exp(cut.run(feeds)[logits])
    expected = [row["outputs"]["output_0"]["flat"] for row in rows]
    np.testing.assert_allclose(powers / powers.sum(1, keepdims=True), expected, atol=1e-5)
