"""The names of version 1 never change. The first release saved the sample, with its answers."""

import json

import numpy as np
import pytest

import bigops as bo
from bigops.formats.version1 import ATTRIBUTES
from tests.formats.test_saved import SAMPLES, as_bytes, entries_of, later_graph

SAMPLE = SAMPLES / "version1-primitives.bigops"


def test_the_sample_has_every_primitive_and_attribute_of_the_list():
    found = {}
    for name, _, attrs in entries_of(SAMPLE.read_bytes())[0]["nodes"]:
        found.setdefault(name, set()).update(attrs)
    assert found == ATTRIBUTES


def test_every_primitive_gives_the_answer_that_it_gave():
    recorded = json.loads(SAMPLE.with_suffix(".json").read_text())
    found = bo.load(SAMPLE).run(recorded["rows"])
    assert list(found) == list(recorded["answers"])
    for name, rows in recorded["answers"].items():
        for actual, wanted in zip(found[name], map(np.array, rows), strict=True):
            if wanted.dtype.kind == "f":
                np.testing.assert_allclose(actual, wanted, 1e-6, 1e-12, err_msg=name)
            else:
                assert np.asarray(actual).tolist() == wanted.tolist(), name


X = bo.Input("x", "float32", (2,))


@pytest.mark.parametrize(
    ("make", "version"),
    [
        (lambda: bo.load(SAMPLE), 1),
        (later_graph, 2),
        (lambda: bo.Graph([X], {"y": X}, missing="nan"), 2),
        (lambda: bo.Graph([X], {"y": bo.cast(X, "bfloat16")}), 2),
        (lambda: bo.Graph([X], {"y": bo.nn.Linear(2, 1, name="head")(X)}), 2),
    ],
    ids=["all of version 1", "the sample", "an entry", "a dtype", "an attribute"],
)
def test_a_file_has_the_first_version_that_can_hold_it(make, version):
    assert entries_of(as_bytes(make()))[0]["version"] == version
