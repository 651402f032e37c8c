"""Models written in ONNX's text format, and ONNX Runtime's answers for one row at a time."""

import numpy as np
import onnx
import onnxruntime

import bigops as bo


def parse(text, opset=18, **weights):
    """`text` is a graph after its name, and then any functions. `weights` become initializers."""
    opsets = f'["": {opset}, "my": 1, "com.microsoft": 1]'
    model = onnx.parser.parse_model(f"<ir_version: 10, opset_import: {opsets}> model {text}")
    for name, array in weights.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(array), name))
    return model


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def assert_matches_runtime(model, inputs, batch_axis=0, atol=1e-5):
    """Each row of `inputs` gets ONNX Runtime's answer for that row alone. Returns the graph."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    graph = bo.import_onnx(model, batch_axis)
    found = graph.run(inputs)
    added = () if batch_axis is None else batch_axis
    for i in range(len(next(iter(inputs.values())))):
        row = {name: np.expand_dims(rows[i], added) for name, rows in inputs.items()}
        for name, expected in zip(graph.outputs, session.run(None, row), strict=True):
            actual = np.asarray(found[name][i])
            assert actual.dtype == expected.dtype
            assert np.squeeze(actual).shape == np.squeeze(expected).shape
            np.testing.assert_allclose(np.squeeze(actual), np.squeeze(expected), 1e-4, atol)
    return graph
