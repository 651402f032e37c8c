"""A pytest plugin for `make test-oldest`: it keeps a few tests of each file, evenly spread.

Every module and test file is still imported. A test with "oldest" in its name always runs.
"""

from collections import defaultdict

import pytest

PLAIN, ON_SPARK, OF_THE_ENGINES = 2, 1, 3
# Those that start a cluster, a kernel or a second JVM.
COSTLY = ("cluster", "notebook", "demo", "process", "killed", "terminated", "docs")
# Those whose oracle is the locked onnx or ONNX Runtime, which the oldest ones contradict.
NEWER = (
    "test_conformance",
    "one_score_for_two",
    "test_linear_classifiers",
    "does_not_import",
    "without_an_adapter",
    "deepest_nesting",
    "an_opaque_node_still",
)


def spread(items, count):
    return {items[len(items) * (2 * i + 1) // (2 * count)] for i in range(count)}


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    groups = defaultdict(list)
    for item in items:
        if not any(word in " ".join([item.nodeid, *item.fixturenames]) for word in COSTLY + NEWER):
            groups[item.path, "spark" in item.fixturenames].append(item)
    kept = {item for item in items if "oldest" in item.name}
    for (path, on_spark), group in groups.items():
        count = OF_THE_ENGINES if path.parent.name == "spark" else ON_SPARK if on_spark else PLAIN
        kept |= spread(group, count)
    config.hook.pytest_deselected(items=[item for item in items if item not in kept])
    items[:] = [item for item in items if item in kept]
