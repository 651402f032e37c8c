import re

import numpy as np
import pytest

import bigops as bo
from bigops.cli import demo, digits


def test_the_splits_are_scikit_learns_digits_once_each():
    expected = np.column_stack(pytest.importorskip("sklearn.datasets").load_digits(return_X_y=True))
    assert sorted(np.concatenate(digits.splits()).tolist()) == sorted(expected.tolist())


def test_the_demo_reports_the_plan_the_accuracy_the_branches_and_the_race(
    bigops, spark, monkeypatch
):
    monkeypatch.setattr(demo, "_ROUNDS", 1)
    output = bigops("demo --rows 500 --save digits.bigops")

    held_out = digits.splits()[2]
    found = bo.load("digits.bigops").run({"pixels": held_out[:, :-1]})["digit"]
    accuracy = np.mean(found == held_out[:, -1])
    assert accuracy >= 0.97
    assert f"Accuracy, cascade: {accuracy:.1%}" in output
    assert f"Accuracy, cascade, pixels from 0 to 255: {accuracy:.1%}" in output
    assert "Pass 1 over the data: rows.max(pixels) = 16\nThe driver takes the else branch" in output
    linear, kernel = map(float, re.search(r"linear (\S+)%, kernel (\S+)%", output).groups())
    assert 0 < kernel < linear and round(linear + kernel) == 100
    assert re.search(r"under when: .* s\nbigops .* as fast\)\nAll gave the same digit", output)
