"""A small file cannot make an import allocate gigabytes."""

import tracemalloc

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import bigops as bo
from bigops.interop.allowance import FREE_BYTES
from tests.interop.onnx.models import parse


def sparse_sum(count, size):
    names = [f"s{i}" for i in range(count)]
    model = parse(f"(float[N, {size}] x) => (float[N, ?] y) {{ y = Sum(x, {', '.join(names)}) }}")
    for name in names:
        values, at = np.ones(1, "float32"), np.zeros(1, "int64")
        parts = numpy_helper.from_array(values, name), numpy_helper.from_array(at, "at")
        model.graph.sparse_initializer.append(helper.make_sparse_tensor(*parts, [size]))
    return model


def many_ranges(folder):
    nodes = " ".join(f"y{i + 1} = Trilu(y{i})" for i in range(100))
    return parse(f"(float[N, 1, 4000000] y0) => (float[N, ?, ?] y100) {{ {nodes} }}")


def one_file_read_often(folder):
    (folder / "w").write_bytes(bytes(1 << 22))
    names = [f"w{i}" for i in range(500)]
    model = parse(f"(float[N, ?] x) => (float[N, ?] y) {{ y = Sum(x, {', '.join(names)}) }}")
    for name in names:
        weight = model.graph.initializer.add(name=name, dims=[1 << 20], data_type=1)
        weight.data_location = onnx.TensorProto.EXTERNAL
        weight.external_data.add(key="location", value="w")
    return model


@pytest.mark.parametrize(
    "make", [lambda _: sparse_sum(40, 1 << 24), many_ranges, one_file_read_often]
)
def test_the_total_is_bounded(tmp_path, make):
    (path := tmp_path / "model.onnx").write_bytes(make(tmp_path).SerializeToString())
    tracemalloc.start()
    try:
        with pytest.raises(bo.ModelError, match="past the limit of"):
            bo.load(path)
        assert tracemalloc.get_traced_memory()[1] < 2 * FREE_BYTES
    finally:
        tracemalloc.stop()


def test_modest_sparse_weights_load():
    assert bo.import_onnx(sparse_sum(3, 2)).run({"x": [[1, 1]]})["y"].tolist() == [[4, 1]]
