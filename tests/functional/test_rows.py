"""Dataset values in memory, against NumPy and pandas."""

import numpy as np
import onnxruntime
import pandas as pd
import pytest

import bigops as bo
from bigops.runtime.freeze import fixed_by, freeze_values
from bigops.runtime.memory import MemoryDataset
from tests.functional.keyed_cases import CASES, DATA, check, graph_of, listed

rng = np.random.default_rng(2)
key, x = bo.Input("key", "string"), bo.Input("x", "float64")
TABLE = pd.DataFrame({"key": rng.choice(list("abcde"), 200), "x": rng.normal(size=200)})
FEED = {"key": TABLE.key.tolist(), "x": TABLE.x.to_numpy()}


def run(value, feed=FEED, **options):
    return bo.Graph([key, x], {"y": value}).run(feed, **options)["y"]


def freeze(graph, feed=FEED, only=None):
    fixed = None if only is None else fixed_by(graph._signature, only)
    dataset = MemoryDataset(feed, len(next(iter(feed.values()))))
    return bo.Graph._of(freeze_values(graph._signature, dataset, fixed))


@pytest.fixture
def passes(monkeypatch):
    seen, aggregate = [], MemoryDataset.aggregate
    monkeypatch.setattr(MemoryDataset, "aggregate", lambda *a: seen.append(1) or aggregate(*a))
    return seen


@pytest.mark.parametrize("keys", [(), ("shop",), ("day",), ("shop", "day", "n")])
def test_every_reduction_with_nulls_and_nan_in_one_pass(passes, keys, tmp_path):
    graph_of(CASES, keys).save(tmp_path / "graph")
    found = bo.load(tmp_path / "graph").run(DATA)
    check({name: listed(array) for name, array in found.items()}, CASES, keys)
    assert len(passes) == 1


def test_without_rows():
    outputs = {kind: getattr(bo.rows, kind)(x) for kind in ("count", "sum", "mean", "max")}
    outputs |= {"all": bo.rows.all(x > 0), "n": bo.rows.count(), "q": bo.rows.quantile(x, 0.5)}
    found = bo.Graph([x], outputs).run({"x": [None]})
    assert [cells.tolist()[0] for cells in found.values()] == [0, 0, None, None, True, 1, None]
    assert run(bo.rows.vocabulary(key), {"key": [None]}).tolist() == [[]]
    assert run(bo.rows.sum(x, by=key), {"key": [None], "x": [1]}).tolist() == [None]
    assert run(bo.rows.encode(key), {"key": [None]}).tolist() == [None]


@pytest.mark.parametrize("reduce", [bo.rows.sum, lambda v: bo.rows.quantile(v, 0.5)])
def test_rows_of_different_shapes_are_refused(reduce):
    v = bo.Input("v", "float64", (None,))
    with pytest.raises(bo.GraphError, match=r"shapes \[1\] and \[2\]"):
        bo.Graph([v], {"y": reduce(v)}).run({"v": [[1], [1, 2]]})


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: bo.rows.mean(x, by="key"), "takes a value"),
        (lambda: bo.rows.mean(x, by=()), "takes a value"),
        (lambda: bo.rows.mean(x, by=bo.stack([x, x])), "one number or string"),
        (lambda: bo.rows.mean(x, default=0), "needs by="),
        (lambda: bo.rows.mean(x, by=key, default=[1, 2]), "default must be"),
        (lambda: bo.rows.mean(x, skip_nan="no"), "True or False"),
        (lambda: bo.rows.quantile(x, 50), "from 0 to 1"),
        (lambda: bo.rows.quantile(x, x), "q is a number"),
        (lambda: bo.rows.quantile(x, 0.5, tolerance=2), "below 1"),
        (lambda: bo.rows.vocabulary(key, size=-1), "at least 0"),
        (lambda: bo.rows.histogram(x, [2, 1]), "must ascend"),
        (lambda: bo.rows.histogram(x, 10), "two or more"),
        (lambda: bo.rows.bucket(x, 1), "at least 2"),
        (lambda: bo.grad(bo.rows.quantile(x, 0.5), [x]), "no gradient"),
    ],
)
def test_mistakes_are_named_while_the_graph_is_built(build, message):
    with pytest.raises(bo.GraphError, match=message):
        build()


