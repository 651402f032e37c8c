"""The operators of ai.onnx.ml, against ONNX Runtime."""

import itertools

import numpy as np
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper

import bigops as bo
from bigops.interop.onnx.importer import describe

TRANSFORMS = ["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"]
MODES = [f"BRANCH_{name}" for name in ("LEQ", "LT", "GTE", "GT", "EQ", "NEQ")]
GRID = np.float32(list(itertools.product([-np.inf, -1, -0.0, 0.5, 1, np.inf, np.nan], repeat=3)))
SAMPLES = np.random.default_rng(0).normal(size=(40, 3)).astype(np.float32)


def model_of(nodes, outputs, version=3, **inputs):
    declared = [
        helper.make_tensor_value_info(
            name, helper.np_dtype_to_tensor_dtype(x.dtype), [None, *x.shape[1:]]
        )
        for name, x in inputs.items()
    ]
    results = [helper.make_empty_tensor_value_info(name) for name in outputs]
    opsets = [helper.make_opsetid("", 19), helper.make_opsetid("ai.onnx.ml", version)]
    graph = helper.make_graph(nodes, "test", declared, results)
    return helper.make_model(graph, opset_imports=opsets, ir_version=9)


def ml_node(op, inputs, outputs, **attrs):
    return helper.make_node(op, inputs, outputs, domain="ai.onnx.ml", **attrs)


def one_node(op, *xs, version=3, **attrs):
    inputs = {f"x{i}": x for i, x in enumerate(xs)}
    outputs = ["label", "y"] if op.endswith("Classifier") else ["y"]
    return model_of(
        [ml_node(op, list(inputs), outputs, **attrs)], outputs, version, **inputs
    ), inputs


def assert_as_runtime(model, inputs, only=("label", "y")):
    described = describe(model)
    assert not described.opaque and not described.unsupported
    session = onnxruntime.InferenceSession(model.SerializeToString())
    found = bo.import_onnx(model).run(inputs)
    for name in found.keys() & only:
        (expected,) = session.run([name], inputs)
        assert (found[name].dtype, found[name].shape) == (expected.dtype, expected.shape)
        if expected.dtype.kind == "f":
            np.testing.assert_allclose(found[name], expected, rtol=1e-4, atol=2e-5)
        else:
            assert found[name].tolist() == expected.tolist()


def check(op, *xs, only=("label", "y"), **attrs):
    assert_as_runtime(*one_node(op, *xs, **attrs), only)


def trees(prefix, targets, low=-1.0, high=1.0, seed=0, count=4):
    """Random full trees of depth 3. Each leaf has a weight for all of ``targets(tree)``."""
    rng = np.random.default_rng(seed)
    nodes = list(itertools.product(range(count), range(15)))
    weights = [(t, n, target) for t, n in nodes if n >= 7 for target in targets(t)]
    return {
        "nodes_treeids": [t for t, _ in nodes],
        "nodes_nodeids": [n for _, n in nodes],
        "nodes_modes": [str(rng.choice(MODES)) if n < 7 else "LEAF" for _, n in nodes],
        "nodes_featureids": rng.integers(0, 3, len(nodes)).tolist(),
        "nodes_values": rng.choice([-np.inf, -1, 0, 0.5, 0.7, np.inf, np.nan], len(nodes)).tolist(),
        "nodes_missing_value_tracks_true": rng.integers(0, 2, len(nodes)).tolist(),
        "nodes_truenodeids": [(2 * n + 1) * (n < 7) for _, n in nodes],
        "nodes_falsenodeids": [(2 * n + 2) * (n < 7) for _, n in nodes],
        f"{prefix}_treeids": [t for t, _, _ in weights],
        f"{prefix}_nodeids": [n for _, n, _ in weights],
        f"{prefix}_ids": [target for *_, target in weights],
        f"{prefix}_weights": rng.uniform(low, high, len(weights)).tolist(),
    }


