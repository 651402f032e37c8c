"""The kernel cache, as worker processes see it."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest

import bigops as bo
from bigops.backends.numba import kernels
from tests.backends.numba.compare import compiled_at_once

WORKER = """
import sys, bigops as bo
from bigops.backends.numba import kernels
x = bo.Input("x", "float32")
graph = bo.Graph([x], {"y": x * 2 + 1})
assert graph.run({"x": [3.0] * 1000})["y"][0] == 7 and "numba" not in sys.modules
kernels.kernel_for.cache_clear()
kernels._START = kernels._LOAD = kernels._COMPILE = kernels._COMPILE_LINE = 0
assert bo.Graph([x], graph.outputs).run({"x": [3.0]})["y"][0] == 7
print(bo.__file__)
"""


def test_workers_that_import_a_zip_share_the_cache(tmp_path):
    root = Path(bo.__file__).parents[1]
    archive = shutil.make_archive(str(tmp_path / "shipped"), "zip", root, "bigops")
    env = os.environ | {"PYTHONPATH": archive, "NUMBA_DEBUG_CACHE": "1"}

    def run(count):
        options = {"env": env, "cwd": tmp_path, "stdout": subprocess.PIPE, "text": True}
        workers = [
            subprocess.Popen([sys.executable, "-c", WORKER], **options) for _ in range(count)
        ]
        logs = "".join(worker.communicate()[0] for worker in workers)
        assert logs.count("shipped.zip") == count
        return logs

    assert "data saved" in run(2)
    assert "data loaded" in (later := run(1)) and "data saved" not in later


def doubled(name="x"):
    kernels.kernel_for.cache_clear()
    x = bo.Input(name, "float64")
    with compiled_at_once():
        return bo.Graph([x], {name: bo.check(x * 2, x > 0, name)}).run({name: [4.0]})[name].tolist()


def test_a_damaged_entry_is_dropped_and_no_users_text_is_written(cache):
    assert doubled('"); my_words("') == [8]
    (source,), (data,) = cache.glob("*.py"), cache.rglob("*.nbc")
    assert "my_words" not in source.read_text()
    data.write_bytes(b"half a file")
    assert doubled() == [8]
    assert not data.exists()


def test_a_folder_that_others_can_write_to_is_not_used(cache):
    cache.mkdir()
    cache.chmod(0o777)
    assert doubled() == [8]
    assert not list(cache.iterdir())


def test_without_a_home_the_cache_is_in_the_temporary_folder(monkeypatch, tmp_path):
    (tmp_path / "file").touch()
    monkeypatch.delenv("BIGOPS_CACHE_DIR")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "file"))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    assert kernels.cache_folder() == tmp_path / f"bigops-{os.getuid()}"


def test_without_numba_a_large_job_warns_once_and_goes_on(monkeypatch):
    monkeypatch.setitem(sys.modules, "numba", None)
    for price in ("_START", "_LOAD", "_COMPILE", "_COMPILE_LINE"):
        monkeypatch.setattr(kernels, price, 0)
    x = bo.Input("x", "int64")
    graph = bo.Graph([x], {"y": x * x + 1})
    with pytest.warns(RuntimeWarning, match="goes on with NumPy") as caught:
        for _ in range(3):
            assert graph.run({"x": np.arange(3)})["y"].tolist() == [1, 2, 5]
    assert len(caught) == 1