def test_features_are_those_of_pandas():
    grouped = TABLE.groupby("key").x
    z = (TABLE.x - grouped.transform("mean")) / grouped.transform("std", ddof=0)
    np.testing.assert_allclose(run(bo.rows.standardize(x, by=key)), z)
    np.testing.assert_array_equal(run(bo.rows.bucket(x, 8)), pd.qcut(TABLE.x, 8, labels=False))
    halves = grouped.transform(lambda v: v >= v.median())
    np.testing.assert_array_equal(run(bo.rows.bucket(x, 2, by=key)), halves)
    blend = (grouped.transform("sum") + 4 * TABLE.x.mean()) / (grouped.transform("count") + 4)
    encoded = freeze(bo.Graph([key, x], {"y": bo.rows.target_encode(x, by=key, smoothing=4)}))
    np.testing.assert_allclose(encoded.run({"key": FEED["key"]})["y"], blend)
    order = sorted("abcde", key=lambda k: -FEED["key"].count(k))
    assert run(bo.rows.encode(key, 3)).tolist() == [min(order.index(k), 3) for k in FEED["key"]]


def test_a_constant_column_standardizes_to_zero_and_nan_has_its_own_bucket():
    np.testing.assert_allclose(run(bo.rows.standardize(x), {"x": [0.1] * 7}), 0, atol=1e-15)
    assert run(bo.rows.bucket(x, 2), {"x": [1, np.nan, 2, None]}).tolist() == [0, 2, 1, None]


def test_a_vocabulary_counts_the_elements_of_ragged_rows():
    words = bo.Input("words", "string", (None,))
    found = bo.Graph([words], {"ids": bo.rows.encode(words, min_count=2)}).run(
        {"words": [["b", "a", "b"], [], ["c", "a", "b"]]}
    )
    assert [row.tolist() for row in found["ids"]] == [[0, 1, 0], [], [2, 1, 0]]


def test_lookup_takes_a_vocabulary_as_its_keys(tmp_path):
    words, feed = bo.rows.vocabulary(key, 2), {"key": ["c", "b", "a", "b", None]}
    numbered = bo.lookup(key, words, bo.arange(bo.shape(words)[0]), -1)
    assert run(numbered, feed).tolist() == [-1, 0, 1, 0, None]
    embedded = bo.lookup(key, words, bo.Parameter([[1.0, 2], [3, 4], [5, 6]]), 0)
    freeze(bo.Graph([key], {"y": embedded}), feed).export_onnx(path := tmp_path / "model.onnx")
    (found,) = onnxruntime.InferenceSession(path).run(None, {"key": np.array(list("abc"), object)})
    assert found.tolist() == [[3, 4], [1, 2], [0, 0]]
    with pytest.raises(bo.BadRowError, match="fewer values than keys"):
        run(bo.lookup(key, words, [7], 0), feed)


def test_lookup_takes_each_rows_own_keys():
    y = bo.lookup(x, bo.rows.vocabulary(x, 1, by=key), [1], 0)
    feed = {"key": list("aaabbb"), "x": [1, 2, 2, np.nan, 2, np.nan]}
    assert run(y, feed).tolist() == [0, 1, 1, 1, 0, 1]


def test_a_histogram_may_have_the_datasets_own_edges():
    edges = bo.rows.min(x) + (bo.rows.max(x) - bo.rows.min(x)) * np.linspace(0, 1, 5)
    edges = bo.minimum(edges + np.array([0, 0, 0, 0, 1.0]), bo.rows.max(x))
    assert run(bo.rows.histogram(x, edges))[0].tolist() == np.histogram(TABLE.x, 4)[0].tolist()


