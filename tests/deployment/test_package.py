import subprocess
import sys

HEAVY = {"matplotlib", "numba", "onnx", "onnxruntime", "pandas", "pyarrow", "pyspark", "scipy"}

BUILD_AND_SAVE = """
import sys, bigops as bo
x = bo.Input("x", "float32")
bo.Graph([x], {"y": bo.nn.ReLU()(x)}).save(sys.argv[1])
bo.load(sys.argv[1])
print(*sys.modules)
"""


def test_importing_building_and_loading_need_no_heavy_library(tmp_path):
    command = [sys.executable, "-c", BUILD_AND_SAVE, tmp_path / "model"]
    modules = set(subprocess.check_output(command, text=True).split())
    assert "bigops" in modules and not modules & HEAVY
