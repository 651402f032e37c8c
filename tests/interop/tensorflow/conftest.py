import zipfile

import pytest

from tests.interop.tensorflow.graphs import ARCHIVE, graph_bytes

collect_ignore = ["recording"]  # Those scripts need TensorFlow.


@pytest.fixture(scope="session")
def recorded(tmp_path_factory):
    with zipfile.ZipFile(ARCHIVE) as archive:
        archive.extractall(folder := tmp_path_factory.mktemp("recorded"))
    return folder


@pytest.fixture
def write(tmp_path):
    """Writes nodes and functions as a GraphDef, and returns its path."""

    def write(nodes, functions=()):
        (tmp_path / "model.pb").write_bytes(graph_bytes(nodes, functions))
        return tmp_path / "model.pb"

    return write