def test_a_frozen_table_gives_its_default_for_unseen_keys_and_saves(passes, tmp_path):
    outputs = {
        "plain": bo.rows.mean(x, by=key),
        "fixed": bo.rows.count(by=(key, x > 0), default=-1),
        "overall": bo.rows.mean(x, by=key, default=bo.rows.mean(x)),
        "own": bo.rows.max(x, by=key, default=x),
    }
    feed = {"key": ["a", "a", "b", "c"], "x": [1, 3, 8, None]}
    freeze(bo.Graph([key, x], outputs), feed).save(tmp_path / "graph")
    found = bo.load(tmp_path / "graph").run(
        {"key": ["a", "b", "c", "z", None], "x": [9, -9, 9, 9, 9]}
    )
    assert {name: cells.tolist() for name, cells in found.items()} == {
        "plain": [2, 8, None, None, None],
        "fixed": [2, -1, -1, -1, None],
        "overall": [2, 8, None, 4, None],
        "own": [3, 8, None, 9, None],
    }
    assert len(passes) == 1


def test_frozen_features_export_to_onnx(tmp_path):
    outputs = {
        "mean": bo.rows.mean(x, by=(key, x > 0), default=0),
        "target": bo.rows.target_encode(x, by=key),
        "id": bo.rows.encode(key),
        "bucket": bo.rows.bucket(x, 4),
    }
    graph = freeze(bo.Graph([key, x], outputs))
    graph.export_onnx(path := tmp_path / "model.onnx")
    feed = {"key": np.array(["c", "unseen", "a"], object), "x": np.array([0.5, -1, -0.1])}
    found = onnxruntime.InferenceSession(path).run(list(outputs), feed)
    for theirs, ours in zip(found, graph.run(feed).values(), strict=True):
        np.testing.assert_allclose(theirs, ours)
    assert found[1][1] == pytest.approx(TABLE.x.mean())


@pytest.mark.parametrize("skip_nan", [False, True])
@pytest.mark.parametrize("kind", ["sum", "mean", "std", "min", "max"])
def test_a_gradient_by_key_matches_finite_differences(kind, skip_nan):
    keys, values = np.array(list("aabbbaa")), np.array([1, 4, 2, -3, 7, 0.5, 2.5])
    values[-1] = np.nan if skip_nan else values[-1]
    weights, oracle = np.arange(1.0, 8), getattr(np, "nan" + kind)

    def total(v):
        return sum(w * oracle(v[keys == k]) ** 2 for w, k in zip(weights, keys, strict=True))

    w = bo.Input("w", "float64")
    (slope,) = bo.grad(w * getattr(bo.rows, kind)(x, by=key, skip_nan=skip_nan) ** 2, [x])
    found = bo.Graph([key, x, w], {"g": slope}).run({"key": keys, "x": values, "w": weights})["g"]
    expected = [(total(values + h) - total(values - h)) / 2e-6 for h in 1e-6 * np.eye(7)]
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_keys_that_a_loop_computes():
    def step(centre, turn):
        return bo.rows.mean(x, by=x > bo.rows.mean(centre)), turn + 1

    centre, _ = bo.while_loop(lambda _, turn: turn < 12, step, (x * x, 0))
    expected = TABLE.x**2
    for _ in range(12):
        expected = TABLE.x.groupby(TABLE.x > expected.mean()).transform("mean")
    np.testing.assert_allclose(run(centre), expected)


def gate():
    reference = bo.rows.baseline(x)
    score = bo.rows.drift(x, reference)
    outputs = {"score": score, "y": bo.check(x, score < 0.25, "x has drifted.")}
    return bo.Graph([x], outputs, layers={"cuts": reference[0], "shares": reference[1]}), reference


