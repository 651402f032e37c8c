import numpy as np
import pytest

import bigops as bo
from tests.spark.helpers import cells, frame

RNG = np.random.default_rng(0)
WEIGHTS = RNG.standard_normal((3, 128, 128), np.float32) / 11
WEIGHTS[1, 0] = 0  # The middle layer ignores a feature so large that int8 loses all the others.
ROWS = RNG.standard_normal((40, 128), np.float32)
X = bo.Input("x", "float32", 128)


def network(x, tanh, outlier):
    return (
        tanh((tanh(x @ WEIGHTS[0]) + outlier * np.eye(128, dtype="f4")[0]) @ WEIGHTS[1])
        @ WEIGHTS[2]
    )


def cosines(a, b):
    a, b = (x / np.linalg.norm(x, axis=1, keepdims=True) for x in (np.float64(a), np.float64(b)))
    return (a * b).sum(1)


@pytest.fixture(scope="module")
def df(spark):
    labels = network(ROWS, np.tanh, 0).argmax(1)
    labels[::2] += 1
    return frame(spark, "`my x` array<float>, y int", [*ROWS.tolist(), None], [*labels.tolist(), 0])


def test_the_layer_that_would_break_the_bound_stays_in_float32(df, tmp_path):
    graph = bo.Graph([X], {"out": bo.cond(X[0] < 9, lambda: network(X, bo.tanh, 300), lambda: X)})
    quick = bo.quantize(graph, df, inputs={"x": "my x"})
    quick.save(tmp_path / "quick")
    *found, null = cells(bo.load(tmp_path / "quick").transform(df, ["my x"]), "out")
    reached, report = cosines(found, network(ROWS, np.tanh, 300)), quick.report
    assert (report.int8_layers, report.layers, report.rows, null) == (2, 3, 40, None)
    assert 0.99 < reached.min() < 1 - 1e-5 and report.accuracy_drop is None
    np.testing.assert_allclose(
        [report.min_cosine, report.mean_cosine], [reached.min(), reached.mean()], 1e-5
    )


@pytest.mark.parametrize("label", [None, "y"])
def test_the_accuracy_that_is_lost_is_reported(df, label):
    graph = bo.Graph([X], {"logits": network(X, bo.tanh, 100)})
    quick = bo.quantize(graph, df, max_accuracy_drop=0.9, label=label, inputs=["my x"])
    before, after = (
        network(ROWS, np.tanh, 100).argmax(1),
        quick.run({"x": ROWS})["logits"].argmax(1),
    )
    truth = np.array(cells(df, "y")[:-1]) if label else before
    lost = np.mean(before == truth) - np.mean(after == truth)
    assert quick.report.int8_layers == 3 and quick.report.accuracy_drop == pytest.approx(lost) != 0


def test_mistakes_are_refused(df):
    y, df = X @ WEIGHTS[0], df.withColumnRenamed("my x", "x")
    for message, (output, rows, options) in {
        "no layer": (X * 2, df, {}),
        "needs an output that is a vector": (y[:1], df, {}),
        "needs an output that is a class": (y[0], df, {"max_accuracy_drop": 0}),
        "from 0 to 1, but got 99": (y, df, {"min_cosine": 99}),
        "label is for": (y, df, {"label": "y"}),
        "'x' is array<float>": (y, df, {"max_accuracy_drop": 0, "label": "x"}),
        "No label equals": (y, df, {"max_accuracy_drop": 0, "label": -df.y - 1}),
        "a Spark DataFrame": (y, {"x": ROWS}, {}),
        "No row has an answer": (y, df.where("x IS NULL"), {}),
    }.items():
        with pytest.raises(bo.GraphError, match=message):
            bo.quantize(bo.Graph([X], {"out": output}), rows, **options)
