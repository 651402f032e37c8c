import importlib.util

import pytest
from threadpoolctl import threadpool_limits

if importlib.util.find_spec("sklearn") is None:
    collect_ignore_glob = ["test_*.py"]


@pytest.fixture(autouse=True, scope="module")
def one_thread():
    """On tables this small, threads only wait for one another."""
    with threadpool_limits(1):
        yield
