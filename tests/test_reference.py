"""The API reference is current, and everything in it is explained and has an example."""

import doctest
import inspect
import runpy
from pathlib import Path

import bigops as bo

DOCS = Path(__file__).parents[1] / "docs"
SCRIPT = runpy.run_path(str(DOCS / "reference.py"))
PUBLIC = dict(SCRIPT["public"]())
METHODS = dict(pair for named in PUBLIC.items() for pair in SCRIPT["members"](*named))


def examples(item):
    return doctest.DocTestParser().get_examples(item.__doc__ or "")


def test_the_page_is_current_and_lists_every_public_name():
    page = SCRIPT["page"]()
    names = [name for name in bo.__all__ if not inspect.ismodule(getattr(bo, name))]
    assert [name for name in names if f"### bo.{name}\n" not in page] == []
    current = (DOCS / "reference.md").read_text(encoding="utf-8")
    assert current == page, "Run python docs/reference.py"


def test_everything_public_says_what_it_does():
    def explained(item):  # A dataclass without a docstring gets its signature as one.
        text = (item.__doc__ or "").split(">>>")[0].strip()
        return text and not text.startswith(f"{item.__name__}(")

    assert [name for name, item in PUBLIC.items() if not explained(item)] == []


def test_every_function_and_class_has_an_example_that_uses_it():
    def shown(name, item):
        return any(name in ex.source or item.__name__ in ex.source for ex in examples(item))

    assert [name for name, item in PUBLIC.items() if not shown(name, item)] == []


def test_every_documented_method_has_an_example():
    assert "bo.Graph.transform" in METHODS
    assert [name for name, method in METHODS.items() if not examples(method)] == []


def test_only_the_example_that_needs_a_tensorflow_model_is_skipped():
    everything = (PUBLIC | METHODS).items()
    skipped = [n for n, f in everything if any(doctest.SKIP in e.options for e in examples(f))]
    assert skipped == ["bo.import_tensorflow"]


def test_the_examples_are_among_the_doctests_that_run():
    finder = doctest.DocTestFinder()
    modules = {inspect.getmodule(item) for item in PUBLIC.values()}
    found = {test.docstring for module in modules for test in finder.find(module)}
    assert [name for name, f in PUBLIC.items() if examples(f) and f.__doc__ not in found] == []
