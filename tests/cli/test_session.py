import pytest
from pyspark.sql import SparkSession


@pytest.fixture(autouse=True)
def no_spark_runs(monkeypatch):
    monkeypatch.setattr(SparkSession, "getActiveSession", lambda: None)
    monkeypatch.delenv("JAVA_HOME", raising=False)


def test_without_java_it_says_how_to_get_one(bigops, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "Java 17 or later, and there is none. Run:\n" in bigops.fails("demo")


def test_a_java_home_without_java_is_named(bigops, monkeypatch, tmp_path):
    monkeypatch.setenv("JAVA_HOME", str(tmp_path))
    assert f"JAVA_HOME is {tmp_path}" in bigops.fails("run double.bigops in.csv out")
