"""onnx's own node cases. Each gives the expected values or is refused: none may be wrong."""

import warnings
from collections import Counter

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import bigops as bo
from bigops.primitives.control.opaque import opaque


def as_data(item):
    return numpy_helper.to_array(item) if isinstance(item, onnx.TensorProto) else item


def assert_same(found, expected, case):
    if isinstance(expected, list):
        for item, wanted in zip(found, expected, strict=True):
            assert_same(item, wanted, case)
        return
    found, expected = found[0, ...], np.asarray(expected)
    assert found.shape == expected.shape
    if expected.dtype.kind in "OU":
        assert found.tolist() == expected.tolist()
        return
    assert found.dtype == expected.dtype
    if expected.dtype.name == "bfloat16":  # The tolerance of onnx's own runner.
        rtol = max(case.rtol, 2**-6)
        np.testing.assert_allclose(found.astype("f"), expected.astype("f"), rtol, case.atol)
    elif "bernoulli" in case.name:  # The case holds one draw of NumPy's generator.
        assert set(found.flat) <= {0, 1}
    elif expected.dtype.kind == "f":
        np.testing.assert_allclose(found, expected, rtol=case.rtol, atol=case.atol)
    else:
        np.testing.assert_array_equal(found, expected)


def outcome(case):
    """How the case passed, or that it was refused. A wrong answer raises AssertionError."""
    try:
        graph = bo.import_onnx(case.model, batch_axis=None)
        for inputs, outputs in case.data_sets:
            pairs = zip(graph.inputs, inputs, strict=True)
            results = graph.run({p.name: np.asarray(as_data(data))[None] for p, data in pairs})
            for info, expected in zip(case.model.graph.output, outputs, strict=True):
                assert_same(results[info.name], as_data(expected), case)
    except bo.BigOpsError as error:
        return "refused", str(error)
    is_opaque = any(node.primitive is opaque for node in graph._function.walk())
    return "opaque" if is_opaque else "native", ""


@pytest.fixture(scope="module")
def cases():
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return collect_testcases(None)


def test_cases_pass_or_are_refused(cases):
    counts, wrong = Counter(), {}
    for case in cases:
        try:
            counts[outcome(case)[0]] += 1
        except AssertionError as error:
            wrong[case.name] = str(error)[:200]
    print(dict(counts))
    assert not wrong
    assert counts["native"] + counts["opaque"] >= 2017
    assert counts["native"] >= 1913
