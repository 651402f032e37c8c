import numpy as np
import pytest

import bigops as bo
from bigops import T, nn, ops

X = np.array([[0.5, 2.0], [3.0, 1.5]])


@ops.operation(gradient=lambda g, out, x, y: (g * x / out, g * y / out))
def hypotenuse(x, y):
    return np.hypot(x, y)


@ops.operation(dtype="string", shape=())
def initials(words):
    return ["".join(word[0] for word in row) for row in words]


def test_a_users_gradient_matches_finite_differences():
    dx, dy = hypotenuse.backward(T(X, X.T), np.ones_like(X))
    np.testing.assert_allclose(dx, (np.hypot(X + 1e-6, X.T) - np.hypot(X - 1e-6, X.T)) / 2e-6)
    np.testing.assert_allclose(dy, (np.hypot(X, X.T + 1e-6) - np.hypot(X, X.T - 1e-6)) / 2e-6)
    with pytest.raises(bo.GraphError, match="cbrt has no gradient"):
        ops.operation(np.cbrt).backward(X, X)


def test_a_users_operation_on_spark_with_nulls_and_a_failing_row(spark):
    df = spark.createDataFrame([(["big", "ops"],), (None,), (["", "a"],)], "words array<string>")
    rows = initials.transform(df, ["words"], ["short"], on_error="null").collect()
    assert [row.short for row in rows] == ["bo", None, None]
    assert [row._error is None for row in rows] == [True, True, False]


@pytest.mark.parametrize(
    ("op", "expected"),
    [
        (ops.TensorOp(), X),
        (X - 2 / ops.TensorOp() ** 2, X - 2 / X**2),
        (ops.TensorOp().exp() + ops.TensorOp().t(), np.exp(X) + X.T),
        (ops.TensorOp().log().neg().sigmoid(), 1 / (1 + X)),
        (ops.TensorOp().log1p().tanh().inv().square(), np.tanh(np.log1p(X)) ** -2),
        ((-ops.TensorOp()).ceil().sign().abs() == 1, [[0.0, 1], [1, 1]]),
        (ops.TensorOp().floor() >> nn.Tanh(), np.tanh(np.floor(X))),
    ],
)
def test_tensor_op_chains(op, expected):
    np.testing.assert_allclose(op.forward(X), expected)


def test_module_to_operation_stops_the_gradient():
    assert not ops.ModuleToOperation(nn.Tanh()).backward(X, X).any()
