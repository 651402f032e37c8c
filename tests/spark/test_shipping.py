import importlib.metadata
import os
import pickle
import subprocess
import sys
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from pyspark import cloudpickle

import bigops as bo
from bigops.spark import guard
from bigops.spark.session import has_arrow_udf
from bigops.spark.shipping import WORKER_LIBRARIES, ship
from tests.spark.helpers import cells, frame


def lookup(table, offset=0):
    k = bo.Input("k", "int64")
    return bo.Graph([k], {"y": bo.take(table, k) + offset})


def test_weights_travel_apart_from_the_tasks_and_only_once(spark):
    table = bo.asarray(np.arange(100_000))
    first, second = (ship(spark, lookup(table, n)._function) for n in (1, 2))
    assert len(pickle.dumps(first)) < 2000
    assert first.weights == second.weights and first.digest != second.digest
    assert sum(name.endswith(first.weights) for name in spark.sparkContext.listFiles) == 1


def test_arrays_of_any_size_and_order_arrive_whole_and_aligned(spark):
    rng = np.random.default_rng(0)
    arrays = [
        rng.integers(0, 99, 20_001, "int8"),
        np.asfortranarray(rng.random((301, 200))),
        rng.random(3),
        rng.random(9_001, "float32"),
    ]
    for array in arrays:
        array.flags.writeable = False  # So that bigops keeps them as they are.
    for some in (arrays, arrays[::2]):
        graph = bo.Graph([], {str(i): bo.asarray(array) for i, array in enumerate(some)})
        for value, array in zip(ship(spark, graph._function).open().results, some, strict=True):
            np.testing.assert_array_equal(value.node.attrs["value"], array)
            assert value.node.attrs["value"].flags.aligned


def test_graphs_that_differ_only_in_weights_share_nothing(spark):
    df = frame(spark, "k long", [1, 99_999], partitions=2)
    for name, scale in (("a", 2), ("b", 3)):
        df = lookup(scale * np.arange(100_000)).transform(df, outputs={"y": name}, engine="pandas")
    assert cells(df, "a", "b") == [[2, 199_998], [3, 299_997]]


def test_driver_threads_share_nothing(spark):
    k, count = bo.Input("k", "int64"), 4
    shared = bo.Graph([k], {"z": k - bo.rows.max(k)})
    frames = [frame(spark, "k long", [1, 2 + n], partitions=2) for n in range(count)]
    together = threading.Barrier(count)

    def score(n):
        own = lookup(n * np.arange(100_000))
        together.wait()
        return cells(own.transform(shared.transform(frames[n], engine="pandas")), "y", "z")

    with ThreadPoolExecutor(count) as pool:
        found = list(pool.map(score, range(count)))
    assert found == [[[n, n * (2 + n)], [-1 - n, 0]] for n in range(count)]


def test_a_function_that_cannot_travel_is_refused_on_the_driver(spark):
    x, lock = bo.Input("x", "float64"), threading.Lock()
    graph = bo.Graph([x], {"y": bo.numpy_function(lambda x: lock and x, "float64")(x)})
    with pytest.raises(bo.GraphError, match=r"cannot be sent to the executors.*lock"):
        graph.transform(frame(spark, "x double", [1.0]))


REPACK = """
import pathlib, sys
sys.path.insert(0, sys.argv[1])
from bigops.spark import shipping
assert shipping.__file__.startswith(sys.argv[1])
pathlib.Path(shipping._PACKAGE_NAME).write_bytes(shipping._package())
print(shipping._PACKAGE_NAME)
"""


def test_a_package_that_came_in_an_archive_is_shipped_whole_under_a_name_of_its_own(tmp_path):
    root, wheel = Path(bo.__file__).parent, tmp_path / "bigops-0.1.0-py3-none-any.whl"
    with zipfile.ZipFile(wheel, "w") as archive:
        for source in root.rglob("*.py"):
            archive.write(source, source.relative_to(root.parent))
        archive.writestr("bigops/core/Notes.java", b"\xff is no Python")
        names = archive.namelist()
    name = subprocess.check_output([sys.executable, "-c", REPACK, wheel], cwd=tmp_path, text=True)
    shipped = tmp_path / name.strip()
    assert shipped.suffix == ".zip" and shipped.stem not in ("bigops", wheel.stem)
    with zipfile.ZipFile(shipped) as archive:
        compiled = [f"{name}c" for name in names if name.endswith(".py")]
        assert sorted(archive.namelist()) == sorted(names + compiled)


def test_a_task_turns_telemetry_off_unless_the_user_has_chosen(monkeypatch):
    task = cloudpickle.dumps(lambda: [os.environ["ORT_DISABLE_TELEMETRY"]])
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY", raising=False)
    assert list(guard.run_guarded({}, task)) == ["1"]
    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "true")
    assert list(guard.run_guarded({}, task)) == ["true"]


@pytest.mark.parametrize("version", ["3.5.1-amzn-0", "4.0.0"])
def test_a_client_asks_an_older_server_for_no_arrow_udf(version):
    assert not has_arrow_udf(type("Session", (), {"version": version})())


def test_the_executors_are_held_to_the_declared_versions():
    declared = set(importlib.metadata.requires("bigops"))
    assert {f"{name}>={oldest}" for name, oldest in WORKER_LIBRARIES.items()} <= declared