@pytest.mark.parametrize("aggregate", ["SUM", "AVERAGE", "MIN", "MAX"])
@pytest.mark.parametrize("targets", [lambda tree: [tree % 3], lambda tree: [tree % 2, 2]])
def test_tree_regressors_with_every_mode(aggregate, targets):
    for seed, x in enumerate([GRID, GRID.astype(np.float64)] * 3):
        attrs = trees("target", targets, seed=seed) | {"base_values": [0.5, 1.0, 2.0]}
        check("TreeEnsembleRegressor", x, n_targets=3, aggregate_function=aggregate, **attrs)


def test_a_repeated_weight_counts_once_for_a_single_target():
    check("TreeEnsembleRegressor", GRID, n_targets=1, **trees("target", lambda tree: [0, 0]))


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("width", [1, 2])
def test_the_transforms_of_regressors(transform, width):
    attrs = trees("target", lambda tree: [tree % width], 0.01, 0.24)
    check("TreeEnsembleRegressor", GRID, n_targets=width, post_transform=transform, **attrs)
    linear = {"coefficients": [0.01, 0.02, 0.03] * width, "intercepts": [0.3, 0.8][:width]}
    check("LinearRegressor", SAMPLES, targets=width, post_transform=transform, **linear)


@pytest.mark.parametrize("transform", TRANSFORMS[:4])
@pytest.mark.parametrize("base", [None, [0.1], [0.1, 0.1]])
@pytest.mark.parametrize("low", [0.0, -0.25])
def test_tree_classifiers_with_one_score_for_two_classes(transform, base, low):
    attrs = trees("class", lambda tree: [0], low, 0.25) | {"classlabels_int64s": [5, 3]}
    attrs |= {"post_transform": transform, "base_values": base}
    # ONNX Runtime compares a margin with 0.5 if no weight is negative. XGBoost does not.
    only = ["y"] if (transform, low) == ("LOGISTIC", 0) else ["label", "y"]
    check("TreeEnsembleClassifier", GRID, only=only, **attrs)


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("classes", [2, 3])
def test_tree_classifiers_with_a_score_for_each_class(transform, classes):
    attrs = trees("class", lambda tree: range(classes), 0.01, 0.24)
    attrs |= {"classlabels_strings": ["c", "a", "b"][:classes], "post_transform": transform}
    model, inputs = one_node("TreeEnsembleClassifier", GRID, **attrs)
    # With two classes, ONNX Runtime's label is only whether the second score is positive.
    assert_as_runtime(model, inputs, only=["y"] if classes == 2 else ["label", "y"])
    found = bo.import_onnx(model).run(inputs)
    assert found["label"].tolist() == ["cab"[i] for i in found["y"].argmax(1)]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_tree_ensemble_with_sets(dtype):
    def tensor(values, dtype=dtype):
        return numpy_helper.from_array(np.array(values, dtype))

    check(
        "TreeEnsemble",
        GRID.astype(dtype),
        version=5,
        n_targets=2,
        tree_roots=[0, 3],
        nodes_modes=tensor([6, 1, 6, 3], np.uint8),
        nodes_featureids=[0, 1, 2, 2],
        nodes_splits=tensor([0, 0.5, 0, 0]),
        nodes_missing_value_tracks_true=[0, 1, 0, 0],
        membership_values=tensor([-1, 1, 7, np.nan, 0, np.nan]),
        nodes_truenodeids=[1, 0, 2, 4],
        nodes_trueleafs=[0, 1, 1, 1],
        nodes_falsenodeids=[2, 1, 3, 5],
        nodes_falseleafs=[0, 1, 1, 1],
        leaf_targetids=[0, 1, 0, 1, 0, 1],
        leaf_weights=tensor([1, 2, 3, 4, 0.5, 0.25]),
    )


