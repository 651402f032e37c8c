"""Models that start from bytes or vocabulary files, and those that draw random numbers."""

import shutil

import numpy as np
import pytest

import bigops as bo
from tests.interop.tensorflow.graphs import CODES, const, node, placeholder
from tests.interop.tensorflow.test_recorded import array, compare, load


@pytest.mark.parametrize(
    ("name", "dtypes"),
    [
        ("examples-saved", ["bytes"]),
        ("pictures-saved", ["bytes"]),
        ("wrapped_pictures-saved", ["bytes", "string"]),
        ("crossing-keras3", ["string", "int64", "float32"]),
    ],
)
def test_an_input_is_bytes_only_if_it_is_decoded(recorded, name, dtypes):
    assert [value.dtype for value in load(recorded / name)[0].inputs] == dtypes


def test_a_bad_record_says_what_is_wrong(recorded):
    graph, feeds, _ = load(recorded / "examples-saved")
    assert graph.run(feeds, on_error="null")["_error"].tolist()[3:] == [
        "The feature 'size' is missing, and has no default.",
        "The feature 'size' must have 2 values.",
        "The feature 'size' must be float32, not int64.",
        "The bytes are not a serialized tf.Example.",
    ]


def test_an_estimators_export_scores_a_binary_column(recorded, spark):
    graph, feeds, rows = load(recorded / "feature_columns-with_assets_v1")
    df = spark.createDataFrame(list(enumerate(feeds["x0"])), "row int, x0 binary")
    found = sorted(graph.transform(df, on_error="null").collect())
    compare(graph, {n: [row[n] for row in found] for n in [*graph.outputs, "_error"]}, rows)


def vocabulary_graph(path):
    text = {"tensor": {"dtype": CODES["string"], "strings": [path.encode()]}}
    dtypes = {"key_dtype": {"type": CODES["string"]}, "value_dtype": {"type": CODES["int64"]}}
    return [
        placeholder("x", (None,), CODES["string"]),
        node("path", "Const", value=text),
        node("table", "HashTable", **dtypes),
        node("fill", "InitializeTableFromTextFile", "table", "path", key_index=-2, value_index=-1),
        const("none", -1, "int64"),
        node("y", "LookupTableFind", "table", "x", "none"),
    ]


@pytest.mark.parametrize("path", ["words.txt", "/trained/here/words.txt", r"C:\model\words.txt"])
def test_a_frozen_graph_finds_its_vocabulary_beside_it(write, tmp_path, path):
    (tmp_path / "words.txt").write_bytes(b"cat\r\ndog\r\n")
    graph = bo.load(write(vocabulary_graph(path)))
    assert graph.run({"x": ["dog", "eel"]})["y"].tolist() == [1, -1]


def test_a_vocabulary_elsewhere_is_never_read(write, tmp_path_factory):
    (file := tmp_path_factory.mktemp("elsewhere") / "words.txt").write_text("cat\n")
    with pytest.raises(bo.ModelError, match="leaves the model's folder"):
        bo.load(write(vocabulary_graph(str(file))))


def test_a_word_that_is_not_utf8_is_reported_and_keeps_the_others_ids(write, tmp_path):
    (tmp_path / "words.txt").write_bytes(b"caf\xc3\ncaf\n")
    with pytest.warns(UserWarning, match=r"1 of .* can never match.*caf\\xc3"):
        graph = bo.load(write(vocabulary_graph("words.txt")))
    assert graph.run({"x": ["caf"]})["y"].tolist() == [1]


def test_a_missing_shard_is_named(recorded, tmp_path):
    source = recorded / "split_and_narrow_weights-sharded/saved_model"
    shard = sorted(shutil.copytree(source, tmp_path / "m").glob("variables/*data*"))[2]
    shard.unlink()
    with pytest.raises(bo.ModelError, match=f"{shard.name}' is missing"):
        bo.load(tmp_path / "m")


def test_weights_keep_their_names(recorded, write):
    assert "kernel" in load(recorded / "split_and_narrow_weights-sharded")[0].parameters
    nodes = [placeholder("x"), const("dense/w", np.eye(2)), node("y", "MatMul", "x", "dense/w")]
    assert list(bo.load(write(nodes)).parameters) == ["dense/w"]


def test_a_variable_that_the_model_changes_is_refused(write):
    nodes = [placeholder("x"), node("update", "AssignVariableOp", "x", "x")]
    with pytest.raises(bo.ModelError, match="cannot depend on state"):
        bo.load(write([*nodes, node("y", "Neg", "x", "^update")]))


@pytest.mark.parametrize("name", ["chance-saved", "chance-saved_v1"])
def test_random_operators_have_tensorflows_distributions_and_depend_on_the_row(recorded, name):
    graph, _, rows = load(recorded / name)
    samples, shuffled, steps = graph.run({"x0": [3, 4, 3]}).values()
    for ours, theirs in zip(samples[0], array(rows[0]["outputs"][min(graph.outputs)]), strict=True):
        grid = np.sort(theirs)[:, None]
        assert np.abs((ours <= grid).mean(1) - (theirs <= grid).mean(1)).max() < 0.14
    assert (samples[0] == samples[2]).all() and (samples[0] != samples[1]).any(1).all()
    assert (graph.run({"x0": [4]})[min(graph.outputs)][0] == samples[1]).all()
    assert sorted(shuffled[0]) == list(range(50)) != shuffled[0].tolist()
    assert len(set(steps[0].tolist())) == 5, "Each trip of a loop draws its own."


@pytest.mark.parametrize("name", ["chance_layers-keras3", "chance_layers-keras2"])
def test_dropout_that_stays_on_draws_a_mask_for_each_call_and_row(recorded, name):
    graph = load(recorded / name)[0]
    found = graph.run({"x0": np.ones((2, 3, 400), "float32"), "x1": [1, 2]})
    first, second = (y for y in found.values() if y.shape == (2, 3, 400))
    np.testing.assert_allclose(np.unique(first), [0, 4 / 3], rtol=1e-6)
    assert abs((first == 0).mean() - 0.25) < 0.03
    for other in (second[0], first[1]):
        assert abs(((first[0] == 0) & (other == 0)).mean() - 0.25**2) < 0.03


def test_a_random_model_without_inputs_asks_for_a_key(write):
    path = write([const("shape", [1, 3], "int32"), node("y", "RandomUniform", "shape")])
    with pytest.raises(bo.ModelError, match=r"key=bo\.Input"):
        bo.load(path)
    graph = bo.load(path, key=bo.Input("id", "int64"))
    first, second, again = graph.run({"id": [1, 2, 1]})["y"].tolist()
    assert first == again != second


def test_a_null_is_missing_to_a_model_that_tests_for_nan(write):
    nodes = [placeholder("x", (None,)), node("absent", "IsNan", "x"), const("fill", 7)]
    graph = bo.load(write([*nodes, node("y", "SelectV2", "absent", "fill", "x")]))
    assert graph.run({"x": [1, None]})["y"].tolist() == [1, 7]
