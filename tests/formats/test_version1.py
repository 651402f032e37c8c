"""The names of version 1 never change. The first release saved the sample, with its answers."""

import json

import numpy as np

import bigops as bo
from tests.formats.test_saved import SAMPLES, entries_of
from tests.formats.version1 import ATTRIBUTES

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