@pytest.mark.parametrize(
    "name, at, value, message",
    [
        ("nodes_truenodeids", 3, 0, "cycle"),
        ("nodes_falsenodeids", 1, 99, "not there"),
        ("nodes_featureids", 0, -4, "out of range"),
        ("nodes_nodeids", 14, 13, "same id"),
        ("nodes_modes", 0, "BRANCH_ODD", "not known"),
        ("target_ids", 0, 1, "targets other than"),
        ("target_nodeids", 0, 77, "not there"),
    ],
)
def test_damaged_trees_are_refused(name, at, value, message):
    attrs = trees("target", lambda tree: [0])
    attrs[name][at] = value
    with pytest.raises(bo.BigOpsError, match=message):
        bo.import_onnx(one_node("TreeEnsembleRegressor", GRID, n_targets=1, **attrs)[0])


@pytest.mark.parametrize("transform", TRANSFORMS[:4])
@pytest.mark.parametrize("rows, labels", [(1, [7, 4]), (2, [7, 4]), (3, [7, 4, 9])])
def test_linear_classifiers(transform, rows, labels):
    attrs = {"coefficients": SAMPLES[:rows].ravel().tolist(), "intercepts": [0.1] * rows}
    for x in (SAMPLES, (SAMPLES * 3).astype(np.int64)):
        check("LinearClassifier", x, classlabels_ints=labels, post_transform=transform, **attrs)


@pytest.mark.parametrize("kernel", ["LINEAR", "POLY", "RBF", "SIGMOID"])
@pytest.mark.parametrize("classes", [2, 4])
def test_support_vector_machines(kernel, classes):
    rng, pairs = np.random.default_rng(1), classes * (classes - 1) // 2
    draw = lambda *shape: rng.normal(size=shape).ravel().tolist()  # noqa: E731
    counts = [3, 1, 2, 2][:classes]
    shared = {"kernel_type": kernel, "kernel_params": [0.3, 0.5, 3.0]}
    shared["support_vectors"] = draw(sum(counts), 3)
    attrs = shared | {"coefficients": draw(classes - 1, sum(counts)), "rho": draw(pairs)}
    attrs |= {"vectors_per_class": counts, "classlabels_strings": list("wxyz")[:classes]}
    check("SVMClassifier", SAMPLES, **attrs)
    check("SVMClassifier", SAMPLES, post_transform="LOGISTIC", **attrs)
    check("SVMClassifier", SAMPLES, prob_a=draw(pairs), prob_b=draw(pairs), **attrs)
    linear = {"coefficients": draw(classes, 3), "rho": [0.2], "kernel_params": [0.0] * 3}
    check("SVMClassifier", SAMPLES, classlabels_ints=list(range(classes)), **linear)
    attrs = shared | {"coefficients": draw(sum(counts)), "rho": [0.1], "n_supports": sum(counts)}
    check("SVMRegressor", SAMPLES, one_class=classes == 2, post_transform="LOGISTIC", **attrs)


WORDS = np.array([["a", ""], ["é", "b"], ["zz", "a"]], object)
WHOLE = np.array([[1, 2**53 + 1, -1], [0, 0, 0], [2**53, 7, -3]])
FINITE = np.float32([[1, -2, 0.5], [0, 0, 0], [-1, -3, -2.5]])


@pytest.mark.parametrize(
    "op, x, attrs",
    [
        ("Scaler", SAMPLES, {"offset": [1.0, 2.0, 3.0], "scale": [0.5, 2.0, 1.0]}),
        ("Scaler", WHOLE, {"offset": [1.0], "scale": [0.5]}),
        *[("Normalizer", FINITE, {"norm": norm}) for norm in ("MAX", "L1", "L2")],
        ("Binarizer", FINITE, {"threshold": 0.5}),
        ("Imputer", GRID, {"imputed_value_floats": [1.0, 2, 3], "replaced_value_float": np.nan}),
        ("Imputer", GRID, {"imputed_value_floats": [9.0]}),
        ("Imputer", WHOLE, {"imputed_value_int64s": [9], "replaced_value_int64": 2**53}),
        ("OneHotEncoder", WORDS, {"cats_strings": ["b", "é", "a"]}),
        ("OneHotEncoder", WHOLE, {"cats_int64s": [2**53, 0]}),
        ("OneHotEncoder", FINITE, {"cats_int64s": [0, -2, 1]}),
        ("CategoryMapper", WORDS, {"cats_strings": ["a", ""], "cats_int64s": [4, 7]}),
        ("CategoryMapper", WHOLE, {"cats_strings": ["a", ""], "cats_int64s": [4, 7]}),
        ("LabelEncoder", WORDS, {"version": 1, "classes_strings": ["b", "a"], "default_int64": 9}),
        ("LabelEncoder", WORDS, {"keys_strings": ["b", "a"], "values_floats": [1.5, 2]}),
        ("LabelEncoder", WHOLE, {"keys_int64s": [2**53], "values_strings": ["big"]}),
        ("LabelEncoder", GRID, {"version": 4, "keys_floats": [np.nan, 0], "values_int64s": [1, 2]}),
    ],
)
def test_preprocessors(op, x, attrs):
    check(op, x, **attrs)


