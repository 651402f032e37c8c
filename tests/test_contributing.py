"""The guide for contributors works as written."""

import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
GUIDE = (ROOT / "docs/contributing.md").read_text(encoding="utf-8")
IN_PLANS = """
from tests.backends.numba.compare import compiled_at_once
from tests.formats.test_onnx_export import check
from tests.planner.helpers import engines, plan_of

graph = bo.Graph([x := bo.Input("x", "float32")], {"y": cbrt(x) + 1})
for engine in ("catalyst", "jvm"):
    assert engines(plan_of(graph, engine=engine)) == [engine]
with compiled_at_once():
    np.testing.assert_allclose(graph.run({"x": [-8, 27]})["y"], [-1, 4], 1e-6)
check(cbrt, np.float32([-8, 0, 27]))
"""


def test_its_primitive_passes_its_test():
    # In a process of its own, since a primitive cannot be unregistered.
    code = "\n".join(re.findall(r"^```py\n(.*?)^```", GUIDE, re.M | re.S))
    (test,) = re.findall(r"^def (test_\w+)", code, re.M)
    subprocess.run([sys.executable, "-c", f"{code}\n{test}()\n{IN_PLANS}"], check=True, cwd=ROOT)


def test_the_files_that_it_names_exist():
    paths = re.findall(r"`((?:bigops|tests)/[\w/.]+)`", GUIDE)
    assert paths and [path for path in paths if not (ROOT / path).exists()] == []
