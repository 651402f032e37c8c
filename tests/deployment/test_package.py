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


WITHOUT_PYSPARK = """
import sys
sys.modules["pyspark"] = None
import bigops as bo
x = bo.Input("x", "float32")
graph = bo.Graph([x], {"y": x + 1})
print(graph.run({"x": [1.0]})["y"])
graph.udf()
"""


def test_without_pyspark_a_graph_runs_and_spark_says_what_to_install():
    done = subprocess.run([sys.executable, "-c", WITHOUT_PYSPARK], capture_output=True, text=True)
    assert done.stdout == "[2.]\n"
    assert "pip install pyspark-client" in done.stderr.splitlines()[-1]