def test_feature_vectorizer_cuts_and_pads():
    check("FeatureVectorizer", FINITE, FINITE[:, :1], FINITE, inputdimensions=[2, 3, 3])


def test_array_feature_extractor_picks_columns():
    nodes = [
        helper.make_node("Constant", [], ["at"], value_ints=[2, 0]),
        ml_node("ArrayFeatureExtractor", ["x", "at"], ["y"]),
    ]
    assert_as_runtime(model_of(nodes, ["y"], x=SAMPLES), {"x": SAMPLES})


def test_an_unknown_category_is_a_bad_row_without_zeros():
    model, _ = one_node("OneHotEncoder", WORDS[:, :1], cats_strings=["a", "é"], zeros=0)
    found = bo.import_onnx(model).run({"x0": WORDS[:, :1]}, on_error="null")
    assert found["y"][:2].tolist() == [[[1, 0]], [[0, 1]]]
    assert [error and "categories" in error for error in found["_error"]] == [None, None, True]


def test_zip_map_gives_an_array_with_labels_or_a_map(spark):
    nodes = [
        helper.make_node("Softmax", ["v"], ["p"]),
        ml_node("ZipMap", ["p"], ["scores"], classlabels_strings=["no", "yes"]),
    ]
    model = model_of(nodes, ["p"], v=np.zeros((1, 2), np.float32))
    entry = helper.make_map_type_proto(
        TensorProto.STRING, helper.make_tensor_type_proto(TensorProto.FLOAT, [])
    )
    model.graph.output.append(
        helper.make_value_info("scores", helper.make_sequence_type_proto(entry))
    )
    graph = bo.import_onnx(model)
    assert graph.metadata == {"scores": {"labels": ["no", "yes"]}}
    df = spark.createDataFrame([([0.0, 0.0],), ([0.0, float(np.log(3))],)], "v array<float>")

    arrays = graph.transform(df)
    assert arrays.schema["scores"].metadata["labels"] == ["no", "yes"]
    found = [row.scores for row in arrays.collect()]
    np.testing.assert_allclose(found, [[0.5, 0.5], [0.25, 0.75]], rtol=1e-6)

    maps = graph.transform(df, outputs="scores", layout="map")
    assert maps.schema["scores"].dataType.simpleString() == "map<string,float>"
    assert maps.collect()[1].scores == pytest.approx({"no": 0.25, "yes": 0.75})


def test_a_dictionary_feeds_dict_vectorizer():
    nodes = [ml_node("DictVectorizer", ["basket"], ["y"], string_vocabulary=["tea", "jam"])]
    entries = helper.make_map_type_proto(
        TensorProto.STRING, helper.make_tensor_type_proto(TensorProto.FLOAT, [])
    )
    model = model_of(nodes, ["y"])
    model.graph.input.append(helper.make_value_info("basket", entries))
    rows = [{"jam": 2.0, "new": 5.0}, {"tea": 1.0, "jam": 0.5}]
    session = onnxruntime.InferenceSession(model.SerializeToString())
    expected = [session.run(None, {"basket": row})[0][0] for row in rows]
    np.testing.assert_array_equal(bo.import_onnx(model).run({"basket": rows})["y"], expected)
