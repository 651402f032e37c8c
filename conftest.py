"""For the tests, and for the examples in the package's docstrings."""

import importlib.util
import os
import re
import sys
import tempfile

import pytest
from hypothesis import HealthCheck, Phase, settings

os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
os.environ["PYSPARK_PYTHON"] = sys.executable
# The tests run many small plans, for which Java's optimising compiler never pays off. Without it,
# the default cache for compiled code is so small that Java keeps emptying it.
_JAVA = "-XX:TieredStopAtLevel=1 -XX:ReservedCodeCacheSize=512m -XX:+UseSerialGC -XX:NewSize=256m"
for _variable in ("SPARK_SUBMIT_OPTS", "SPARK_LAUNCHER_OPTS", "SPARK_DAEMON_JAVA_OPTS"):
    os.environ[_variable] = _JAVA
_kernels = tempfile.TemporaryDirectory(prefix="bigops-kernels-")
os.environ["BIGOPS_CACHE_DIR"] = _kernels.name

collect_ignore = [  # They import PyTorch.
    "bigops/interop/huggingface/export.py",
    "bigops/interop/huggingface/generation/export.py",
]
if importlib.util.find_spec("catboost") is None:  # As in the oldest environment.
    collect_ignore.append("tests/interop/sklearn/random_models.py")

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    phases=[Phase.explicit, Phase.generate],  # Shrinking a failure takes minutes.
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def fail_for_a_missing_library(config, report):
    """Only the oldest environment comes without the optional libraries."""
    lacking = report.skipped and "could not import" in str(report.longrepr)
    if lacking and not config.pluginmanager.has_plugin("tests.sampling"):
        report.outcome, report.longrepr = "failed", report.longrepr[2]
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    return fail_for_a_missing_library(item.config, (yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return fail_for_a_missing_library(collector.config, (yield))


def example_of(item):
    found = item.dtest.examples if isinstance(item, pytest.DoctestItem) else ()
    return "".join(example.source for example in found)


@pytest.fixture(autouse=True)
def surroundings_of_an_example(request):
    """An example runs in an empty folder, and may use `spark`, as in a notebook."""
    if not (source := example_of(request.node)):
        return
    for module in re.findall(r"^from (\w+)", source, re.M):
        pytest.importorskip(module)  # The oldest versions come without scikit-learn.
    for extra, call in (
        ("PIL", "decode_image"),
        ("PIL", "resize_image"),
        ("tokenizers", "tokenizer"),
    ):
        if call in source:
            pytest.importorskip(extra)
    request.getfixturevalue("monkeypatch").chdir(request.getfixturevalue("tmp_path"))
    if "spark" in request.node.fixturenames:
        request.node.dtest.globs["spark"] = request.getfixturevalue("spark")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Side by side, the tests still share one cluster and one session."""
    for item in items:
        if re.search(r"\bspark\b", example_of(item)):
            item.fixturenames = [*item.fixturenames, "spark"]
        for shared in {"cluster", "spark"}.intersection(item.fixturenames):
            item.add_marker(pytest.mark.xdist_group(shared))


@pytest.fixture(scope="session")
def spark():
    from pyspark.sql import SparkSession

    session = (
        SparkSession.builder.master("local[2]")
        .config("spark.ui.enabled", "false")
        .config("spark.ui.showConsoleProgress", "false")
        .config("spark.sql.shuffle.partitions", "2")
        .config("spark.driver.memory", "2g")
        .getOrCreate()
    )
    session.sparkContext.setLogLevel("OFF")
    yield session
    session.stop()