@pytest.mark.parametrize("by_name", [False, True])
def test_a_drift_gate_keeps_its_reference_and_looks_at_new_rows(tmp_path, by_name):
    graph, reference = gate()
    old, new = rng.normal(size=2000), rng.normal(0.2, size=3000)
    freeze(graph, {"x": old}, ["cuts", "shares"] if by_name else reference).save(tmp_path / "gate")
    fitted = bo.load(tmp_path / "gate")
    edges = [-np.inf, *np.quantile(old, np.arange(1, 10) / 10), np.inf]
    before, now = (np.histogram(data, edges)[0] / len(data) for data in (old, new))
    assert fitted.run({"x": new})["score"][0] == pytest.approx(
        sum((now - before) * np.log(now / before))
    )
    for on_error in ("raise", "null"):
        with pytest.raises(bo.BadRowError, match="whole dataset failed: x has drifted"):
            fitted.run({"x": new + 1}, on_error=on_error)


@pytest.mark.parametrize("common", [0, 1])
def test_drift_sees_a_flag_that_seldom_changes(common):
    graph, reference = gate()
    fitted = freeze(graph, {"x": [common] * 97 + [1 - common] * 3}, reference)
    assert fitted.run({"x": [0, 1] * 50}, "score")["score"][0] > 1


def test_only_tells_equal_reductions_apart_and_refuses_what_is_no_dataset_value():
    before, now = bo.rows.mean(x, by=key), bo.rows.mean(x, by=key)
    graph = bo.Graph([key, x], {"shift": now - before, "twice": 2 * x})
    fitted = freeze(graph, {"key": ["a", "a"], "x": [1, 3]}, before)
    assert fitted.run({"key": ["a", "a", "b"], "x": [10, 20, 5]})["shift"].tolist() == [
        13,
        13,
        None,
    ]
    mistakes = [("twice", "no bo.rows"), ("thrice", "no output"), (bo.rows.max(x), "this graph")]
    for only, message in mistakes:
        with pytest.raises(bo.GraphError, match=message):
            freeze(graph, only=only)


def test_a_dataset_check_in_a_branch_that_no_row_takes_does_not_raise():
    def failing():
        return bo.check(x, bo.rows.min(x) > 100, "never")

    assert run(bo.cond(x > 100, failing, lambda: x), {"x": [1]}).tolist() == [1]
    assert run(bo.cond(bo.rows.max(x) > 100, failing, lambda: x), {"x": [1]}).tolist() == [1]


def test_a_batch_can_be_its_own_dataset():
    from bigops.core.function import rewrite
    from bigops.data.rows import to_array
    from bigops.primitives.dataset.over_rows import within_batch

    for keys in ((), ("shop", "day")):
        graph, size = graph_of(CASES, keys), len(DATA["x"])
        function = rewrite(graph._signature.function, lambda: within_batch)
        columns, _ = MemoryDataset(DATA, size).run(function)
        arrays = (
            to_array(c, v.type, size, []) for c, v in zip(columns, function.results, strict=True)
        )
        check(dict(zip(graph.outputs, map(listed, arrays), strict=True)), CASES, keys)


def test_target_encoding_can_pass_over_nan():
    ad, click = bo.Input("ad", "string"), bo.Input("click", "float64")
    y = bo.rows.target_encode(click, by=ad, smoothing=2, skip_nan=True)
    graph, feed = bo.Graph([ad, click], {"y": y}), {"ad": list("aabc"), "click": [1, 2, 3, np.nan]}
    np.testing.assert_allclose(freeze(graph, feed).run(feed)["y"], [7 / 4, 7 / 4, 7 / 3, 2])
    assert np.isfinite(graph.run(feed)["y"]).all()


def test_a_target_encoding_is_what_scikit_learn_learns_from_the_other_four_folds():
    TargetEncoder = pytest.importorskip("sklearn.preprocessing").TargetEncoder

    # The rows of a fold share the prior, which a huge smoothing lays bare.
    priors = run(bo.rows.target_encode(x, by=key, smoothing=1e18)).round(9)
    found, keys = run(bo.rows.target_encode(x, by=key, smoothing=4)), TABLE[["key"]]
    assert len(set(priors)) == 5
    for fold in (priors == prior for prior in set(priors)):
        encoder = TargetEncoder(smooth=4.0, target_type="continuous").fit(
            keys[~fold], TABLE.x[~fold]
        )
        np.testing.assert_allclose(found[fold], encoder.transform(keys[fold])[:, 0])


