import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import bigops as bo
from bigops.transforms.grad import pooled_grad
from tests.transforms.grad.differences import check_rows, differences

X = bo.Input("x", "float64")


def slopes(y, data, x=X, **others):
    inputs = [x, *(value for value, _ in others.values())]
    feed = {x.name: data, **{name: rows for name, (_, rows) in others.items()}}
    return bo.Graph(inputs, {"slope": bo.grad(y, [x])[0]}).run(feed)["slope"].tolist()


def random_function(rng, depth, dataset=False):
    """A smooth map of a [2] vector and a [2, 2] matrix, with nested branches and loops."""
    kinds = ["layer", "product", "mix"]
    if depth:
        kinds = ["cond", "switch", "while", "for", "chain"] + ["rows", "driver"] * dataset
    kind, c = rng.choice(kinds), rng.normal(size=2)
    inner = dataset and kind in ("chain", "rows", "driver", "for")
    f, g, h = (random_function(rng, depth - 1, inner) if depth else None for _ in range(3))
    limit, reduce = int(rng.choice([4, 100])), rng.choice(["sum", "mean", "std", "max", "min"])

    def repeated(x, w, count):
        def step(i, v):
            return i + 1, bo.tanh(f(v, w)) + x / 2

        return bo.while_loop(lambda i, v: i < count, step, (0, x), limit)[1]

    def bucket(x):
        return bo.cast(bo.floor(bo.sum(x * c) * 3), "int64") % 3

    return {
        "layer": lambda x, w: bo.tanh(x @ w + c),
        "product": lambda x, w: bo.sin(x * w[0]) + x[::-1] / 2,
        "mix": lambda x, w: bo.softmax(x * c) * bo.sum(w * w) / 4,
        "chain": lambda x, w: f(g(x, w), w.T) * bo.cos(x),
        "cond": lambda x, w: bo.cond(x @ c > 0.1, lambda: f(x, w), lambda: g(x, w) + x),
        "switch": lambda x, w: bo.switch(bucket(x), [f, lambda x, w: w[1], h], x, w),
        "while": lambda x, w: repeated(x, w, bucket(x)),
        "for": lambda x, w: repeated(x, w, 2),
        "rows": lambda x, w: f(x - getattr(bo.rows, reduce)(g(x, w) + x) / 2, w),
        "driver": lambda x, w: bo.cond(bo.rows.mean(x @ c) > 0.05, f, g, x, w),
    }[kind]


@settings(max_examples=25)
@given(st.integers(0, 10**6))
def test_random_graphs_match_finite_differences(seed):
    rng = np.random.default_rng(seed)
    check_rows(random_function(rng, 2), rng.normal(size=(5, 2)), rng.normal(size=(5, 2, 2)))


@settings(max_examples=12)
@given(st.integers(0, 10**6))
def test_second_derivatives_of_random_graphs(seed):
    rng = np.random.default_rng(seed)
    data = rng.normal(size=(5, 2)), rng.normal(size=(5, 2, 2))
    check_rows(random_function(rng, 1), *data, order=2)


@settings(max_examples=20)
@given(st.integers(0, 10**6))
def test_dataset_gradients_of_random_graphs(seed):
    rng = np.random.default_rng(seed)
    fn, data, start = (
        random_function(rng, 2, True),
        rng.normal(size=(6, 2)),
        rng.normal(size=(2, 2)),
    )
    x, w = bo.Input("x", "float64", 2), bo.Parameter(start)

    def total(data, w):
        y = bo.rows.sum(bo.sum(bo.sin(fn(x, bo.asarray(w)))))
        return bo.Graph([x], {"y": y}).run({"x": data})["y"][0]

    y = bo.sum(bo.sin(fn(x, w)))
    dx, dw = bo.grad(bo.rows.sum(y), [x, w])
    outputs = {"dx": dx, "dw": dw, "pooled": bo.rows.sum(pooled_grad(y, [w])[0])}
    found = bo.Graph([x], outputs).run({"x": data})
    expected = differences(lambda w: total(data, w), start)
    np.testing.assert_allclose(found["dw"][0], expected, atol=1e-6)
    np.testing.assert_allclose(found["pooled"][0], expected, atol=1e-6)
    first = differences(lambda row: total(np.vstack([row, data[1:]]), start), data[0])
    np.testing.assert_allclose(found["dx"][0], first, atol=1e-6)


def test_a_value_that_only_the_other_branch_reads_leaks_no_nan():
    root = bo.sqrt(X)
    y = bo.cond(X > 0, lambda: root, lambda: 3 * X)
    assert slopes(y, [4, 0, -1, None]) == [0.25, 3, 3, None]


def test_a_null_that_only_the_other_branch_reads_changes_nothing():
    z = bo.Input("z", "float64")
    product = X * z
    y = bo.cond(bo.is_null(z), lambda: X * X, lambda: product) + bo.fill_null(product, 0)
    assert slopes(y, [3, 3], z=(z, [None, 5])) == [6, 10]


def test_the_predicate_is_not_evaluated_again():
    calls = []

    def alternate(x):
        calls.append(len(x))
        return np.full(len(x), len(calls) % 2 == 1)

    y = bo.cond(bo.numpy_function(alternate, "bool")(X), lambda: X * X, lambda: -X)
    (slope,) = bo.grad(y, [X])
    found = bo.Graph([X], {"y": y, "slope": slope, "curve": bo.grad(slope, [X])[0]}).run({"x": [3]})
    assert ([found[name].item() for name in found], calls) == ([9, 6, 2], [1])


@pytest.mark.parametrize("nested", [False, True])
def test_a_loop_condition_is_not_evaluated_again(nested):
    calls = []

    def three_times(x):
        calls.append(len(x))
        return np.full(len(x), len(calls) <= 3)

    def power():
        return bo.while_loop(bo.numpy_function(three_times, "bool"), lambda v: v * X, X)

    y = bo.cond(X > 0, power, lambda: X) if nested else power()
    found = bo.Graph([X], {"y": y, "slope": bo.grad(y, [X])[0]}).run({"x": [2]})
    assert (found["y"].item(), found["slope"].item(), len(calls)) == (16, 32, 4)


def test_each_row_goes_back_through_its_own_iterations():
    n, counts = bo.Input("n", "int64"), [0, 1, 2, 17, 40, None]
    y = bo.while_loop(lambda i, v: i < n, lambda i, v: (i + 1, v * X), (0, 1.0))[1]
    found = slopes(y, [1.01] * 6, n=(n, counts))
    assert found == pytest.approx([k * 1.01 ** (k - 1) for k in counts[:-1]] + [None])


def test_a_loop_whose_state_grows():
    def grow(x):
        return bo.while_loop(
            lambda v: bo.sum(v) < 4, lambda v: bo.concat([v, bo.sqrt(v[-1:]) * x[0]]), x
        )

    check_rows(grow, np.array([[0.9, 0.5], [1.2, 0.1], [3.0, 2.0]]))


def test_a_dataset_gradient_skips_null_rows_and_has_a_second_derivative():
    z, w = bo.Input("z", "float64"), bo.Parameter(2.0)
    scaled = w * w * X
    (slope,) = bo.grad(bo.rows.mean(scaled * z) + bo.rows.sum(scaled) + w, [w])
    graph = bo.Graph([X, z], {"slope": slope, "curve": bo.grad(slope, [w])[0]})
    found = graph.run({"x": [1, 2, 3, None], "z": [10, None, 30, 1]})
    # The function is (50 + 6) w^2 + w.
    assert [found["slope"][0], found["curve"][0]] == pytest.approx([225, 112])
