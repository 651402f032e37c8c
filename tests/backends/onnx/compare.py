"""Running a graph in the interpreter, the ONNX Runtime back end and an exported model."""

import dataclasses
import functools
import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

import bigops as bo
from bigops.backends.onnx.backend import BACKEND, Region
from bigops.core.columns import expand
from bigops.core.function import Function
from bigops.core.interpreter import Batch
from bigops.transforms.regions import Options, partition
from bigops.transforms.selections import with_selections
from bigops.transforms.simplify import simplify

TOLERANCE = {"float16": 2e-2, "float32": 1e-4, "float64": 1e-9}


def graph_of(build, arrays, ragged=False):
    """`build` applied to an input for each array. With `ragged`, no size is declared."""
    inputs = [
        bo.Input(
            f"x{i}",
            "string" if array.dtype == object else array.dtype,
            [None if ragged else size for size in array.shape[1:]],
        )
        for i, array in enumerate(arrays)
    ]
    found = build(*inputs)
    results = found if isinstance(found, tuple | list) else [found]
    return bo.Graph(inputs, {f"y{i}": result for i, result in enumerate(results)})


def function_of(graph):
    return simplify(Function(graph.inputs, tuple(graph.outputs.values())))


def interpreted(function, arrays):
    size = len(arrays[0])
    return [expand(column, size) for column in Batch(size).run(function, arrays)]


def forced(graph, arrays):
    """The results with every accepted node in ONNX Runtime, and whether each region ran."""
    worked = []

    def runner(body, options):
        region = Region(body, options, eager=True)

        def run(*args):
            results = region(*args)
            worked.append(results is not None or not all(arg.size for arg in args))
            return results

        return run

    backend = dataclasses.replace(BACKEND, reason=lambda *_: "forced", runner=runner)
    function = with_selections(function_of(graph), lambda node: backend.accepts(node, Options(1)))
    return interpreted(partition(function, backend, Options(1)), arrays), worked


def session_of(graph):
    """The exported model, once it has passed the checker."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    with tempfile.TemporaryDirectory() as folder:
        graph.export_onnx(path := Path(folder, "model.onnx"))
        onnx.checker.check_model(path, full_check=True)
        return onnxruntime.InferenceSession(path, options)


def exported(graph, arrays):
    feeds = {value.name: array for value, array in zip(graph.inputs, arrays, strict=True)}
    session = session_of(graph)
    return session.run(None, {each.name: feeds[each.name] for each in session.get_inputs()})


def assert_same(found, expected, least_tolerance=0.0):
    for actual, wanted in zip(found, expected, strict=True):
        assert (actual.dtype, actual.shape) == (wanted.dtype, wanted.shape)
        if wanted.dtype.kind == "f":
            tolerance = max(TOLERANCE[wanted.dtype.name], least_tolerance)
            np.testing.assert_allclose(actual, wanted, rtol=tolerance, atol=tolerance / 10)
        else:
            np.testing.assert_array_equal(actual, wanted)


def check(build, *arrays, ragged=False, falls_back=False, tolerance=0.0):
    """Both uses of the table must agree with the interpreter."""
    graph = graph_of(build, arrays, ragged)
    expected = interpreted(function_of(graph), arrays)
    same = functools.partial(assert_same, expected=expected)
    found, worked = forced(graph, arrays)
    same(found, least_tolerance=tolerance)
    assert falls_back or all(worked)
    same(exported(graph, arrays), least_tolerance=tolerance)


def normal(*shape, dtype="float32"):
    return np.random.default_rng([len(shape), *shape]).standard_normal(shape).astype(dtype)


def awkward(dtype):
    """The values of a dtype on which implementations tend to differ."""
    if dtype == "bool":
        return np.array([False, True])
    if dtype.startswith("float"):
        return np.array([np.nan, np.inf, -np.inf, 0, 1, -1, 0.5, -2.5, 1.5, 3, -7, 1e-3], dtype)
    limits = np.iinfo(dtype)
    values = [limits.min, limits.min + 1, limits.max, limits.max - 1, 0, 1, -1, 2, 7, -7, 63, 64]
    return np.array(values).astype(dtype)