@pytest.mark.parametrize("rows_of_a_key", [1, 4, 40])
def test_a_target_encoding_says_nothing_of_a_random_label(rows_of_a_key):
    keys = (np.arange(4000) // rows_of_a_key).astype(str)
    labels = np.random.default_rng(0).integers(0, 2, 4000)
    found = run(bo.rows.target_encode(x, by=key), {"key": keys.tolist(), "x": labels})
    assert abs(np.corrcoef(found, labels)[0, 1]) < 0.06
    # If equal rows shared a fold, a key's encoding would never come with both labels.
    groups = pd.Series(labels).groupby([keys, found])
    assert rows_of_a_key < 40 or (groups.nunique() == 2).mean() > 0.8


def test_a_rows_fold_does_not_depend_on_the_order_and_an_unlabelled_row_is_in_none():
    other = bo.Input("other", "float32", 2)
    graph = bo.Graph(
        [key, x, other], {"y": bo.rows.target_encode(x, by=key, smoothing=0), "z": other}
    )
    labels = np.ma.masked_array(np.arange(200) % 3 == 0, np.arange(200) == 7)
    feed = {"key": TABLE.key.to_numpy(object), "x": labels, "other": np.c_[TABLE.x, TABLE.x]}
    found = graph.run(feed)["y"]
    np.testing.assert_allclose(graph.run({n: v[::-1] for n, v in feed.items()})["y"][::-1], found)
    assert found[7] == pytest.approx(labels[feed["key"] == feed["key"][7]].mean())


def test_a_target_encoding_of_a_vector_and_one_frozen_by_name():
    both = bo.rows.target_encode(bo.stack([x, 2 * x]), by=key, smoothing=0)
    found = run(both)
    np.testing.assert_allclose(found[:, 1], 2 * found[:, 0])
    fitted = freeze(bo.Graph([key, x], {"y": both}), only="y")
    assert fitted.run({"key": ["a"]})["y"][0, 0] == pytest.approx(TABLE.x[TABLE.key == "a"].mean())


def psi(before, now):
    before, now = (np.maximum(np.array(counts) / sum(counts), 1e-4) for counts in (before, now))
    return sum((now - before) * np.log(now / before))


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ([1, 1, 1, None], [1, None, None, None], psi([3, 1], [1, 3])),
        ([1, 1], [None], psi([1, 0], [0, 1])),
        ([None], [1, None], psi([0, 1], [1, 1])),
        ([1, np.nan], [1, None], psi([1, 1, 0], [1, 0, 1])),
    ],
)
def test_drift_has_a_bucket_for_null(old, new, expected):
    fitted = freeze(gate()[0], {"x": old})
    assert fitted.run({"x": new}, "score")["score"][0] == pytest.approx(expected)


def test_drift_has_buckets_for_categories_and_for_new_ones(tmp_path):
    graph = bo.Graph([key], {"score": bo.rows.drift(key, bo.rows.baseline(key))})
    freeze(graph, {"key": [*"aaaabb", None]}).save(tmp_path / "drift")
    found = bo.load(tmp_path / "drift").run({"key": [*"abbbz", None]})["score"]
    assert found[0] == pytest.approx(psi([4, 2, 0, 1], [1, 3, 1, 1]))
    with pytest.raises(bo.GraphError, match="baseline is of string"):
        bo.rows.drift(x, bo.rows.baseline(key))


@pytest.mark.parametrize("shape", [2, (None,)])
def test_drift_scores_each_element_of_a_vector(shape):
    v = bo.Input("v", "float64", shape)
    graph = bo.Graph([v], {"score": bo.rows.drift(v, bo.rows.baseline(v, 2))})
    fitted = freeze(graph, {"v": [[1, 1], [3, 3]]})
    found = fitted.run({"v": [[1, 3], [3, 3]]})["score"][0]
    np.testing.assert_allclose(found, [0, psi([1, 1], [0, 2])])
    np.testing.assert_allclose(fitted.run({"v": [None]})["score"][0], psi([1, 1, 0], [0, 0, 1]))
