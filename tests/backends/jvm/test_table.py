import itertools
import math

import numpy as np
import pytest

import bigops as bo
from bigops import T, ops
from bigops.backends.jvm import JAVA_TYPES
from bigops.backends.jvm.table import has_lowering
from bigops.core.ir import PRIMITIVES
from bigops.primitives.shape.indexing import scatter
from bigops.primitives.trees.ensemble import tree_ensemble
from tests.backends.jvm.compare import check
from tests.primitives.forests import categories, full_forest, random_forest

EXPECTED = """
    abs acos acosh add and argmax argmin asin asinh atan atan2 atanh broadcast_to cast ceil check
    concat constant cos cosh cumsum dim divide ensure_shape equal exp expand_dims expm1 fill_null
    floor floor_divide fmod gather hash_buckets iota is_null isinf isnan join_text left_shift less
    less_equal log log1p log_softmax lookup_tokens matmul max maximum mean min minimum multiply
    negative not not_equal null or parse_pairs permute position_in pow prod remainder reshape
    right_shift round scatter sigmoid sign sin sinh slice softmax sqrt squeeze stop_gradient
    string_hash substring subtract sum switch tan tanh tree_ensemble trunc where while xor any all
    top_k
"""
FLOATS = [0.0, -0.0, 0.5, -1.0, 1.0, 2.5, -7.25, 1e-6, 3e9, math.inf, -math.inf, math.nan, None]
RAGGED = [[1.0, -2.0, 3.0], [], None, [4.0], [math.nan, 0.5], [5.0, 5.0, -1.0, 0.0, 2.0, 1.0]]


def pairs(items):
    return zip(*itertools.product(items, items), strict=True)


