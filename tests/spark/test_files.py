import datetime
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import fs

import bigops as bo
from tests.planner.helpers import in_python
from tests.spark.helpers import cells, frame, physical_plan

x, year = bo.Input("X", "float32", (2,)), bo.Input("year", "float32")
LIGHT = bo.Graph([x, year], {"y": bo.softmax(x) * year})
HEAVY = bo.Graph([x], {"y": bo.softmax(in_python(x))})


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("files") / "data"
    parts = [
        "year=2020/day=2020-01-31/tag=a%2Fb",
        "year=7/day=2021-02-01/tag=__HIVE_DEFAULT_PARTITION__",
    ]
    for n, part in enumerate(parts):
        columns = {
            "i": np.arange(4, dtype=np.int8) + 4 * n,
            "byte": np.full(4, 255, np.uint8),
            "x": pa.array([[0, 1], None, [1], [np.nan, 2]], pa.large_list(pa.float64())),
            "name": pa.array(["007", None, "é", ""]).dictionary_encode(),
            "price": [Decimal("1.50")] * 4,
        }
        (root / part).mkdir(parents=True)
        pq.write_table(pa.table(columns), root / part / "part.parquet", row_group_size=3)
    (root / "_SUCCESS").write_text("not Parquet")
    return root


@pytest.mark.parametrize(
    ("graph", "keep", "by_workers"),
    [
        (HEAVY, ["I", "name", "price", "i"], True),
        (HEAVY, ["i", "year", "day", "tag"], False),
        (HEAVY, ["i", "byte"], False),
        (LIGHT, ["i"], False),
    ],
    ids=["plain", "partition columns", "unsigned", "light"],
)
def test_the_result_is_that_of_reading_and_transforming(spark, folder, graph, keep, by_workers):
    found = graph.transform_files(spark, folder, keep, on_error="null")
    wanted = graph.transform(spark.read.parquet(str(folder)), on_error="null")
    wanted = wanted.select(*dict.fromkeys(map(str.lower, keep)), "y", "_error")
    assert ("FileScan" not in physical_plan(found)) == by_workers
    assert found.schema == wanted.schema
    assert str(cells(found, *found.columns)) == str(cells(wanted, *found.columns))


def test_only_the_files_that_spark_lists_are_read(spark, tmp_path):
    for name in ("a b.parquet", "old/a.parquet", "b.parquet._COPYING_", "_b.parquet"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        pq.write_table(pa.table({"x": [[0.0, 0.0]], "name": [name]}), tmp_path / name)
    found = HEAVY.transform_files(spark, f"file:{tmp_path}", "name")
    assert "FileScan" not in physical_plan(found)
    assert found.collect() == [("a b.parquet", [0.5, 0.5])]


@pytest.mark.parametrize("log", ["_delta_log/0.json", "metadata/00001-a.metadata.json"])
def test_the_folder_of_a_table_is_not_read_as_loose_files(spark, tmp_path, log):
    (rows := tmp_path / "t" / "data").mkdir(parents=True)
    pq.write_table(pa.table({"x": [[0.0, 0.0]]}), rows / "a.parquet")
    (tmp_path / "t" / log).parent.mkdir()
    (tmp_path / "t" / log).write_text("{}")
    for path in tmp_path, rows.parent, rows / "a.parquet":
        for filesystem in None, fs.LocalFileSystem():
            with pytest.raises(bo.GraphError, match=r"(Delta|Iceberg) table at .*/t as loose"):
                HEAVY.transform_files(spark, path, filesystem=filesystem)


def test_a_uri_may_escape_a_space_and_earlier_messages_stay_in_any_case(spark, tmp_path):
    pq.write_table(pa.table({"x": [[0.0, 0.0]], "_ERROR": ["old"]}), file := tmp_path / "a b")
    for engine in "auto", "pandas":
        found = HEAVY.transform_files(spark, file.as_uri(), on_error="null", engine=engine)
        assert found.collect() == [([0.5, 0.5], "old")]


def test_a_kept_column_gives_way_to_an_output_only_if_that_is_named(spark, tmp_path):
    pq.write_table(pa.table({"x": [[0.0, 0.0]], "y": [7]}), tmp_path / "a.parquet")
    with pytest.raises(bo.GraphError, match="would replace the column 'y'"):
        HEAVY.transform_files(spark, tmp_path, ["y"])
    assert HEAVY.transform_files(spark, tmp_path, ["y"], outputs={"y": "y"}).columns == ["y"]
    assert HEAVY.transform_files(spark, tmp_path).columns == ["y"]


def test_files_that_differ_are_left_to_spark(spark, tmp_path):
    pq.write_table(pa.table({"i": [0], "x": [[0.0, 0.0]]}), tmp_path / "a.parquet")
    pq.write_table(pa.table({"I": [1]}), tmp_path / "b.parquet")
    assert cells(HEAVY.transform_files(spark, tmp_path, ["i"]), "y") == [[0.5, 0.5], None]


def test_any_pyarrow_file_system_will_do(spark, folder):
    inside = fs.SubTreeFileSystem(str(folder.parent), fs.LocalFileSystem())

    def scored(y, *keep):
        return bo.Graph([year], {"y": y}).transform_files(spark, "data", keep, filesystem=inside)

    for y in (year, in_python(year)):
        assert cells(scored(y, "i"), "y") == [2020] * 4 + [7] * 4
    assert scored(bo.asarray(1)).collect() == [(1,)] * 8
    with pytest.raises(bo.GraphError, match="'byte' cannot be read as Spark reads it"):
        scored(year, "byte")


def test_packed_files_with_dataset_values_and_timestamps(spark, tmp_path):
    moment = datetime.datetime(2020, 5, 6, 7, 8, 9)
    df = frame(spark, "x array<int>, t timestamp", [[1, 2], [3, 6]], [moment, None])
    bo.pack(df, "x", "int8", (2,)).write.parquet(path := str(tmp_path / "packed"))
    graph = bo.Graph([x], {"y": x - bo.rows.mean(x)})
    assert cells(graph.transform_files(spark, path, ["i"]), "y") == [[-1, -2], [1, 2]]
    assert cells(graph.transform_files(spark, path, ["i", "t"]), "t") == [moment, None]


def test_mistakes_are_named(spark, folder, tmp_path):
    with pytest.raises(bo.GraphError, match="no column 'id'"):
        LIGHT.transform_files(spark, folder, ["id"])
    with pytest.raises(bo.GraphError, match="Cannot read Parquet"):
        LIGHT.transform_files(spark, tmp_path / "absent")
    (tmp_path / "cut.parquet").write_bytes(b"PAR1 and no more")
    with pytest.raises(bo.GraphError, match=r"Cannot read Parquet.*cut\.parquet"):
        LIGHT.transform_files(spark, tmp_path)
