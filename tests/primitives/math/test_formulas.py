"""Every formula that a primitive declares, beside its NumPy kernel."""

import math

import numpy as np
import pytest

import bigops as bo
from bigops.core.ir import PRIMITIVES
from tests.backends.numba import compare as numba
from tests.backends.onnx import compare as onnx
from tests.spark.helpers import cells, frame

ROWS = [0.0, -0.0, 0.5, -1.0, 1.0, 2.5, -7.25, 1e-6, 3e9, math.inf, -math.inf, math.nan]
each_dtype = pytest.mark.parametrize("dtype", ["float32", "float64"])


def declared(backend):
    return {name: each for name, each in PRIMITIVES.items() if getattr(each.formulas, backend)}


@each_dtype
@pytest.mark.parametrize(("backend", "engine"), [("java", "jvm"), ("sql", "catalyst")])
def test_on_spark(spark, backend, engine, dtype):
    x, primitives = bo.Input("x", dtype), declared(backend)
    graph = bo.Graph([x], {name: primitive(x) for name, primitive in primitives.items()})
    scored = graph.transform(frame(spark, "x double", ROWS), engine=engine)
    for name, found in zip(primitives, cells(scored, *primitives), strict=True):
        with np.errstate(all="ignore"):
            wanted = primitives[name].kernel(np.array(ROWS, dtype))
        assert None not in found, name
        np.testing.assert_allclose(found, wanted, 8 * np.finfo(dtype).eps, err_msg=name)


@each_dtype
def test_in_numba(dtype):
    x = bo.Input("x", dtype)
    results = [primitive(-x) for primitive in declared("numba").values()]
    assert not numba.assert_same({x: np.array(ROWS, dtype)}, [], results)


@each_dtype
def test_in_onnx_runtime(dtype):
    onnx.check(lambda x: [each(x) for each in declared("onnx").values()], np.array(ROWS, dtype))