def test_the_lowered_primitives_are_the_listed_ones():
    assert (
        {name for name, each in PRIMITIVES.items() if has_lowering(each)}
        == set(EXPECTED.split())
        <= set(PRIMITIVES)
    )


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_floats_on_every_pair_of_awkward_values(spark, dtype):
    x, y = bo.Input("x", dtype), bo.Input("y", dtype)
    unary = "abs sign floor ceil round trunc sqrt exp expm1 log log1p sin cos tan asin acos atan"
    unary += " sinh cosh tanh asinh acosh atanh sigmoid isnan isinf negative"
    binary = "add subtract multiply divide floor_divide remainder fmod pow atan2 less_equal equal"
    binary += " maximum minimum"
    outputs = {name: getattr(bo, name)(x) for name in unary.split()}
    outputs |= {name: getattr(bo, name)(x, y) for name in binary.split()}
    # Dividing shows the sign of a zero.
    zeros = [bo.maximum(x, 0), x % y, x // y, bo.sign(x), bo.trunc(x)]
    outputs |= {f"zero{i}": 1 / value for i, value in enumerate(zeros)}
    check(spark, dict(zip([x, y], pairs(FLOATS), strict=True)), outputs | {"square": x**2})


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int32", "int64"])
def test_integers_wrap_and_fail_as_in_the_reference(spark, dtype):
    x, y, limits = bo.Input("x", dtype), bo.Input("y", dtype), np.iinfo(dtype)
    items = [limits.min, limits.max, 0, 1, 7, 65, *[-1, -3] * (limits.min < 0), None]
    data = dict(zip([x, y], pairs(items), strict=True))
    names = "add subtract multiply maximum minimum less bitwise_xor bitwise_and bitwise_left_shift"
    outputs = [getattr(bo, name)(x, y) for name in [*names.split(), "bitwise_right_shift"]]
    casts = [bo.cast(x, to, wrap=True) for to in JAVA_TYPES if to != "bytes"]
    check(spark, data, [*outputs, *casts, -x, abs(x), bo.sign(x), ~x])
    assert any(check(spark, data, [x // y, x % y, bo.fmod(x, y), x / y, x**y, bo.cast(y, "int8")]))


def test_a_float_that_does_not_fit_is_shown_as_python_shows_it(spark):
    x, y = bo.Input("x", "float32"), bo.Input("y", "float64")
    data = {
        x: [1.9, 3e38, 0.0, 300.1, math.nan, 0.0, 0.0, 1e10],
        y: [-2.5, 0.0, 2.0**63, 0.0, 0.0, -math.inf, 2e23, 0.0],
    }
    assert sum(map(bool, check(spark, data, [bo.cast(x, "uint8"), bo.cast(y, "int64")]))) == 7


def test_reductions_and_views_of_ragged_rows(spark):
    v = bo.Input("v", "float64", (None,))
    outputs = [bo.sum(v), bo.mean(v), bo.prod(v), bo.cumulative_sum(v), bo.softmax(v), v * v - 1]
    outputs += [bo.log_softmax(v), v[1:], v[::-1], v[-2::-2], v[:-1:2], bo.concat([v, -v, [1.0]])]
    outputs += [v[:, None] * v, bo.any(v > 3), bo.all(v > 0), v @ v, bo.arange(bo.shape(v)[0])]
    assert not any(check(spark, {v: RAGGED}, outputs))
    assert any(check(spark, {v: RAGGED}, [bo.max(v), bo.argmin(v), bo.argmax(v), v[1], v[-1]]))


def test_ragged_rows_that_do_not_fit_get_the_references_message(spark):
    v, w = bo.Input("v", "float64", (None,)), bo.Input("w", "float64", (None,))
    data = dict(zip([v, w], pairs(RAGGED), strict=True))
    for outputs in ([v + w, v * np.ones(3)], [v @ w, bo.reshape(v, (-1, 2))], [bo.stack([v, w])]):
        messages = check(spark, data, outputs)
        assert any(messages) and not all(messages)


def test_matrices_are_indexed_reduced_and_written(spark):
    m, k = bo.Input("m", "int32", (2, 3)), bo.Input("k", "int64", (2,))
    grid = [[1, 5, 2], [7, 5, -1]]
    data = {m: [grid, grid, grid, None], k: [[0, -1], [1, 1], [0, 3], [0, 0]]}
    table = np.arange(12, dtype="int32").reshape(4, 3)
    outputs = [m.T, bo.sum(m, axis=0), bo.argmax(m, axis=1), bo.take(m, k, axis=1), m[k, k]]
    outputs += [bo.take(table, k, axis=0), m @ m.T, bo.reshape(m.T, (6,)), bo.max(m, axis=1)]
    outputs += [scatter(m, m, k, axis=0, mode=mode) for mode in ("set", "add", "max")]
    outputs += [bo.broadcast_to(k, (2, 2)), bo.stack([m, m]) @ table.T, bo.concat([m, m], axis=1)]
    assert check(spark, data, outputs)[2] == "Index 3 is out of range for an axis of size 3."


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_products_with_weights_of_many_widths(spark, dtype):
    rng = np.random.default_rng(0)
    x, seq = bo.Input("x", dtype, (45,)), bo.Input("seq", dtype, (None, 45))
    rows = np.maximum(rng.normal(size=(3, 45)), 0).astype(dtype)
    rows[1] += 1  # A row without zeros takes another loop, and so does one with very few.
    rows[2] += np.arange(45) != 1
    weights = [rng.normal(size=(45, n)).astype(dtype) for n in (1, 3, 10, 17, 64, 200)]
    endless = weights[2].copy()
    endless[np.flatnonzero(rows[0] == 0)[0], 0] = np.inf  # Zero times that is NaN.
    outputs = [*(x @ w for w in weights), weights[3].T @ x, x @ endless, seq @ weights[3]]
    data = {x: [*rows.tolist(), None], seq: [rows.tolist(), rows[:1].tolist(), None, None]}
    check(spark, data, outputs, close=True)


def test_loops_and_branches_keep_nulls_and_limits(spark):
    n, v = bo.Input("n", "int64"), bo.Input("v", "float64", (None,))
    steps, _ = bo.while_loop(
        lambda count, n: n != 1,
        lambda count, n: (count + 1, bo.cond(n % 2 == 0, lambda: n // 2, lambda: 3 * n + 1)),
        (0, n),
        max_iterations=20,
    )
    _, a, b = bo.while_loop(
        lambda i, a, b: i < n % 4,
        lambda i, a, b: (i + 1, bo.concat([b[::-1], a[:1]]), a),
        (0, v, v * 2),
    )
    chosen = bo.switch(n % 5, [lambda: v, lambda: v[1:], lambda: bo.fill_null(v, np.ones(2))])
    data = {n: [1, 6, 27, None, 7, 2, 3], v: [RAGGED[0], RAGGED[5], [], [1.0], None, [2.0], []]}
    messages = check(spark, data, [steps, a, b, chosen, bo.is_null(v)])
    assert "max_iterations=20" in messages[2] and "switch: index 3" in messages[6]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_trees(spark, dtype):
    rng, x = np.random.default_rng(1), bo.Input("x", dtype, (None,))
    shapes = [(3, 1, "sum"), (12, 3, "sum"), (5, 2, "min"), (5, 1, "max")]
    forests = [
        random_forest(rng, dtype, *shape, sets=sets) for shape in shapes for sets in (False, True)
    ]
    cells = np.concatenate([f["threshold"] for f in forests] + [np.arange(8), [np.nan] * 9])
    rows = rng.choice(cells.astype(dtype), (60, 8)).tolist()
    check(spark, {x: [*rows, None, []]}, [tree_ensemble(x, **forest) for forest in forests])


def test_shallow_and_deep_trees_with_sets(spark):
    rng, x = np.random.default_rng(9), bo.Input("x", "float32", (4,))
    forests = [
        random_forest(rng, "float32", depth, trees=30, sets=sets)
        for depth in (4, 14)
        for sets in (False, True)
    ]
    forests += [{**f, "width": 1, "column": 0 * f["column"]} for f in forests[::3]]
    rows = rng.choice(categories("float32"), (200, 4)).tolist()
    check(spark, {x: rows}, [tree_ensemble(x, **forest) for forest in forests])


@pytest.mark.parametrize(
    ("trees", "depth", "features"), [(50, 9, 30), (300, 6, 30), (200, 7, 30), (40, 10, 30_000)]
)
def test_large_forests(spark, trees, depth, features):
    rng, x = np.random.default_rng(trees), bo.Input("x", "float32", (features,))
    forest = full_forest(rng, trees, depth, features)
    rows = rng.standard_normal((3000 // features + 3, features), np.float32)
    rows[rng.random(rows.shape) < 0.05] = np.nan
    check(spark, {x: rows.tolist()}, [tree_ensemble(x, **forest)])


def test_lookups_of_every_length_and_kind(spark):
    s, x, k = bo.Input("s", "string"), bo.Input("x", "float32"), bo.Input("k", "int64")
    words = ["abcdefghijklmnopqrstuvwxyz"[:n] for n in range(27)] + ["é", "a\0", "\0"]
    near = [word[:i] + "!" + word[i + 1 :] for word in words for i in range(len(word))]
    texts = [*words, *near, None]
    data = {s: texts, x: (FLOATS * 40)[: len(texts)], k: list(range(-5, len(texts) - 5))}
    outputs = [
        bo.lookup(s, words, np.arange(2 * len(words)).reshape(-1, 2), -1),
        bo.lookup(x, [0.0, math.nan, 2.5], ["zero", "nan", "'); {}"], "other"),
        bo.lookup(bo.stack([k, 2 * k]), np.arange(0, 3000, 3), np.arange(1000.0), math.nan),
        s < "abc",
    ]
    check(spark, data, outputs)


def test_feature_columns(spark):
    a, b, n = bo.Input("a", "string"), bo.Input("b", "string"), bo.Input("n", "int64")
    texts = ["red,blue", "", ",", "é😀,,x,,", ",red", None, "green"]
    first, second = pairs(texts)
    data = {a: first, b: second, n: [i % 5 for i in range(len(first))]}
    ids, both = ops.CategoricalColHashBucket(10)(a), bo.stack([a, b])
    outputs = [ids, ops.IndicatorCol(10)(ids), ops.CrossCol(1000)(T(a, b, a)), bo.string_hash(a, n)]
    outputs += [ops.CategoricalColVocaList(["red", "x"], num_oov_buckets=n)(both) for n in (0, 3)]
    outputs += [bo.join_text(both, "é"), ops.BucketizedCol(np.arange(40) / 10)(n / 2)]
    outputs += [
        bo.join_text(bo.cast(n, "float32") / np.float32([3, 1e-9, 1e5, 0])),
        bo.cast(a, "bytes"),
    ]
    assert not any(check(spark, data, outputs))
    assert any(check(spark, data, [bo.substring(a, n - 1, 3), bo.substring(b, 1, n)]))


def test_pairs(spark):
    s = bo.Input("s", "string")
    texts = ["0:0.5,2:-1e3,0:9", "", None, " 1 : nan ,,2:inf", "1:0.1234567891", "3:1", "1", "a:1"]
    messages = check(
        spark, {s: [*texts, "1:x"]}, [bo.parse_pairs(s, 3, dtype=t) for t in ("float32", "float64")]
    )
    assert list(map(bool, messages)) == [False] * 5 + [True] * 4


def test_a_long_graph_is_cut_into_methods(spark):
    x = y = bo.Input("x", "float64")
    for i in range(600):
        y = bo.where(y > i, y * 0.5 + 2, y + 1.25)
    check(spark, {x: [1.0, None, 900.0]}, [bo.cond(x > 0, lambda: y + 1, lambda: x)])


def test_constants_of_dtypes_that_share_a_java_type_keep_their_values(spark):
    x = bo.Input("x", "uint8")
    check(spark, {x: [0, 9, 255]}, [bo.cast(x + 1, "int16") * 1000, bo.minimum(x, 200)])


def test_an_index_goes_unchecked_only_where_it_cannot_be_out_of_range(spark):
    word, n = bo.Input("word", "string"), bo.Input("n", "int8")
    place = bo.lookup(word, ["a", "b"], [0, 1], 2)
    data = {word: ["a", "b", "c", None], n: [127, -128, 0, None]}
    for index in (place, place + 1, bo.fill_null(place, 3), bo.cast(n, "int64"), n + n):
        check(spark, data, [bo.take(np.array([5, 6, 7]), index)])


def test_top_k_keeps_ties_in_order_and_counts_nan_as_largest(spark):
    v, m = bo.Input("v", "float64", (None,)), bo.Input("m", "int32", (2, 3))
    outputs = [*bo.top_k(v, 2), *bo.top_k(-v, 4, largest=False), *bo.top_k(m, 1, axis=0)]
    check(spark, {v: RAGGED, m: [[[1, 5, 2], [7, 5, -1]]] * 6}, [*outputs, *bo.top_k(m, 2)])
