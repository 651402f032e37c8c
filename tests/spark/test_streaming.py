import pytest

import bigops as bo
from tests.spark.helpers import ENGINES, counted_jobs, frame


def stream_from(spark, folder):
    folder.mkdir()
    return spark.readStream.schema("x double").json(str(folder))


def deliver(folder, name, lines):
    (folder / "_partial").write_text(lines)
    (folder / "_partial").rename(folder / name)


def test_a_stream_is_transformed(spark, tmp_path):
    x, folder = bo.Input("x", "float64"), tmp_path / "in"
    graph, result = bo.Graph([x], {"y": 2 * x}), stream_from(spark, folder)
    deliver(folder, "first", '{"x": 1}\n{"x": 2}\n')
    with counted_jobs(spark) as jobs:
        for engine in ENGINES:
            result = graph.transform(result, outputs={"y": engine}, engine=engine)
    assert not jobs
    writer = result.writeStream.option("checkpointLocation", str(tmp_path / "checkpoint"))
    query = writer.format("memory").queryName("doubled").start()
    try:
        query.processAllAvailable()
        deliver(folder, "second", '{"x": 3}\n{"x": null}\n')
        query.processAllAvailable()
    finally:
        query.stop()
    rows = spark.table("doubled").select(*ENGINES).collect()
    assert [tuple(row) for row in rows] == [(y,) * len(ENGINES) for y in (2, 4, 6, None)]


def test_a_dataset_value_points_to_freeze(spark, tmp_path):
    x, stream = bo.Input("x", "float64"), stream_from(spark, tmp_path / "in")
    graph = bo.Graph([x], {"y": x - bo.rows.mean(x)})
    with pytest.raises(bo.GraphError, match=r"stream.*graph\.freeze\(df\)"):
        graph.transform(stream)
    frozen = graph.freeze(frame(spark, "x double", [1.0, 3.0]))
    assert frozen.transform(stream).isStreaming
    assert frozen.run({"x": [10.0]})["y"].tolist() == [8]
