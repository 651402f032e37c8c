import os
import subprocess
import sys

import pytest

CHILD = """
import os, sys, bigops
print(os.environ["ORT_DISABLE_TELEMETRY"], "onnxruntime" in sys.modules)
"""


@pytest.mark.parametrize(("given", "wanted"), [({}, "1"), ({"ORT_DISABLE_TELEMETRY": "0"}, "0")])
def test_telemetry_is_off_before_onnx_runtime_loads_unless_the_user_chose(given, wanted):
    env = {key: value for key, value in os.environ.items() if key != "ORT_DISABLE_TELEMETRY"}
    found = subprocess.check_output([sys.executable, "-c", CHILD], env=env | given, text=True)
    assert found.split() == [wanted, "False"]
