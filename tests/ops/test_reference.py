import runpy
from pathlib import Path

from bigops import ops

DOCS = Path(__file__).parents[2] / "docs"


def test_the_generated_reference_is_current_and_complete():
    page = runpy.run_path(str(DOCS / "operations.py"))["page"]()
    assert [name for name in ops.__all__ if f"`{name}(" not in page] == []
    current = (DOCS / "operations.md").read_text(encoding="utf-8")
    assert current == page, "Run python docs/operations.py"
