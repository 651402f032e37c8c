"""The notebooks and the page's examples that download a model."""

import re
from pathlib import Path

import pytest

from tests.test_notebooks import test_cells_run as run_cells

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("name", ["text", "images", "documents"])
def test_notebook_runs(name, spark, tmp_path, monkeypatch):
    run_cells(ROOT / "notebooks" / "pretrained" / f"{name}.ipynb", spark, tmp_path, monkeypatch)


@pytest.mark.parametrize("name", ["pretrained.md", "language.md"])
def test_the_pages_examples_run(name, spark, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = (ROOT / "docs" / name).read_text()
    examples, namespace = re.findall(r"^```py\n(.*?)^```", page, re.M | re.S), {"spark": spark}
    assert examples
    for example in examples:
        exec(compile(example, name, "exec"), namespace)
