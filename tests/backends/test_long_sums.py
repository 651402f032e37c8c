"""Long float32 sums, means and products give the exact answer, rounded, on every back end."""

import numpy as np
import pytest

import bigops as bo
from bigops.backends.numba.lowering import compilable
from bigops.core.interpreter import Batch
from tests.backends.numba.compare import compiled_at_once, fused
from tests.backends.onnx.compare import forced, function_of, interpreted

N, TENTH = 200_000, float(np.float32(0.1))
ROWS = np.full((1, N), TENTH, "float32")  # Equal terms round one way, so their errors add up.
NEAR_ONE = float(np.float32(TENTH) * np.float32(1e-5) + np.float32(1))
SWINGS = np.array([1e30, 1e30, 1e-30, 1e-30], "float32")


def columns(x):
    return bo.reshape(x, (-1, 2))


def peaked(x):
    return bo.concat([x[:1] + 1, x[1:]])


CASES = {
    "sum": (bo.sum, N * TENTH),
    "mean": (bo.mean, TENTH),
    "sum_of_columns": (lambda x: bo.sum(columns(x), 0), N / 2 * TENTH),
    "mean_of_columns": (lambda x: bo.mean(columns(x), 0), TENTH),
    "product": (lambda x: bo.prod(x * 1e-5 + 1), NEAR_ONE**N),
    "product_past_float32": (
        lambda x: bo.prod(x[:4] * SWINGS),
        np.prod(np.float32(TENTH) * SWINGS, dtype="float64"),
    ),
    "running_sum": (lambda x: bo.cumulative_sum(x)[-1], N * TENTH),
    "softmax": (lambda x: bo.softmax(peaked(x))[0], np.e / (np.e + N - 1)),
    "log_softmax": (lambda x: bo.log_softmax(peaked(x))[0], 1 - np.log(np.e + N - 1)),
    "softmax_of_columns": (
        lambda x: bo.softmax(columns(peaked(x)), 0)[0, 0],
        np.e / (np.e + N / 2 - 1),
    ),
}


def graph_of(names, size=N):
    x = bo.Input("x", "float32", (size,))
    return bo.Graph([x], {name: CASES[name][0](x) for name in names})


def assert_exact(graph, results):
    errors = {
        name: np.abs(np.asarray(found, "float64") / CASES[name][1] - 1).max()
        for name, found in zip(graph.outputs, results, strict=True)
    }
    assert {name: error for name, error in errors.items() if not error < 2e-6} == {}


def test_numpy():
    graph = graph_of(CASES)
    assert_exact(graph, interpreted(function_of(graph), [ROWS]))


def test_numba():
    graph = graph_of(name for name in CASES if name != "running_sum")
    assert all(map(compilable, function_of(graph).nodes))
    with compiled_at_once():
        assert_exact(graph, Batch(1).run(fused(function_of(graph)), [ROWS]))


@pytest.mark.parametrize("size", [N, None])
def test_onnx_runtime(size):
    names = [name for name in CASES if size or "softmax" not in name]
    results, worked = forced(graph := graph_of(names, size), [ROWS])
    assert worked and all(worked)
    assert_exact(graph, results)


@pytest.mark.parametrize(("engine", "names"), [("jvm", CASES), ("catalyst", ["sum", "mean"])])
def test_spark(spark, engine, names):
    df = spark.range(1).selectExpr(f"array_repeat(CAST(id + 0.1 AS FLOAT), {N}) x")
    graph = graph_of(names)
    assert_exact(graph, graph.transform(df, engine=engine).drop("x").first())
